/* What the parts of the text report, and the other views, have in common. */
#pragma once

#include "user/base/text.h"
#include "user/report/report.h"

#define HEADING_WIDTH 23

/* What the footer has to explain. */
struct text_marks {
    bool estimated_count, unknown_count, rough_time, recursion, hidden_rows, strip;
    u64 cycles_per_second; /* if times are shown in cycles; else 0 */
};

struct text_page {
    FILE *out;
    const struct profile *profile;
    struct text_layout layout;
    struct text_marks *marks;
};

struct short_text shown_duration(u64 ns, const struct text_marks *marks);
/* Marked with ~ if the error is more than a tenth of it. */
struct short_text marked_duration(u64 ns, u64 error_ns, struct text_marks *marks);
/* An estimate shows no more digits than it can stand behind. */
char *call_count(u64 calls, bool estimated);
char *abbreviated(const char *name);
/* Without its caller's name, which is shown nearby. */
const char *short_site(const struct call_node *node);
/* As opposed to `caller+0xOFFSET`. */
bool site_has_line(const char *site);
void print_padded(FILE *out, const char *text, int width);
/* Starts row `index` of a list, or returns false once the list is long enough. */
bool begin_list_row(FILE *out, const char *heading, ptrdiff_t index, ptrdiff_t count,
                    struct text_layout layout, struct text_marks *marks);
void print_notes_and_marks(FILE *out, const struct profile *profile,
                           const struct text_marks *marks);
