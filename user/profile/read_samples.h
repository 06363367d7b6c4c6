/* Single reads, thinned evenly to a bounded number, for a picture of addresses over time. */
#pragma once

#include "bpf/shared/types.h"

#define MAX_READ_SAMPLES 16384

/* The profile has a vector of them, `read_samples`, in no particular order. */
struct read_sample {
    u64 time_ns;        /* since the trace began */
    u64 address;        /* as the process sees it */
    const char *object; /* the name of one of the profile's objects */
};
