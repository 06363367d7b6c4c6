/*
 * `busy ROUNDS` calls `handle` without pause; ROUNDS sets how long a call takes. Each line on
 * standard input is answered with its own figures so far. The line `rare` first lets the rare path
 * be taken RARE_CALLS times, and `pause` and `go` do what they say.
 */
#include "common.h"

#include <pthread.h>
#include <string.h>

#define RARE_EVERY 20000
#define RARE_CALLS 10
#define TIMED 4096

volatile long calls;
static volatile long rare_calls, rare_wanted, paused;
static volatile long latencies[TIMED];
static long rounds;
pthread_mutex_t tally_lock = PTHREAD_MUTEX_INITIALIZER;

KEEP void rare(void)
{
    sink++;
}

KEEP long work(long x, long count)
{
    for (long i = 0; i < count; i++) {
        x = x * 6364136223846793005 + 1;
        __asm__("" : "+r"(x));
    }
    return x;
}

KEEP long light(long x)
{
    return work(x, rounds) + 1;
}

KEEP long heavy(long x)
{
    return work(x, rounds * 6);
}

KEEP long sometimes(long x)
{
    pthread_mutex_lock(&tally_lock);
    pthread_mutex_unlock(&tally_lock);
    return x;
}

KEEP long rare_target(long x)
{
    sink++;
    return work(x, rounds * 6);
}

long (*volatile choices[])(long) = {heavy, rare_target};

KEEP long handle(long id)
{
    int is_rare = id % RARE_EVERY == 0 && rare_calls < rare_wanted;
    long x = choices[is_rare](light(id));

    x = light(x);
    if (id % 4 == 0)
        x = sometimes(x);
    if (is_rare) {
        rare();
        rare_calls++;
    }
    return x + 1;
}

/* What `handle` returns, without calling anything that is probed. */
static long expected(long x)
{
    const long steps[] = {rounds, rounds * 6, rounds};

    for (int part = 0; part < 3; part++) {
        for (long i = 0; i < steps[part]; i++)
            x = x * 6364136223846793005 + 1;
        x += part != 1;
    }
    return x + 1;
}

static void *serve(void *unused)
{
    for (long id = 0;; calls = ++id) {
        bool is_timed = id % 257 == 0;
        long began = is_timed ? clock_ns(CLOCK_MONOTONIC) : 0;

        sink = handle(id);
        if (id % 4099 == 0 && sink != expected(id))
            abort();
        if (is_timed)
            latencies[id / 257 % TIMED] = clock_ns(CLOCK_MONOTONIC) - began;
        if (id % 1000 == 0)
            rare();
        if (id % 10000 == 0)
            choices[1](id);
        while (paused)
            usleep(1000);
    }
    return unused;
}

static long median_latency(void)
{
    long copy[TIMED], count = calls / 257 < TIMED ? calls / 257 : TIMED;

    for (long i = 0; i < count; i++)
        copy[i] = latencies[i];
    qsort(copy, count, sizeof *copy, ascending);
    return count ? copy[count / 2] : 0;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    char line[16];

    rounds = argc > 1 ? atol(argv[1]) : 400;
    pthread_create(&thread, NULL, serve, NULL);
    puts("ready");
    while (!fflush(stdout) && fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "rare\n"))
            rare_wanted += RARE_CALLS;
        if (!strcmp(line, "pause\n") || !strcmp(line, "go\n"))
            paused = line[0] == 'p';
        while (rare_calls < rare_wanted)
            usleep(1000);
        printf("%ld %ld %ld\n", calls, rare_calls,
               strcmp(line, "latency\n") ? 0 : median_latency());
    }
    return 0;
}
