#pragma once

#include "user/report/text_parts.h"

/* A line for each lock, under a call tree. */
void print_lock_list(FILE *out, const struct profile *profile, struct text_layout layout,
                     struct text_marks *marks);
/* The whole of `fnbpf locks`, but for the footer. */
void print_lock_audit(FILE *out, const struct profile *profile, struct text_layout layout,
                      struct text_marks *marks);
void print_lock_name(FILE *out, const struct profile *profile, const struct lock *lock);
const char *finding_title(enum finding_kind kind);
