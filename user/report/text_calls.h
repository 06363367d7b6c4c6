#pragma once

#include "user/report/text_parts.h"

/* The slowest calls, the roots' callers, and where their threads were started. */
void print_root_calls(FILE *out, const struct profile *profile, struct text_layout layout,
                      struct text_marks *marks);
/* nullptr if nothing is known about it. */
const struct traced_thread *traced_thread(const struct profile *profile, u32 tid);
