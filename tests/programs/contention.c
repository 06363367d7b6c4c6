/*
 * `contention pairs COUNT` times uncontended pairs. `contention busy` fights over one lock for
 * ever. `contention many PROCESSES LOCKS` has each process take all of its locks after a line of
 * input.
 */
#include "common.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

pthread_mutex_t hot_lock, calm_lock;
struct {
    pthread_mutex_t lock;
    long total;
} shards[8];
volatile long calls;

KEEP void hold_for_long(void)
{
    pthread_mutex_lock(&hot_lock);
    spin(200000);
    pthread_mutex_unlock(&hot_lock);
}

KEEP void hold_briefly(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    sink = 0;
}

static void *fight(void *is_slow)
{
    for (long round = 0;; round++) {
        hold_briefly(&shards[round % 8].lock);
        calls += !is_slow;
        if (round % 1000 == 0 && is_slow)
            hold_for_long();
        else if (round % 1000 == 0)
            hold_briefly(&hot_lock);
        if (is_slow)
            round += 999, spin(100000);
    }
    return NULL;
}

static void *do_nothing(void *unused)
{
    return unused;
}

static void time_pairs(long count)
{
    pthread_t thread;
    long began;

    /* glibc takes a short cut while there is only one thread. */
    pthread_create(&thread, NULL, do_nothing, NULL);
    pthread_join(thread, NULL);
    began = clock_ns(CLOCK_MONOTONIC);
    for (long i = 0; i < count; i++)
        hold_briefly(&calm_lock);
    printf("ns %ld\n", (clock_ns(CLOCK_MONOTONIC) - began) / count);
}

KEEP void use_many(long count)
{
    pthread_mutex_t *locks = calloc(count, sizeof *locks);

    for (long i = 0; i < count; i++)
        pthread_mutex_init(&locks[i], NULL);
    for (long i = 0; i < count; i++)
        hold_briefly(&locks[i]);
}

static void run_many(long processes, long locks)
{
    int gate[2];
    char byte;

    if (pipe(gate))
        abort();
    for (long i = 0; i < processes; i++) {
        if (fork())
            continue;
        close(gate[1]);
        if (!read(gate[0], &byte, 1))
            use_many(locks);
        _exit(0);
    }
    wait_for_line();
    close(gate[1]);
    while (wait(NULL) > 0)
        continue;
}

int main(int argc, char **argv)
{
    pthread_t threads[2];

    if (argc == 3) {
        time_pairs(atol(argv[2]));
    } else if (argc == 4) {
        run_many(atol(argv[2]), atol(argv[3]));
    } else {
        pthread_create(&threads[0], NULL, fight, NULL);
        pthread_create(&threads[1], NULL, fight, threads);
        wait_for_line();
    }
    return 0;
}
