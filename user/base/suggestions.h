/* "Did you mean ...?" */
#pragma once

#include "bpf/shared/types.h"

#define MAX_TYPING_MISTAKES 2

struct suggestion {
    u64 distance; /* typing mistakes; above their maximum, the name merely contains the pattern */
    char *name;
};

/* Adds `shown` if `name` is like what was typed. */
void suggest_if_near(const char *typed, const char *name, const char *shown,
                     struct suggestion **suggestions);
/* Consumes the vector. Returns "a, b or c" for the best few, or nullptr if there is none. */
char *suggestions_text(struct suggestion *suggestions);
