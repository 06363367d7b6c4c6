/* `hazards NAME`: things that other tracers break. Each prints a result that must not change. */
#include "common.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

KEEP int leaf(int x)
{
    return x + (int)(sink & 0);
}

KEEP int handle(int x)
{
    return leaf(x) + 1;
}

static void handle_five_times(void)
{
    int sum = 0;

    for (int i = 0; i < 5; i++)
        sum += handle(i);
    printf("%d\n", sum);
}

KEEP void *blocks(void *unused)
{
    leaf(1);
    pause();
    leaf(2);
    return unused;
}

static void cancel(void)
{
    pthread_t thread;
    void *result;

    pthread_create(&thread, NULL, blocks, NULL);
    usleep(100000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("%d\n", result == PTHREAD_CANCELED);
}

static ucontext_t coroutines[2], *scheduler;

KEEP int yields(int id)
{
    int sum = leaf(id);

    swapcontext(&coroutines[id], scheduler);
    return sum + leaf(id);
}

static void coroutine(int id)
{
    printf("%d\n", yields(id));
    setcontext(scheduler);
}

static void *run_coroutines(void *unused)
{
    ucontext_t here;

    scheduler = &here;
    for (volatile int id = 0; id < 2; id++) {
        swapcontext(&here, &coroutines[id]);
        handle(id);
        usleep(50000);
    }
    scheduler = NULL;
    return unused;
}

/* They yield on one thread and go on on another, with strangers in between. */
static void ucontexts(void)
{
    pthread_t thread;

    for (int id = 0; id < 2; id++) {
        getcontext(&coroutines[id]);
        coroutines[id].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        makecontext(&coroutines[id], (void (*)(void))coroutine, 1, id);
    }
    run_coroutines(NULL);
    pthread_create(&thread, NULL, run_coroutines, NULL);
    pthread_join(thread, NULL);
}

void switch_stacks(void **save, void *load);
__asm__(".text\n.globl switch_stacks\n.type switch_stacks, @function\nswitch_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
        ".size switch_stacks, . - switch_stacks");

static void *fiber_sp, *main_sp;

KEEP int switches(int x)
{
    x = leaf(x);
    switch_stacks(&fiber_sp, main_sp);
    return leaf(x) + 1;
}

static void fiber(void)
{
    for (int i = 0;; i++)
        printf("%d\n", switches(i));
}

static void own_switch(void)
{
    static _Alignas(16) void *stack[8192];

    stack[8190] = (void *)fiber;
    fiber_sp = &stack[8190 - 6];
    for (int i = 0; i < 4; i++) {
        switch_stacks(&main_sp, fiber_sp);
        handle(i);
        usleep(30000);
    }
}

static void seccomp(void)
{
    struct sock_filter allowed[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    puts("filtered");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, allowed}))
        handle_five_times();
}

KEEP int looks_at_callers(void)
{
    void *frames[8];
    int count = backtrace(frames, 8);

    printf("%d %td %d\n", count, (char *)frames[1] - (char *)looks_at_callers,
           dlsym(RTLD_NEXT, "puts") == dlsym(RTLD_DEFAULT, "puts"));
    return count;
}

static void callers(void)
{
    sink = looks_at_callers();
}

/* Its table reads as calls, pushes and branches, and it has neither a size nor unwind information.
 */
int sums_table(void);
__asm__(".text\n.globl sums_table\nsums_table:\n"
        "push %rbx; jmp 2f\n"
        "1: .byte 0xe8, 1, 0, 0, 0, 0x55, 0x74, 2, 0x90, 0xeb, 0, 0x53, 0xe8, 0, 0, 0\n"
        "2: lea 1b(%rip), %rax; mov (%rax), %edi; add 4(%rax), %edi; add 8(%rax), %edi\n"
        "add 12(%rax), %edi; call leaf; pop %rbx; ret\n"
        ".byte 0xe8, 0xff, 0xff, 0xff, 0xff");

static void table_in_text(void)
{
    printf("%d\n", sums_table());
}

static sigjmp_buf recovery;

KEEP void on_signal(int number)
{
    if (leaf(number) == SIGUSR2)
        siglongjmp(recovery, 1);
}

KEEP int signalled(int number)
{
    if (!sigsetjmp(recovery, 1))
        raise(number);
    return handle(number) + 1;
}

static void signals(void)
{
    char own_stack[1 << 16];

    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
    for (int i = 0; i < 6; i++) {
        int number = i % 3 ? SIGUSR1 : SIGUSR2;
        struct sigaction action = {.sa_handler = on_signal, .sa_flags = i < 3 ? 0 : SA_ONSTACK};

        sigaction(SIGUSR1, &action, NULL);
        sigaction(SIGUSR2, &action, NULL);
        printf("%d\n", signalled(number));
        raise(SIGUSR1);
    }
}

