#include "user/cli/values.h"

#include "user/base/memory.h"
#include "user/base/text.h"

#include <ctype.h>
#include <stdckdint.h>
#include <string.h>

#define LONGEST_NS 1e18

static double unit_ns(const char *unit)
{
    static const struct {
        const char *names;
        double ns;
    } units[] = {
        {"ns", 1},
        {"us µs μs", 1e3},
        {"ms msec", 1e6},
        {"s sec secs second seconds", 1e9},
        {"m min mins minute minutes", 60e9},
        {"h hour hours", 3600e9},
    };

    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (text_in_list(unit, units[i].names))
            return units[i].ns;
    }
    return 0;
}

bool parse_duration(const char *text, u64 *ns)
{
    double total = 0;

    text += strspn(text, " ");
    do {
        size_t digits = strspn(text, "0123456789.");
        AUTO_FREE char *number = xstrndup(text, digits), *unit = nullptr;
        char *end;
        double value = strtod(number, &end), scale;

        text += digits + strspn(text + digits, " ");
        unit = xstrndup(text, strcspn(text, "0123456789. "));
        text += strlen(unit);
        text += strspn(text, " ");
        for (char *letter = unit; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        scale = !*unit && !*text && total == 0 ? 1e9 : unit_ns(unit);
        if (!digits || *end || scale == 0)
            return false;
        total += value * scale;
    } while (*text);
    if (total < 1 || total > LONGEST_NS)
        return false;
    *ns = (u64)(total + 0.5);
    return true;
}

bool parse_count(const char *text, u64 *count)
{
    u64 scale;

    *count = 0;
    text += strspn(text, " \t\n");
    if (!isdigit((unsigned char)*text))
        return false;
    for (; isdigit((unsigned char)*text) || *text == ',' || *text == '_'; text++) {
        /* A comma is a decimal point in much of the world, so take it only between thousands. */
        if (!isdigit((unsigned char)*text)
                ? strspn(text + 1, "0123456789") != 3
                : ckd_mul(count, *count, 10) || ckd_add(count, *count, *text - '0'))
            return false;
    }
    scale = *text == 'k' || *text == 'K' ? 1000 : *text == 'M' ? 1'000'000 : 1;
    text += scale > 1;
    return !text[strspn(text, " \t\n")] && !ckd_mul(count, *count, scale);
}

bool parse_budget(const char *text, double *share)
{
    char *end;
    double percent = strtod(text, &end);
    bool has_sign;

    *share = percent / 100;
    if (!strcasecmp(text, "off") || !strcasecmp(text, "none"))
        return true;
    end += strspn(end, " ");
    has_sign = *end == '%';
    return !end[has_sign] && percent >= (has_sign ? 0.1 : 1) && percent <= 100;
}
