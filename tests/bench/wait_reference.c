/* For LD_PRELOAD: adds up the time that each mutex is waited for, in the file $WAIT_TABLE. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SLOTS 65521

static struct slot {
    unsigned long address, wait_ns;
} *table;
static int (*real_lock)(pthread_mutex_t *);

__attribute__((constructor)) static void open_table(void)
{
    int fd = open(getenv("WAIT_TABLE"), O_RDWR); // NOLINT(clang-analyzer-core.NonNullParamChecker)

    if (ftruncate(fd, SLOTS * sizeof *table))
        abort();
    table = mmap(NULL, SLOTS * sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    real_lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
}

static unsigned long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000UL + now.tv_nsec;
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    struct slot *slot;
    unsigned long began;
    int result;

    if (!pthread_mutex_trylock(mutex))
        return 0;
    began = now_ns();
    result = real_lock(mutex);
    slot = &table[(unsigned long)mutex / sizeof(long) % SLOTS];
    slot->address = (unsigned long)mutex;
    slot->wait_ns += now_ns() - began;
    return result;
}
