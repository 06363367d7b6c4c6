#include "user/base/suggestions.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

#define MAX_SUGGESTIONS 3

void suggest_if_near(const char *typed, const char *name, const char *shown,
                     struct suggestion **suggestions)
{
    size_t length = strlen(typed);
    size_t limit = MIN(MAX_TYPING_MISTAKES, (length + 1) / 3);
    u64 distance = text_distance(typed, name, limit);

    if (distance <= limit)
        arrput(*suggestions, ((struct suggestion){distance, xstrdup(shown)}));
    else if (length > 2 && strcasestr(name, typed))
        arrput(*suggestions,
               ((struct suggestion){MAX_TYPING_MISTAKES + strlen(name), xstrdup(shown)}));
}

static int compare_suggestions(const void *left, const void *right)
{
    const struct suggestion *a = left, *b = right;

    return COMPARE(a->distance, b->distance) ?: strcmp(a->name, b->name);
}

char *suggestions_text(struct suggestion *suggestions)
{
    const char *best[MAX_SUGGESTIONS];
    size_t count = 0;
    char *text = nullptr;

    arrsort(suggestions, compare_suggestions);
    each (suggestion, suggestions) {
        if (count < MAX_SUGGESTIONS && (!count || strcmp(best[count - 1], suggestion->name) != 0))
            best[count++] = suggestion->name;
    }
    for (size_t i = 0; i < count; i++)
        text = i ? reconcat(text, text, i + 1 < count ? ", " : " or ", best[i], nullptr)
                 : xstrdup(best[i]);
    each (suggestion, suggestions)
        free(suggestion->name);
    arrfree(suggestions);
    return text;
}
