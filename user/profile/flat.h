/* The tree's figures by function. */
#pragma once

#include "user/profile/profile.h"

struct flat_function {
    const char *function, *module;
    u64 calls, contexts, reads;
    u64 self_ns, self_error_ns;
    u64 total_ns, total_error_ns; /* no stretch of time is in it twice */
    bool estimated, counted;
    /* It calls back into one of its callers, in whose total that time is, and not in this one. */
    bool total_is_partial;
    bool recurses_above_root; /* into a context that a filter has taken away */
};

/* A vector, longest self time first. */
struct flat_function *flatten(const struct profile *profile);
