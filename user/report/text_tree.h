#pragma once

#include "user/report/report.h"

/* What the footer has to explain. */
struct text_marks {
    bool estimated_count, unknown_count, rough_time, recursion, hidden_rows;
};

/* Marked with ~ if the error is more than a tenth of it. */
struct short_text marked_duration(u64 ns, u64 error_ns, struct text_marks *marks);
char *abbreviated(const char *name);
void print_padded(FILE *out, const char *text, int width);
void print_tree(FILE *out, const struct profile *profile, const struct call_node *root,
                struct text_layout layout, struct text_marks *marks);
