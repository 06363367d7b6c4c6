/*
 * `lock_patterns NAME` uses locks in one way, right or wrong. A thread runs a script: a capital
 * letter locks that mutex and a small one unlocks it. Threads run one after the other, so only the
 * patterns that are meant to can hang.
 */
#include "common.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

pthread_mutex_t a, b, c, d, gate, ring[12];
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER, index_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t *named[26] = {&a, &b, &c, &d, ['G' - 'A'] = &gate};
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;

static struct timespec in_ms(long ms)
{
    long ns;
    struct timespec when;

    clock_gettime(CLOCK_REALTIME, &when);
    ns = when.tv_nsec + ms * 1000000;
    return (struct timespec){when.tv_sec + ns / 1000000000, ns % 1000000000};
}

static void unlock_b(void *unused)
{
    (void)unused;
    pthread_mutex_unlock(&b);
}

KEEP void wait_for_ever(void)
{
    pthread_cleanup_push(unlock_b, NULL);
    for (;;)
        pthread_cond_wait(&condition, &b);
    pthread_cleanup_pop(0);
}

/* A sign before a letter changes what is done; 0 and 1 are rwlocks, which < reads, > writes and ^
 * unlocks. */
KEEP void *perform(void *script)
{
    for (const char *step = script; *step; step++) {
        char sign = strchr("?~!=+<>^", *step) ? *step++ : 0;
        pthread_mutex_t *mutex = isalpha(*step) ? named[toupper(*step) - 'A'] : NULL;
        pthread_rwlock_t *rwlock = *step == '0' ? &table_lock : &index_lock;
        struct timespec soon = in_ms(2);

        if (*step == '|')
            pthread_barrier_wait(&barrier);
        else if (*step == '.')
            usleep(30000);
        else if (*step == '*')
            wait_for_ever();
        else if (!mutex)
            (sign == '<'   ? pthread_rwlock_rdlock
             : sign == '>' ? pthread_rwlock_wrlock
                           : pthread_rwlock_unlock)(rwlock);
        else if (sign == '?')
            sink = pthread_mutex_trylock(mutex);
        else if (sign == '~')
            sink = pthread_mutex_timedlock(mutex, &soon);
        else if (sign == '=')
            sink = pthread_cond_timedwait(&condition, mutex, &soon);
        else if (sign == '!')
            sink = pthread_mutex_destroy(mutex);
        else if (sign == '+')
            sink = pthread_mutex_init(mutex, NULL);
        else if (islower(*step))
            sink = pthread_mutex_unlock(mutex);
        else if (pthread_mutex_lock(mutex) == EOWNERDEAD)
            sink = pthread_mutex_consistent(mutex);
    }
    return NULL;
}

/* Scripts that are parted by spaces run in turn, and those parted by commas at once. */
static void run_scripts(const char *scripts)
{
    char *text = strdup(scripts), *rest = text, *turn;

    while ((turn = strsep(&rest, " "))) {
        pthread_t threads[4];
        int count = 1;

        for (const char *letter = turn; *letter; letter++)
            count += *letter == ',';
        pthread_barrier_init(&barrier, NULL, count);
        for (int i = 0; i < count; i++)
            pthread_create(&threads[i], NULL, perform, strsep(&turn, ","));
        for (int i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
    }
    free(text);
}

static void make_special(pthread_mutex_t *mutex, int type, int robustness, int sharing)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setpshared(&attributes, sharing);
    pthread_mutex_init(mutex, &attributes);
}

static void philosophers(bool in_order)
{
    int count = sizeof ring / sizeof *ring;

    for (int i = 0; i < count; i++) {
        bool turns_round = in_order && i == count - 1;

        named[turns_round] = &ring[i];
        named[!turns_round] = &ring[(i + 1) % count];
        run_scripts("ABba");
    }
}

/* As with std::mutex, there is no call to init or destroy. */
KEEP void on_the_heap(const char *first, const char *second, bool frees_between)
{
    pthread_mutex_t *pair = malloc(2 * sizeof *pair), *earlier = pair;

    for (int round = 0; round < 2; round++) {
        if (round && frees_between) {
            free(pair);
            pair = malloc(2 * sizeof *pair);
        }
        if (!round || frees_between)
            memset(pair, 0, 2 * sizeof *pair);
        named[0] = &pair[0];
        named[1] = &pair[1];
        run_scripts(round ? second : first);
    }
    sink = pair == earlier;
}

KEEP void on_the_stack(const char *scripts)
{
    pthread_mutex_t pair[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

    named[0] = &pair[0];
    named[1] = &pair[1];
    run_scripts(scripts);
    named[0] = named[1] = NULL;
}

static void between_processes(char *parent, char *child)
{
    pthread_mutex_t *pair =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    for (int i = 0; i < 2; i++)
        make_special(named[i] = &pair[i], PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_STALLED,
                     PTHREAD_PROCESS_SHARED);
    if (!fork()) {
        perform(child);
        _exit(0);
    }
    wait(NULL);
    perform(parent);
}

static void cancelled_in_a_wait(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, perform, "B*");
    usleep(50000);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    run_scripts("Bb");
}

static void forks_with_a_lock_held(void)
{
    pthread_mutex_lock(&a);
    if (!fork()) {
        pthread_mutex_unlock(&a);
        _exit(0);
    }
    pthread_mutex_unlock(&a);
    wait(NULL);
}

static void *take_gate_and_wait(void *unused)
{
    perform("G");
    wait_for_line();
    perform("ABbag");
    return unused;
}

static void gate_taken_before_the_attach(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, take_gate_and_wait, NULL);
    pthread_join(thread, NULL);
    run_scripts("GBAabg");
}

int main(int argc, char **argv)
{
    const char *how = argv[1], *scripts = argv[argc - 1];

    if (!strcmp(how, "recursive"))
        make_special(&a, PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_STALLED, PTHREAD_PROCESS_PRIVATE);
    if (!strcmp(how, "checking"))
        make_special(&a, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_STALLED, PTHREAD_PROCESS_PRIVATE);
    if (!strcmp(how, "robust"))
        make_special(&a, PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, PTHREAD_PROCESS_PRIVATE);
    if (!strcmp(how, "philosophers"))
        philosophers(argc > 2);
    else if (!strcmp(how, "heap") || !strcmp(how, "reused"))
        on_the_heap("ABba", "BAab", how[0] == 'r');
    else if (!strcmp(how, "stack"))
        on_the_stack(scripts);
    else if (!strcmp(how, "processes"))
        between_processes(argv[2], argv[3]);
    else if (!strcmp(how, "cancelled"))
        cancelled_in_a_wait();
    else if (!strcmp(how, "forks"))
        forks_with_a_lock_held();
    else if (!strcmp(how, "early_gate"))
        gate_taken_before_the_attach();
    else
        run_scripts(scripts);
    return 0;
}
