/* Prints, by its own clock, how long the parts of each root took. */
#include "common.h"

long rounds = 8000000;

KEEP void tiny(void)
{
    sink++;
}

KEEP void busy(long count)
{
    spin(count);
}

KEEP void sleepy(void)
{
    usleep(3000);
}

/* The callees' time must not take in the loops between them, nor the other way round. */
KEEP void mixed(void)
{
    tiny();
    spin(rounds);
    sleepy();
    spin(rounds);
    busy(rounds);
    sink++;
}

/* No instruction runs only after the call, so no probe can tell when it returned. */
KEEP void rare_call_in_hot_loop(void)
{
    for (long i = 0; i < rounds * 8; i++) {
        if (i % rounds == 0)
            getppid();
        sink = sink * 3 + 1;
    }
}

KEEP void uneven(int i)
{
    usleep(i % 25 == 24 ? 20000 : 1000);
}

int main(void)
{
    long began = clock_ns(CLOCK_MONOTONIC), latencies[50];

    for (int i = 0; i < 10; i++)
        mixed();
    printf("mixed %ld\n", clock_ns(CLOCK_MONOTONIC) - began);
    began = clock_ns(CLOCK_MONOTONIC);
    for (int i = 0; i < 10; i++)
        rare_call_in_hot_loop();
    printf("rare_call_in_hot_loop %ld\n", clock_ns(CLOCK_MONOTONIC) - began);
    for (int i = 0; i < 50; i++) {
        began = clock_ns(CLOCK_MONOTONIC);
        uneven(i);
        latencies[i] = clock_ns(CLOCK_MONOTONIC) - began;
    }
    qsort(latencies, 50, sizeof *latencies, ascending);
    printf("p50 %ld\nmax %ld\n", latencies[24], latencies[49]);
    return 0;
}
