/*
 * Touches fresh pages, so that every access is a page fault. Each function has its own offset in
 * the page, and so have the reads outside the extent.
 */
#include "common.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE 4096
#define PAGES 61
#define WORK_NS 400000000

enum {
    NARROW = 8,
    WIDE = 32,
    WRITTEN = 64,
    OUTSIDE = 128
};

typedef char vector __attribute__((vector_size(16)));

static __thread char *pages;

KEEP void read_narrow(const char *at, int count)
{
    for (int i = 0; i < count; i++, at += PAGE)
        (void)*(const volatile int *)at;
}

KEEP void read_wide(const char *at, int count)
{
    for (int i = 0; i < count; i++, at += PAGE) {
        vector value = *(const volatile vector *)at;

        __asm__ volatile("" : : "x"(value));
    }
}

KEEP void only_write(char *at, int count)
{
    for (int i = 0; i < count; i++, at += PAGE)
        *(volatile int *)at = i;
}

KEEP void trifle(void)
{
    sink++;
}

KEEP void visit(int trifles)
{
    read_narrow(pages + NARROW, PAGES);
    read_wide(pages + PAGES * PAGE + WIDE, PAGES);
    only_write(pages + 2 * PAGES * PAGE + WRITTEN, PAGES);
    for (int i = 0; i < trifles; i++)
        trifle();
    sink++;
}

static void work(long ns, int trifles)
{
    long end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns;
    size_t bytes = 4 * PAGES * PAGE;

    pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end) {
        read_narrow(pages + 3 * PAGES * PAGE + OUTSIDE, PAGES);
        visit(trifles);
        madvise(pages, bytes, MADV_DONTNEED);
    }
}

static void *work_a_while(void *unused)
{
    work(WORK_NS, 0);
    return unused;
}

static void start_thread_and_child(void)
{
    pthread_t thread;

    if (!fork()) {
        work_a_while(NULL);
        _exit(0);
    }
    pthread_create(&thread, NULL, work_a_while, NULL);
    pthread_join(thread, NULL);
    wait(NULL);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";

    if (!strcmp(mode, "family")) {
        start_thread_and_child();
    } else if (!strcmp(mode, "wait")) {
        wait_for_line();
    } else if (!strcmp(mode, "hot")) {
        work(5L * WORK_NS, 4000);
        return 0;
    }
    work_a_while(NULL);
    return 0;
}
