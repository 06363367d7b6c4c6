#include "user/report/text_parts.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <string.h>

#define MAX_LISTED 5
#define LONG_NAME 48

struct short_text shown_duration(u64 ns, const struct text_marks *marks)
{
    return marks->cycles_per_second
               ? text_cycles((double)ns * (double)marks->cycles_per_second / 1e9)
               : text_duration(ns);
}

struct short_text marked_duration(u64 ns, u64 error_ns, struct text_marks *marks)
{
    struct short_text text = shown_duration(ns, marks);

    if (error_ns > ns / 10) {
        memmove(text.text + 1, text.text, sizeof text.text - 1);
        text.text[0] = '~';
        marks->rough_time = true;
    }
    return text;
}

/* Right-aligned, or left-aligned if the width is negative. */
void print_padded(FILE *out, const char *text, int width)
{
    int padding = MAX(abs(width) - text_width(text), 0);

    fprintf(out, "%*s%s%*s", width > 0 ? padding : 0, "", text, width < 0 ? padding : 0, "");
}

bool begin_list_row(FILE *out, const char *heading, ptrdiff_t index, ptrdiff_t count,
                    struct text_layout layout, struct text_marks *marks)
{
    print_padded(out, index ? "" : heading, -HEADING_WIDTH);
    if (layout.every_row || index < MAX_LISTED || count == MAX_LISTED + 1)
        return true;
    fprintf(out, "… %s more\n", text_count(count - index).text);
    marks->hidden_rows = true;
    return false;
}

/* A long C++ name without its template arguments, parameters and return type. */
char *abbreviated(const char *name)
{
    char *brief = xstrdup(name), *end = brief;
    int nesting = 0;

    if (strlen(name) <= LONG_NAME || strstr(name, "operator"))
        return brief;
    for (const char *c = name; *c; c++) {
        bool is_anonymous = text_starts_with(c, "(anonymous namespace)::");

        if (is_anonymous)
            c = strchr(c, ':') + 1;
        else if (strchr("<({", *c) || nesting)
            nesting += strchr("<({", *c) ? 1 : strchr(">)}", *c) ? -1 : 0;
        else if (*c != ' ')
            *end++ = *c;
        else if (c > name && c[-1] != ')' && strchr(c, '('))
            end = brief;
        else
            break;
    }
    *end = '\0';
    return *brief ? brief : strcpy(brief, name);
}

const char *short_site(const struct call_node *node)
{
    size_t length = node->parent ? strlen(node->parent->function) : 0;

    return length && !strncmp(node->site, node->parent->function, length) &&
                   node->site[length] == '+'
               ? node->site + length
               : node->site;
}

char *call_count(u64 calls, bool estimated)
{
    u64 unit = 1;

    while (estimated && calls / unit >= 1000)
        unit *= 10;
    return concat(estimated ? "~" : "", text_count((calls + unit / 2) / unit * unit).text, nullptr);
}

void print_notes_and_marks(FILE *out, const struct profile *profile, const struct text_marks *marks)
{
    each (note, profile->notes)
        fprintf(out, "Note: %s.\n", *note);
    if (marks->estimated_count)
        fputs("~ count: scaled up from the calls that were probed.\n", out);
    if (marks->unknown_count)
        fputs("? count: seen in samples, but not counted.\n", out);
    if (marks->rough_time)
        fputs("~ time: finer than the probes or samples can tell; may be off by more than 10%.\n",
              out);
    if (marks->cycles_per_second)
        fprintf(out, "cy: cycles of the time-stamp counter, at %.2f GHz.\n",
                (double)marks->cycles_per_second / 1e9);
    if (marks->recursion)
        fputs("↻ recursion: its time and callees are in the row of the same name above it.\n", out);
    if (marks->strip)
        fputs(profile->read_source == READS_EXACT
                  ? "·▁▄█ offsets: how much of each part of the object was touched, from its start "
                    "to its end.\n"
                  : "·▪ offsets: the parts of the object that had a sample, from its start to its "
                    "end.\n",
              out);
    if (marks->hidden_rows)
        fputs("… more rows: --all shows them.\n", out);
}

bool site_has_line(const char *site)
{
    return strchr(site, ':') && !strstr(site, "+0x");
}
