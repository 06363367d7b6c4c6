#pragma once

#include "bpf/shared/types.h"

#include <time.h>

#define MICROSECOND 1000UL
#define MILLISECOND 1000000UL
#define SECOND 1000000000UL

/* The same clock as BPF's. */
static inline u64 now_ns()
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}
