#pragma once

#include "user/report/text_parts.h"

/* The line under a root's heading. */
void print_root_footprint(FILE *out, const struct call_node *root);
/* The lists of data objects, code and footprints. */
void print_memory(FILE *out, const struct profile *profile, struct text_layout layout,
                  struct text_marks *marks);
