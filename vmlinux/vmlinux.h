/* The few kernel types that fnbpf reads. CO-RE finds each field's real offset at load time. */
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct desc_struct {
    __u16 limit0;
};

struct thread_struct {
    struct desc_struct tls_array[3];
    unsigned long fsbase;
};

struct rw_semaphore {
    struct {
        long counter;
    } count;
};

struct mm_struct {
    struct rw_semaphore mmap_lock;
    unsigned long start_code, end_code, start_stack;
};

struct inode;

struct file {
    struct inode *f_inode;
};

struct vm_area_struct {
    unsigned long vm_start, vm_flags, vm_pgoff;
    struct file *vm_file;
};

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

struct signal_struct {
    int nr_threads;
    unsigned int flags;
};

struct thread_info {
    unsigned long flags;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
    unsigned int on_cpu;
    int pid;
    int tgid;
    unsigned long nvcsw;
    struct mm_struct *mm;
    struct signal_struct *signal;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct thread_struct thread;
};

struct bpf_iter__task {
    struct task_struct *task;
};

#pragma clang attribute pop

/* These two are user ABI, so their layout is fixed. */
struct pt_regs {
    __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    __u64 orig_ax, ip, cs, flags, sp, ss;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
    __u64 sample_period;
    __u64 addr;
};
