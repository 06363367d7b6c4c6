/* Each `by_` function allocates a block in its own way. */
#include "scan.h"

#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define SIZE 4096UL
#define LARGE (4UL << 20)
#define NO_TAIL_CALL(block)                                                                        \
    ({                                                                                             \
        void *volatile kept = (block);                                                             \
        kept;                                                                                      \
    })

void *mallocx(size_t size, int flags) __attribute__((weak));
void *rallocx(void *block, size_t size, int flags) __attribute__((weak));
void sdallocx(void *block, size_t size, int flags) __attribute__((weak));

#define BY(name, parameters, call)                                                                 \
    KEEP static void *name parameters                                                              \
    {                                                                                              \
        return NO_TAIL_CALL(call);                                                                 \
    }

static inline __attribute__((always_inline)) void *map(void *at, size_t size)
{
    return mmap(at, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
}

static volatile size_t too_much = ~0UL - 16 * SIZE;
static char text[SIZE];

BY(by_malloc, (void), malloc(SIZE))
BY(by_reuse, (void), malloc(SIZE))
BY(by_calloc, (void), calloc(SIZE / 8, 8))
BY(by_realloc, (void *old), realloc(old, 3 * SIZE))
BY(by_realloc_of_null, (void *old), realloc(old, SIZE))
BY(by_reallocarray, (void *old), reallocarray(old, 5, SIZE))
BY(by_aligned_alloc, (void), aligned_alloc(256, SIZE))
BY(by_memalign, (void), memalign(128, SIZE))
BY(by_valloc, (void), valloc(SIZE))
BY(by_strdup, (void), strdup(text))
BY(by_large, (void), malloc(LARGE))
BY(by_large_realloc, (void *old), realloc(old, 2 * LARGE))
BY(by_late_large, (void), malloc(8 * LARGE + SIZE))
BY(by_mmap, (void), map(NULL, 4 * SIZE))
BY(by_fixed_mmap, (void *at), map(at, SIZE))
BY(by_mremap, (void *old), mremap(old, SIZE, 64 * SIZE, MREMAP_MAYMOVE))
BY(by_thread, (void *unused), malloc(SIZE + !!unused))
BY(by_child, (void), malloc(SIZE))
BY(by_mallocx, (void), mallocx(SIZE, 0))
BY(by_rallocx, (void *old), rallocx(old, 4 * SIZE, 0))
BY(xmalloc, (size_t size), malloc(size))
BY(by_wrapper, (void), xmalloc(SIZE))
BY(new_node, (void), malloc(SIZE))
BY(by_one_caller, (void), new_node())
BY(by_another_caller, (void), new_node())

KEEP static void *by_tail_call(void)
{
    return malloc(SIZE);
}

KEEP static void *by_posix_memalign(void)
{
    void *block;

    return posix_memalign(&block, 64, SIZE) ? NULL : block;
}

static void every_way(void)
{
    void *first = by_one_caller(), *second = by_another_caller(), *block;
    pthread_t thread;
    char *pages;

    memset(text, 'x', sizeof text - 1);
    free(SHOW(by_malloc));
    block = SHOW(by_reuse);
    if (realloc(block, too_much))
        abort();
    show("by_reuse", block);
    free(SHOW(by_reallocarray, SHOW(by_realloc, block)));
    free(SHOW(by_realloc_of_null, NULL));
    free(SHOW(by_calloc));
    free(SHOW(by_aligned_alloc));
    free(SHOW(by_memalign));
    free(SHOW(by_valloc));
    free(SHOW(by_posix_memalign));
    free(SHOW(by_strdup));
    free(SHOW(by_tail_call));
    free(SHOW(by_wrapper));
    show("by_one_caller", first);
    show("by_another_caller", second);
    free(SHOW(by_large_realloc, SHOW(by_large)));
    pages = SHOW(by_mmap);
    SHOW(by_fixed_mmap, pages + SIZE);
    SHOW(by_mremap, pages);
    show("by_mmap", pages + 2 * SIZE);
    pthread_create(&thread, NULL, by_thread, NULL);
    pthread_join(thread, &block);
    show("by_thread", block);
    if (mallocx)
        sdallocx(SHOW(by_rallocx, SHOW(by_mallocx)), 4 * SIZE, 0);
}

static void in_a_child(void)
{
    void *block = by_malloc();

    if (!fork()) {
        free(show("by_malloc", block));
        SHOW(by_child);
        _exit(0);
    }
    wait(NULL);
    show("by_malloc", block);
}

static void churn(void)
{
    void *small = SHOW(by_malloc), *large = by_large();

    for (int i = 0; i < 3000000; i++)
        free(NO_TAIL_CALL(malloc(32)));
    free(small);
    show("frequent", by_reuse());
    show("by_large", large);
    SHOW(by_late_large);
    SHOW(by_mmap);
}

static void after_attach(void)
{
    void *old = by_malloc();

    wait_for_line();
    show("older", old);
    free(old);
    SHOW(by_reuse);
}

static void unseen_free(void)
{
    void *block;

    wait_for_line();
    block = by_malloc();
    wait_for_line();
    for (int i = 0; i < 3000; i++)
        free(NO_TAIL_CALL(malloc(32)));
    free(block);
    block = by_reuse();
    wait_for_line();
    scan(block);
}

static void always_busy(void)
{
    void *block = by_malloc();

    wait_for_line();
    for (;;) {
        for (int i = 0; i < 1000000; i++)
            free(NO_TAIL_CALL(malloc(32)));
        scan(block);
    }
}

/* Blocks change hands between threads through the allocator, all in the one arena. */
static void *race(void *unused)
{
    for (int i = 0; i < 300; i++)
        free(by_realloc(by_thread(unused)));
    return by_thread(unused);
}

static void racing(void)
{
    pthread_t threads[4];
    void *blocks[4];

    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, race, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], &blocks[i]);
    for (int i = 0; i < 4; i++)
        show("by_thread", blocks[i]);
}

