/* Has a block read for long enough to be sampled, and prints whose it is, where and when. */
#pragma once

#include "common.h"

#include <string.h>

#define SCAN_NS 30000000

/* A long is too short for it in 32 bits. */
static inline __attribute__((always_inline)) long long wide_clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* In assembly, so that the next read after a sample is of the block however this is built. */
KEEP static void scan(const void *block)
{
    long long until = wide_clock_ns(CLOCK_THREAD_CPUTIME_ID) + SCAN_NS;
    unsigned long at = 0;

    while (wide_clock_ns(CLOCK_THREAD_CPUTIME_ID) < until) {
        unsigned long rounds = 2000;

        __asm__ volatile("1: .rept 128; movzbl 64(%2, %0), %k0; and $7, %k0; .endr; dec %1; jnz 1b"
                         : "+&r"(at), "+&r"(rounds)
                         : "r"(block)
                         : "memory", "cc");
    }
    sink = (long)at;
}

static void *show(const char *name, void *block)
{
    long long began = wide_clock_ns(CLOCK_MONOTONIC);
    char line[128];

    scan(block);
    snprintf(line, sizeof line, "%s %lu %lld %lld\n", name, (unsigned long)block, began,
             wide_clock_ns(CLOCK_MONOTONIC));
    sink = write(1, line, strlen(line));
    return block;
}

#define SHOW(function, ...) show(#function, function(__VA_ARGS__))
