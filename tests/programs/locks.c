/* Prints its own measurement of waits and holds. */
#include "common.h"

#include <pthread.h>
#include <semaphore.h>

pthread_mutex_t counter_lock = PTHREAD_MUTEX_INITIALIZER, slow_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t outside_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t nested_lock, checked_lock;
struct {
    long header;
    pthread_mutex_t lock;
} shard = {0, PTHREAD_MUTEX_INITIALIZER};
pthread_cond_t never = PTHREAD_COND_INITIALIZER;
sem_t is_held;
long counter;

KEEP void increment(void)
{
    pthread_mutex_lock(&counter_lock);
    counter++;
    pthread_mutex_unlock(&counter_lock);
}

KEEP void count(void)
{
    increment();
}

static void *count_a_lot(void *unused)
{
    for (int i = 0; i < 2000; i++) {
        count();
        pthread_mutex_lock(&outside_lock);
        pthread_mutex_unlock(&outside_lock);
    }
    return unused;
}

static void *hold_for_a_while(void *unused)
{
    pthread_mutex_lock(&slow_lock);
    sem_post(&is_held);
    usleep(40000);
    pthread_mutex_unlock(&slow_lock);
    return unused;
}

KEEP void wait_and_hold(void)
{
    long asked = clock_ns(CLOCK_MONOTONIC), got;

    pthread_mutex_lock(&slow_lock);
    got = clock_ns(CLOCK_MONOTONIC);
    usleep(20000);
    printf("wait %ld\nhold %ld\n", got - asked, clock_ns(CLOCK_MONOTONIC) - got);
    pthread_mutex_unlock(&slow_lock);
}

KEEP void varieties(void)
{
    struct timespec soon = {time(NULL) + 1, 0};

    pthread_mutex_lock(&nested_lock);
    pthread_mutex_lock(&nested_lock);
    pthread_mutex_unlock(&nested_lock);
    pthread_mutex_unlock(&nested_lock);
    sink = pthread_mutex_unlock(&checked_lock);
    sink = pthread_mutex_trylock(&shard.lock);
    sink = pthread_mutex_trylock(&shard.lock);
    clock_gettime(CLOCK_REALTIME, &soon);
    soon.tv_sec += soon.tv_nsec >= 950000000;
    soon.tv_nsec = (soon.tv_nsec + 50000000) % 1000000000;
    pthread_cond_timedwait(&never, &shard.lock, &soon);
    pthread_mutex_unlock(&shard.lock);
}

static void initialise(pthread_mutex_t *mutex, int type)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutex_init(mutex, &attributes);
}

int main(void)
{
    pthread_t threads[4];

    initialise(&nested_lock, PTHREAD_MUTEX_RECURSIVE);
    initialise(&checked_lock, PTHREAD_MUTEX_ERRORCHECK);
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, count_a_lot, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    sem_init(&is_held, 0, 0);
    pthread_create(threads, NULL, hold_for_a_while, NULL);
    sem_wait(&is_held);
    wait_and_hold();
    pthread_join(threads[0], NULL);
    varieties();
    printf("counter %ld\n", counter);
    return 0;
}
