#pragma once

#include "user/report/text_parts.h"

void print_tree(FILE *out, const struct profile *profile, const struct call_node *root,
                struct text_layout layout, struct text_marks *marks);
