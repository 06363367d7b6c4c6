#include "user/capture/shown_names.h"

#include "user/base/memory.h"
#include "user/binary/names.h"

#include <string.h>

/* A demangled name without what follows it: parameters, qualifiers and a clone's suffix. */
static char *without_parameters(const char *name)
{
    const char *at = strrchr(name, ')');
    int nesting = 0;

    for (; at && at > name; at--) {
        nesting += (*at == ')') - (*at == '(');
        if (!nesting)
            return xstrndup(name, at - name);
    }
    return strstr(name, "+0x") ? xstrdup(name) : xstrndup(name, strcspn(name, "."));
}

/* Also without its return type, template arguments, ABI tags and anonymous namespaces. */
static char *as_people_type_it(const char *name)
{
    char *plain = xstrdup(name), *end = plain;
    const char *operator_at = strstr(name, "operator");
    int nesting = 0;

    for (const char *c = name; *c; c++) {
        if (c == operator_at && !nesting) {
            end = stpcpy(end, c);
            break;
        }
        if (strchr("<([", *c) || nesting)
            nesting += !!strchr("<([", *c) - !!strchr(">)]", *c);
        else if (*c == ' ')
            end = plain;
        else if (*c != ':' ||
                 (end > plain && (end - plain < 2 || end[-2] != ':' || end[-1] != ':')))
            *end++ = *c;
    }
    *end = '\0';
    return plain;
}

bool pattern_matches_shown(const struct pattern *pattern, const struct shown_function *shown)
{
    AUTO_FREE char *bare = without_parameters(shown->function), *plain = as_people_type_it(bare);
    AUTO_FREE char *demangled = name_for_display(pattern->name);

    if (pattern->place &&
        !binary_is_called(&(struct binary){.name = (char *)shown->module}, pattern->place))
        return false;
    if (pattern->is_offset)
        return pattern->offset == shown->offset;
    return !strcmp(demangled, shown->function) || pattern_matches_name(pattern, shown->function) ||
           pattern_matches_name(pattern, bare) || pattern_matches_name(pattern, plain);
}
