#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A function that stays one, under its own name. */
#ifdef __clang__
#define KEEP __attribute__((noinline, used))
#else
#define KEEP __attribute__((noipa))
#endif

static volatile long sink;

static inline __attribute__((always_inline)) long clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Takes time without a call, and without a branch that a probe could sit on for free. */
static inline __attribute__((always_inline)) void spin(long rounds)
{
    for (long i = 0; i < rounds; i++)
        sink = sink * 3 + 1;
}

static inline int ascending(const void *a, const void *b)
{
    return *(const long *)a < *(const long *)b ? -1 : 1;
}

/* Lets a test attach before the work begins. */
static inline void wait_for_line(void)
{
    char byte;

    puts("ready");
    fflush(stdout);
    while (read(0, &byte, 1) == 1 && byte != '\n')
        continue;
}
