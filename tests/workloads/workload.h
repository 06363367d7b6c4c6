/* The main function of a workload: `program [ROUNDS [SIZE]]` calls root() and times it. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

volatile long calls; /* for a benchmark to read from outside */

static void set_up(int size);
__attribute__((noipa)) long root(int round);

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    int rounds = argc > 1 ? atoi(argv[1]) : 3;
    long checksum = 0;
    double began;

    set_up(argc > 2 ? atoi(argv[2]) : 100);
    began = seconds();
    for (int round = 0; round < rounds; calls = ++round)
        checksum += root(round);
    printf("checksum %ld\n", checksum);
    fprintf(stderr, "seconds %.6f\n", seconds() - began);
    return 0;
}
