#include "user/trace/missing_roots.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/inlined.h"
#include "user/binary/relocations.h"
#include "user/plan/runtime.h"

#include <string.h>

#define MAX_PLACES_NAMED 5

/* A static program has no imports to tell by, and may well be a shell. */
static bool can_load_more(const struct session *session)
{
    each (module, session->plan->modules) {
        if (*module && !(*module)->is_runtime &&
            ((*module)->binary->is_static ||
             binary_imports_any((*module)->binary, runtime_loaders)))
            return true;
    }
    return false;
}

static bool names_a_missing_library(const struct session *session, const struct pattern *pattern)
{
    if (!pattern->place || (strchr(pattern->place, '.') && !strstr(pattern->place, ".so")))
        return false;
    each (module, session->plan->modules) {
        if (*module && binary_is_called((*module)->binary, pattern->place))
            return false;
    }
    return true;
}

static struct suggestion *near_matches(const struct session *session, const struct pattern *pattern,
                                       bool *looks_mistyped)
{
    struct suggestion *suggestions = nullptr;

    for (int in_runtime = 0; in_runtime <= 1 && !suggestions; in_runtime++) {
        each (module, session->plan->modules) {
            if (*module && (*module)->is_runtime == in_runtime)
                pattern_suggest(pattern, (*module)->binary, &suggestions);
        }
        each (suggestion, suggestions)
            *looks_mistyped |= !in_runtime && suggestion->distance <= MAX_TYPING_MISTAKES;
    }
    return suggestions;
}

/* "a.c:12, a.c:40 and 3 more places", or nullptr. */
static char *inlined_places(const struct session *session, const struct pattern *pattern)
{
    AUTO_ARRFREE struct source_line *places = nullptr;
    char *text = nullptr;

    each (module, pattern->is_offset ? nullptr : session->plan->modules) {
        if (*module && !(*module)->is_runtime &&
            (*module == (*module)->program->modules[0] || (*module)->has_roots))
            binary_inlined_calls((*module)->binary, pattern, &places);
    }
    for (ptrdiff_t i = 0; i < MIN(arrlen(places), MAX_PLACES_NAMED); i++) {
        AUTO_FREE char *place =
            xasprintf("%s%s:%d", i ? ", " : "", text_base_name(places[i].path), places[i].number);

        text = reconcat(text, text ?: "", place, nullptr);
    }
    if (arrlen(places) > MAX_PLACES_NAMED) {
        AUTO_FREE char *rest = xasprintf(" and %td more places", arrlen(places) - MAX_PLACES_NAMED);

        text = reconcat(text, text, rest, nullptr);
    }
    return text;
}

void note_inlined_roots(struct session *session)
{
    each (pattern, session->options->roots) {
        AUTO_FREE char *places =
            session->root_was_found[pattern - session->options->roots] && !pattern->is_glob
                ? inlined_places(session, pattern)
                : nullptr;

        if (places)
            profile_notef(session->profile, "%s is also inlined at %s, where it is not traced",
                          pattern->text, places);
    }
}

static char *explain_missing(const struct session *session, const struct pattern *pattern,
                             bool *looks_mistyped)
{
    AUTO_FREE char *near = suggestions_text(near_matches(session, pattern, looks_mistyped));
    AUTO_FREE char *inlined = inlined_places(session, pattern);
    const char *target = session->profile->target_name;

    *looks_mistyped |= inlined != nullptr;
    if (names_a_missing_library(session, pattern))
        return xasprintf("no such function: %s; %s has not loaded %s", pattern->text, target,
                         pattern->place);
    if (pattern->is_offset)
        return xasprintf("no function starts at %s; write LIB:0xOFFSET as `fnbpf list` shows it",
                         pattern->text);
    if (inlined)
        return xasprintf("%s has no code of its own in %s: it is inlined at %s; trace a caller",
                         pattern->text, target, inlined);
    if (near)
        return xasprintf("no such function in %s: %s; did you mean %s?", target, pattern->text,
                         near);
    return xasprintf("no such function in %s: %s; it may be inlined or stripped, and `fnbpf list` "
                     "shows what there is",
                     target, pattern->text);
}

void check_roots_were_found(struct session *session, bool more_may_load)
{
    each (pattern, session->options->roots) {
        AUTO_FREE char *message = nullptr, *waiting = nullptr;
        bool looks_mistyped = false;
        struct error error;

        if (session->root_was_found[pattern - session->options->roots])
            continue;
        message = explain_missing(session, pattern, &looks_mistyped);
        if (more_may_load && (names_a_missing_library(session, pattern) ||
                              ((session->options->command || session->members) && !looks_mistyped &&
                               can_load_more(session)))) {
            waiting =
                xasprintf("%s is not loaded yet; waiting for a library or program that has it",
                          pattern->text);
            session->observer->warn(session->observer->context, waiting);
        } else if (!more_may_load && session->roots) {
            profile_note(session->profile, message);
        } else {
            fail(&error, "%s", message);
            session_fail(session, &error);
        }
    }
}
