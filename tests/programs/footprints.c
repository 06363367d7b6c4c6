/* Touches memory in ways whose footprints are known. The first argument picks one. */
#include "common.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#define PAGE 4096L

char data[16 * PAGE] __attribute__((aligned(PAGE)));
static long rounds = 1;
static char *place;

static inline __attribute__((always_inline)) long sum(const char *start, long size, long step)
{
    long total = 0;

    for (long at = 0; at < size; at += step)
        total += *(const volatile long *)(start + at);
    return total;
}

KEEP long get(const char *start, long size, long times)
{
    long total = 0;

    while (times--)
        total += sum(start, size, 8);
    return total;
}

KEEP long put(char *start, long size)
{
    for (long at = 0; at < size; at += 8)
        *(volatile long *)(start + at) = at;
    return size;
}

KEEP long skip(const char *start, long size)
{
    return sum(start, size, 256);
}

KEEP long on_stack(void)
{
    char buffer[10000];

    return put(buffer, sizeof buffer) + get(buffer, sizeof buffer, 1);
}

KEEP long overlap(void)
{
    long total = put(data, PAGE);

    total += get(data + PAGE / 2, PAGE, 3);
    total += skip(data + 8 * PAGE, 2 * PAGE);
    return total + on_stack();
}

KEEP void fill(char *start, long size)
{
    __asm__ volatile("rep stosb" : "+D"(start), "+c"(size) : "a"(0) : "memory");
}

/* Many reads for each branch, which is what an exact trace pays for. */
KEEP void sweep(long times)
{
    for (long i = 0; i < times; i++)
        __asm__ volatile(".set at, 0\n.rept 256\nmov at(%0), %%eax\n.set at, at + 4\n.endr"
                         :
                         : "r"(data + i * 1024 % sizeof data)
                         : "eax", "memory");
}

KEEP void *work(void *part)
{
    return (void *)(get(data, PAGE, 1) + get(data + (long)part * PAGE, (long)part * 800, 1));
}

static void run_threads(void)
{
    pthread_t threads[3];

    for (long i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    for (long i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void run_processes(void)
{
    if (!fork())
        _exit(get(data, PAGE, 1) != 0);
    wait(NULL);
    sink = get(data, PAGE, 1);
}

static void map_in_place(const char *path, long offset)
{
    int fd = open(path, O_RDONLY);

    place = mmap(place, PAGE, PROT_READ, MAP_PRIVATE | (place ? MAP_FIXED : 0), fd, offset);
    close(fd);
}

/* Each file comes to lie where the last one was, and is gone when its reads are summed. */
static void run_files(char **paths)
{
    for (int turn = 0; turn < 20; turn++) {
        map_in_place(paths[turn % 2], turn % 2 * PAGE);
        sink = get(place, turn % 2 ? 160 : 80, rounds);
    }
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

/* Has more threads than fnbpf watches the mappings of. Reads the third file first. */
static void run_files_in_a_crowd(char **paths)
{
    const char *steady = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(paths[2], O_RDONLY), 0);
    pthread_t thread;

    map_in_place(paths[3], 0);
    for (int i = 0; i < 520; i++)
        pthread_create(&thread, NULL, idle, NULL);
    wait_for_line();
    sink = get(steady, 8, 1);
    run_files(paths);
    pause();
}

/* Maps more than the kernel can report while fnbpf is stopped. */
static void run_files_after_a_storm(char **paths)
{
    int fd = open(paths[3], O_RDONLY);

    map_in_place(paths[3], 0);
    wait_for_line();
    /* Not through libc, whose mmap() is probed and would wait for fnbpf. */
    for (int i = 0; i < 20000; i++)
        syscall(SYS_mmap, place, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0);
    map_in_place(paths[0], 0);
    wait_for_line();
    sink = get(place, 8, 1);
    run_files(paths);
    pause();
}

KEEP char *make_first(void)
{
    return memset(malloc(640), 1, 640);
}

KEEP char *make_second(void)
{
    return memset(malloc(640), 1, 640);
}

KEEP char *grow(char *block)
{
    return memset(realloc(block, 64000), 1, 64000);
}

static void run_heap(void)
{
    char *block;

    for (int turn = 0; turn < 5; turn++) {
        sink = get(block = make_first(), 80, 1);
        free(block);
        sink = get((block = make_second()) + 160, 160, 1);
        free(block);
    }
    block = grow(make_first());
    sink = get(block + 32000, 800, 1);
    free(block);
}

static void *read_elsewhere(void *address)
{
    char own[800] = "";

    sink = get(address, 800, rounds) + get(own, sizeof own, rounds);
    return NULL;
}

static void in_coroutine(void)
{
    read_elsewhere(data);
}

static void run_stacks(void)
{
    static char stack[16 * PAGE];
    char shared[800] = "";
    ucontext_t coroutine, back;
    pthread_t thread;

    pthread_create(&thread, NULL, read_elsewhere, shared);
    pthread_join(thread, NULL);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &back;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&back, &coroutine);
}

static void *lend_stack(void *pipes)
{
    char lent[800] = "", *address = lent;

    sink = write(((int *)pipes)[1], &address, sizeof address);
    pause();
    return NULL;
}

/* The other thread never runs the function that reads. */
static void run_on_lent_stack(void)
{
    pthread_t thread;
    char *address;
    int pipes[2];

    if (pipe(pipes) || pthread_create(&thread, NULL, lend_stack, pipes) ||
        read(pipes[0], &address, sizeof address) != sizeof address)
        abort();
    wait_for_line();
    sink = get(address, 800, rounds);
    puts("done");
    fflush(stdout);
    pause();
}

int main(int count, char **arguments)
{
    const char *mode = arguments[1];

    rounds = count > 2 ? strtol(arguments[2], NULL, 10) : 1;
    if (!strcmp(mode, "overlap"))
        sink = overlap();
    else if (!strcmp(mode, "fill"))
        fill(data + 100, 10 * PAGE);
    else if (!strcmp(mode, "many"))
        sweep(rounds);
    else if (!strcmp(mode, "threads"))
        run_threads();
    else if (!strcmp(mode, "processes"))
        run_processes();
    else if (!strcmp(mode, "files"))
        run_files(arguments + 3);
    else if (!strcmp(mode, "crowd"))
        run_files_in_a_crowd(arguments + 3);
    else if (!strcmp(mode, "storm"))
        run_files_after_a_storm(arguments + 3);
    else if (!strcmp(mode, "heap"))
        run_heap();
    else if (!strcmp(mode, "lent"))
        run_on_lent_stack();
    else
        run_stacks();
    return 0;
}
