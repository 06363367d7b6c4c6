/* Roots of which a few calls are slow, each for a known reason. */
#include "common.h"

#include <pthread.h>
#include <string.h>

#define SLOW_NS 30000000L

struct request {
    int id;
    const char *path;
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

KEEP static void parse(void)
{
    spin(200);
}

KEEP static void rebuild(void)
{
    long until = clock_ns(CLOCK_THREAD_CPUTIME_ID) + SLOW_NS;

    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < until)
        spin(200000);
}

KEEP static void nap(void)
{
    nanosleep(&(struct timespec){0, 2 * SLOW_NS}, NULL);
    sink++;
}

KEEP static void update(void)
{
    pthread_mutex_lock(&table_lock);
    pthread_mutex_unlock(&table_lock);
    sink++;
}

/* As long as rebuild() if it is called often enough. */
KEEP static void scan(void)
{
    spin(20000);
}

static inline __attribute__((always_inline)) void check(void)
{
    parse();
    sink++;
}

KEEP static int handle(const struct request *request)
{
    check();
    if (request->path[1] == 'r')
        rebuild();
    else if (request->path[1] == 'n')
        nap();
    else if (request->path[1] == 'u')
        update();
    else if (request->path[1] == 's')
        scan();
    return request->id * 2;
}

static void *hold_lock(void *unused)
{
    pthread_mutex_lock(&table_lock);
    pthread_barrier_wait(&barrier);
    while (*(volatile int *)&table_lock != 2) /* until it has a waiter */
        usleep(1000);
    usleep(3 * SLOW_NS / 1000);
    pthread_mutex_unlock(&table_lock);
    return unused;
}

KEEP static void serve(int count, const char *path)
{
    for (int id = 0; id < count; id++)
        sink += handle(&(struct request){id, path});
}

KEEP static void serve_a_few(void)
{
    serve(7, "/");
    sink++;
}

static void *work(void *count)
{
    pthread_setname_np(pthread_self(), "worker");
    serve((int)(long)count, "/");
    pthread_barrier_wait(&barrier);
    return NULL;
}

KEEP static void start_worker(pthread_t *thread, long count)
{
    pthread_create(thread, NULL, work, (void *)count);
    sink++;
}

static void mix(void)
{
    pthread_t holder;

    serve(5000, "/");
    sink += handle(&(struct request){-1, "/rebuild"});
    sink += handle(&(struct request){-2, "/nap"});
    pthread_create(&holder, NULL, hold_lock, NULL);
    pthread_barrier_wait(&barrier);
    sink += handle(&(struct request){-3, "/update"});
    pthread_join(holder, NULL);
    serve(5000, "/");
}

static void share_out(void)
{
    pthread_t worker;

    serve(20, "/");
    serve_a_few();
    start_worker(&worker, 11);
    pthread_barrier_wait(&barrier);
    pthread_join(worker, NULL);
}

int main(int argc, char **argv)
{
    pthread_barrier_init(&barrier, NULL, 2);
    if (argc < 2)
        return 2;
    if (!strcmp(argv[1], "mix")) {
        mix();
    } else if (!strcmp(argv[1], "callers")) {
        share_out();
    } else {
        wait_for_line();
        for (;;) {
            serve(200000, "/");
            serve(argv[1][1] == 's' ? 2000 : 1, argv[1]);
        }
    }
    return 0;
}
