/* Each root touches `area` in a way that is hard to see. The tests know the offsets. */
#include "common.h"

#include <pthread.h>
#include <string.h>

#define THREADS 4

_Alignas(64) unsigned char area[4096];
static __thread long own[4];

KEEP void copies(void)
{
    void *from = area, *to = area + 100;
    long count = 3;

    __asm__ volatile("rep movsl" : "+S"(from), "+D"(to), "+c"(count) : : "memory");
}

KEEP void copies_downwards(void)
{
    void *from = area + 10, *to = area + 110;
    long count = 2;

    __asm__ volatile("std; rep movsb; cld" : "+S"(from), "+D"(to), "+c"(count) : : "memory");
}

KEEP long scans(void)
{
    void *at = area + 200;
    long count = -1;

    __asm__ volatile("repne scasb; not %1" : "+D"(at), "+c"(count) : "a"(0) : "memory", "cc");
    return count;
}

KEEP void tests_a_far_bit(void)
{
    __asm__ volatile("btl %1, (%0)" : : "r"(area), "r"(8 * 301) : "memory", "cc");
}

KEEP void loops_on_a_count(void)
{
    long count = 40;

    __asm__ volatile("1: cmpb $0, (%1,%0); loop 1b" : "+c"(count) : "r"(area) : "memory", "cc");
}

/* BPF sees no vector register. */
KEEP int indexes_by_a_vector(void)
{
    return area[(int)(*(volatile float *)(area + 400) + 500.0F)];
}

KEEP int follows_its_own_store(void)
{
    volatile int *slot = (volatile int *)(area + 600);

    *slot = 700 << 16;
    return area[((volatile short *)slot)[1]];
}

KEEP int divides(unsigned by)
{
    return area[1000000 % by];
}

KEEP long reads_thread_local(void)
{
    return *(volatile long *)&own[2];
}

KEEP long asks_the_time(void)
{
    long now = clock_ns(CLOCK_MONOTONIC);

    return now + *(volatile char *)(area + 800);
}

KEEP long descends(int depth)
{
    long below = depth ? descends(depth - 1) : 0;

    return below * 3 + *(volatile char *)(area + depth);
}

KEEP void masks(void)
{
    __asm__ volatile("kmovw %1, %%k1; vmovdqu32 (%0), %%zmm0%{%%k1%}; vzeroupper"
                     :
                     : "r"(area + 1024), "r"(0x0603)
                     : "xmm0");
}

KEEP void gathers(void)
{
    __asm__ volatile("vpcmpeqd %%xmm1, %%xmm1, %%xmm1; vpxor %%xmm2, %%xmm2, %%xmm2;"
                     "vpgatherdd %%xmm1, (%0,%%xmm2,4), %%xmm0"
                     :
                     : "r"(area)
                     : "xmm0", "xmm1", "xmm2");
}

KEEP long sums(long count)
{
    long sum = 0;

    for (long i = 0; i < count; i++)
        sum += *(volatile unsigned char *)(area + i % sizeof area);
    return sum;
}

static void *sum_for_ever(void *unused)
{
    for (;;)
        sink = sums(1000);
    return unused;
}

static void *sum_once(void *count)
{
    sink = sums((long)count);
    return NULL;
}

static void every_root_once(void)
{
    memcpy(area + 200, "five!", 6);
    copies();
    copies_downwards();
    tests_a_far_bit();
    loops_on_a_count();
    sink = scans() + indexes_by_a_vector() + follows_its_own_store() + divides(999);
    sink = reads_thread_local() + asks_the_time() + descends(200);
    if (__builtin_cpu_supports("avx2"))
        gathers();
    if (__builtin_cpu_supports("avx512f"))
        masks();
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];

    if (argc == 1) {
        every_root_once();
        printf("%lu %lu\n", (unsigned long)area, (unsigned long)own);
    } else if (!strcmp(argv[1], "busy")) {
        pthread_create(threads, NULL, sum_for_ever, NULL);
        wait_for_line();
    } else if (!strcmp(argv[1], "beside")) {
        pthread_create(threads, NULL, sum_for_ever, NULL);
        spin(300000000);
        printf("ns %ld\n", clock_ns(CLOCK_THREAD_CPUTIME_ID));
    } else {
        for (int i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, sum_once, (void *)atol(argv[1]));
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    return 0;
}
