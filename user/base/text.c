#include "user/base/text.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <ctype.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

/* Returns the length of the printable character at `text`, or 0. Output is UTF-8 in any locale. */
static size_t printable_length(const char *text, int *width)
{
    static locale_t utf8;
    mbstate_t state = {};
    wchar_t character = 0;
    locale_t previous;
    size_t length;

    *width = 1;
    if ((unsigned char)*text < 0x80)
        return *text >= ' ' && *text != 0x7f;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous = uselocale(utf8);
    length = mbrtowc(&character, text, strnlen(text, 4), &state);
    *width = wcwidth(character);
    uselocale(previous);
    /* Zero width takes in the characters that reorder a line. */
    return length <= 4 && *width > 0 ? length : 0;
}

char *text_printable(const char *text)
{
    char *copy = xmalloc(strlen(text) * 4 + 1), *end = copy;
    int width;

    while (*text) {
        size_t length = printable_length(text, &width);

        if (length)
            end = mempcpy(end, text, length);
        else
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        text += length ?: 1;
    }
    *end = '\0';
    return xrealloc(copy, end - copy + 1);
}

int text_width(const char *text)
{
    int total = 0, width;

    while (*text) {
        text += printable_length(text, &width) ?: 1;
        total += MAX(width, 0);
    }
    return total;
}

char *text_shell_word(const char *text)
{
    char *word, *end;
    bool plain = *text;

    for (const char *c = text; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("_-+.,:/@=", *c);
    if (plain)
        return xstrdup(text);
    word = end = xmalloc(strlen(text) * 4 + 3);
    *end++ = '\'';
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    stpcpy(end, "'");
    return word;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && !strcmp(text + length - suffix_length, suffix);
}

const char *text_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool text_in_list(const char *word, const char *list)
{
    size_t length = strlen(word);

    for (const char *at = list; length && (at = strstr(at, word)); at++) {
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    }
    return false;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t text_distance(const char *a, const char *b, size_t limit)
{
    size_t best = limit + 1;

    while (*a && same_letter(*a, *b))
        a++, b++;
    if (!*a || !*b)
        return MIN(strlen(a) + strlen(b), best);
    if (!limit)
        return best;
    for (int skip_a = 0; skip_a <= 2; skip_a++) {
        for (int skip_b = 0; skip_b <= 2; skip_b++) {
            bool is_swap =
                skip_a == 2 && skip_b == 2 && same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
            size_t rest = is_swap || MAX(skip_a, skip_b) == 1
                              ? text_distance(a + skip_a, b + skip_b, limit - 1)
                              : best;

            best = MIN(best, rest);
        }
    }
    return best + 1;
}

struct short_text text_count(u64 count)
{
    struct short_text out = {};
    char digits[24], *end = out.text;
    int length = snprintf(digits, sizeof digits, "%lu", count);

    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return out;
}

/* Three significant digits, in the largest unit that leaves a whole part. */
static struct short_text scaled(double value, double step, const char *const *units)
{
    struct short_text out;
    int unit = 0, decimals;

    for (; value >= 999.5 && units[unit + 1]; unit++)
        value /= step;
    decimals = !unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}

struct short_text text_duration(u64 ns)
{
    return scaled((double)ns, 1000, (const char *const[]){"ns", "µs", "ms", "s", nullptr});
}

struct short_text text_cycles(double cycles)
{
    return scaled(cycles, 1000, (const char *const[]){"cy", "kcy", "Mcy", "Gcy", nullptr});
}

struct short_text text_bytes(u64 bytes)
{
    return scaled((double)bytes, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB", nullptr});
}

struct short_text text_percent(double part, double whole)
{
    struct short_text out;
    double percent = whole > 0 ? 100 * part / whole : 0;

    if (percent > 0 && percent < 0.5)
        return (struct short_text){"<1%"};
    snprintf(out.text, sizeof out.text, "%.0f%%", percent);
    return out;
}