static volatile long ticks;

KEEP void on_timer(int number)
{
    ticks += leaf(number) > 0;
}

KEEP int interrupted(int x)
{
    static int (*volatile indirect)(int) = handle;

    x = indirect(handle(x));
    spin(x & 3);
    return x + 1;
}

/* Signals arrive anywhere, also between a probe and the call that it has predicted. */
static void timer_signals(void)
{
    int sum = 0;

    signal(SIGALRM, on_timer);
    ualarm(200, 200);
    for (int i = 0; i < 50000; i++)
        sum += interrupted(i & 1);
    ualarm(0, 0);
    printf("%d\n", sum);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names */
extern char __etext[];

static void huge_text(void)
{
    char *start = (char *)((unsigned long)leaf & ~4095UL);
    size_t size = (__etext - start + 4095) & ~4095UL;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    memcpy(copy, start, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    if (getenv("WAIT"))
        wait_for_line();
    handle_five_times();
}

KEEP int replacement(int x)
{
    return x + 100;
}

/* Redirects the call in `handle`, as a hooking library would. */
static void rewrites_itself(void)
{
    unsigned char *call = memchr((void *)handle, 0xe8, 32);
    int distance = (int)((unsigned char *)replacement - (call + 5));

    mprotect((void *)((unsigned long)call & ~4095UL), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(call + 1, &distance, sizeof distance);
    wait_for_line();
    handle_five_times();
}

KEEP int calls_generated_code(int (*generated)(void))
{
    return generated() + 1;
}

static void jit(void)
{
    void *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    memcpy(code, (unsigned char[]){0xb8, 42, 0, 0, 0, 0xc3}, 6);
    printf("%d\n", calls_generated_code(code));
}

static void *wait_then_handle(void *unused)
{
    usleep(100000);
    wait_for_line();
    handle_five_times();
    exit(0);
    return unused;
}

static void main_thread_gone(void)
{
    pthread_create(&(pthread_t){0}, NULL, wait_then_handle, NULL);
    pthread_exit(NULL);
}

static void daemonises(void)
{
    if (!fork())
        usleep(100000), handle_five_times();
}

static void stay_on_this_cpu(void)
{
    cpu_set_t one = {0};

    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *interrupted_often(void *unused)
{
    for (int i = 0; i < 500; i++)
        interrupted(i);
    return unused;
}

static void crowd(void)
{
    pthread_t threads[64];

    stay_on_this_cpu();
    for (int i = 0; i < 64; i++)
        pthread_create(&threads[i], NULL, interrupted_often, NULL);
    for (int i = 0; i < 64; i++)
        pthread_join(threads[i], NULL);
}

static void *hog(void *unused)
{
    for (;;)
        spin(1000);
    return unused;
}

KEEP void computes(void)
{
    spin(100000000);
}

static void preempted(void)
{
    long cpu, wall;

    stay_on_this_cpu();
    pthread_create(&(pthread_t){0}, NULL, hog, NULL);
    cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall = clock_ns(CLOCK_MONOTONIC);
    computes();
    printf("cpu %ld\nwall %ld\n", clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu,
           clock_ns(CLOCK_MONOTONIC) - wall);
}

KEEP int realigns(int size)
{
    _Alignas(64) volatile char aligned[64] = {0};
    volatile char variable[size];

    variable[0] = (char)leaf(aligned[0]);
    return leaf(variable[0]) + 1;
}

KEEP int calls_realigning(int size)
{
    return realigns(size) + handle(size);
}

static void realignment(void)
{
    printf("%d\n", calls_realigning(24) + realigns(9));
}

int main(int argc, char **argv)
{
#define HAZARD(name)                                                                               \
    {                                                                                              \
        #name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } hazards[] = {HAZARD(cancel),     HAZARD(ucontexts),       HAZARD(own_switch),
                   HAZARD(seccomp),    HAZARD(callers),         HAZARD(table_in_text),
                   HAZARD(signals),    HAZARD(timer_signals),   HAZARD(huge_text),
                   HAZARD(jit),        HAZARD(rewrites_itself), HAZARD(main_thread_gone),
                   HAZARD(daemonises), HAZARD(crowd),           HAZARD(preempted),
                   HAZARD(realignment)};

    for (size_t i = 0; argc > 1 && i < sizeof hazards / sizeof *hazards; i++) {
        if (!strcmp(argv[1], hazards[i].name)) {
            hazards[i].run();
            return 0;
        }
    }
    return 2;
}
