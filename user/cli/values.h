/* Option values as people type them. Each returns false if the text is not one. */
#pragma once

#include "bpf/shared/types.h"

/* 10, 1.5s, 250ms, 2 min, 1m30s */
bool parse_duration(const char *text, u64 *ns);
/* 1000, 1,000, 1_000, 10k, 2M */
bool parse_count(const char *text, u64 *count);
/* 5%, 0.5 %, 5, off. A fraction without % could mean either, so it is refused. */
bool parse_budget(const char *text, double *share);
