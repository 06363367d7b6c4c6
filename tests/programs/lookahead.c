/* Code that one hit follows far ahead of the thread. Each root prints how often it read `area`. */
#include "common.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>

static volatile unsigned char area[4096];
static volatile sig_atomic_t is_over;

typedef unsigned unaligned __attribute__((aligned(1)));

/* What it reads depends on stores that straddle lines, made long before and `stride` apart. */
KEEP long stores_then_loads(char *buffer, long count, long stride)
{
    long reads = 0;

    for (long i = 0; i < count; i++)
        *(volatile unaligned *)(buffer + i * stride) = i * 2654435761U;
    for (long i = 0; i < count; i++) {
        if (*(volatile unaligned *)(buffer + i * stride) % 3 == 0)
            reads += 1 + area[i % sizeof area];
    }
    return reads;
}

KEEP long waits_for_a_signal(void)
{
    long reads = 0;

    while (!is_over && reads < 400000)
        reads += 1 + area[0];
    return reads;
}

static void end_wait(int signal)
{
    is_over = signal;
}

static long wait_for(int signal)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    timer_t timer;

    if (signal != SIGHUP)
        sigaction(signal, &(struct sigaction){.sa_handler = end_wait}, NULL);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 10000000}, NULL);
    return waits_for_a_signal();
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]), stride = argc > 2 ? atol(argv[2]) : 0;
    char *buffer = mmap(NULL, count * stride + 256, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    printf("%ld\n", stride ? stores_then_loads(buffer + 126, count, stride) : wait_for((int)count));
    return 0;
}