static void after_free(void)
{
    void *volatile block = by_malloc(), *guard = by_reuse();

    free(block);
    show("free", block); /* NOLINT(clang-analyzer-unix.Malloc) */
    free(guard);
}

KEEP static void handle(void)
{
    free(by_reallocarray(by_realloc(by_calloc())));
    free(by_strdup());
    munmap(by_mmap(), 4 * SIZE);
    free(by_tail_call());
}

static void many_calls(void)
{
    for (int i = 0; i < 20000; i++)
        handle();
}

static inline __attribute__((always_inline)) void *read_times(void *block, int times)
{
    for (int i = 0; i < times; i++)
        (void)((volatile char *)block)[64 + i];
    return block;
}

KEEP static void counted(void *made_outside)
{
    read_times(made_outside, 1);
    free(read_times(by_malloc(), 2));
    free(read_times(by_reuse(), 3));
    free(read_times(by_calloc(), 5));
    free(read_times(by_realloc_of_null(NULL), 7));
    munmap(read_times(by_mmap(), 11), 4 * SIZE);
}

static void *count_in_thread(void *unused)
{
    for (int i = 0; i < 200; i++) {
        void *block = by_thread(unused);

        counted(block);
        free(block);
    }
    return NULL;
}

static void count_in_threads(void)
{
    pthread_t threads[3];

    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, count_in_thread, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {{"ways", every_way},     {"child", in_a_child},
                 {"churn", churn},        {"attach", after_attach},
                 {"race", racing},        {"freed", after_free},
                 {"calls", many_calls},   {"counted", count_in_threads},
                 {"unseen", unseen_free}, {"busy", always_busy}};

    for (size_t i = 0; argc > 1 && i < sizeof modes / sizeof *modes; i++) {
        if (!strcmp(argv[1], modes[i].name))
            modes[i].run();
    }
    return 0;
}
