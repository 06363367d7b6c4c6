/*
 * Asking user space for more of the plan. In a launched command the thread waits for the answer,
 * which makes counts exact from the first call. No signal is involved, so the program sees
 * nothing but the time.
 */
#pragma once

#include "state.h"

#define HOLD_LIMIT_NS 5000000000UL
#define CLOCK_READS_PER_POLL 48               /* so that MAX_LOOP polls outlast the limit */
#define WANTS_TO_RESCHEDULE (1 << 3 | 1 << 4) /* TIF_NEED_RESCHED before and since 6.18 */
#define RWSEM_FLAG_WAITERS 2

struct wait {
    const struct request *request; /* nullptr: wait for room in the event ring */
    u64 deadline;
    bool over;
};

/* A real-time kernel has another kind of lock. */
static __always_inline bool memory_map_has_waiters(struct mm_struct *mm)
{
    return bpf_core_field_exists(mm->mmap_lock.count) &&
           mm->mmap_lock.count.counter & RWSEM_FLAG_WAITERS;
}

static long poll_once(u32 index, struct wait *wait)
{
    struct task_struct *task = bpf_get_current_task_btf();
    char byte;

    if (wait->request) {
        u32 *state = bpf_map_lookup_elem(&asked, wait->request);

        wait->over = !state || *state == REQUEST_ANSWERED;
    } else {
        wait->over = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <
                     bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) / 2;
    }
    if (wait->over || !settings.hold || bpf_ktime_get_ns() > wait->deadline)
        return 1;
#pragma nounroll
    for (int i = 0; i < CLOCK_READS_PER_POLL; i++)
        bpf_ktime_get_ns();
    /*
     * BPF cannot sleep on demand, but this helper yields the CPU in every preemption model. It
     * takes a lock that attaching a probe needs too, so a thread that lost its CPU in there would
     * stall that. If anyone waits for the lock, this thread therefore joins them and frees its CPU.
     */
    if (task->thread_info.flags & WANTS_TO_RESCHEDULE || memory_map_has_waiters(task->mm))
        bpf_copy_from_user_task(&byte, sizeof byte, (void *)task->mm->start_stack, task, 0);
    return 0;
}

static __always_inline bool hold_until(const struct request *request)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 began = bpf_ktime_get_ns(), sleeps = task->nvcsw;
    struct thread *thread;
    struct wait wait = {.request = request, .deadline = began + HOLD_LIMIT_NS};

    if (!settings.hold)
        return false;
    bpf_loop(MAX_LOOP, poll_once, &wait, 0);
    __sync_fetch_and_add(&counters.held_ns, bpf_ktime_get_ns() - began);
    /* Sleeping here is not waiting for a mutex. */
    thread = thread_of(task);
    if (thread)
        thread->lock.context_switches += task->nvcsw - sleeps;
    /* User space is stuck or dead. Never make the target wait for it again. */
    if (!wait.over)
        settings.hold = false;
    return wait.over;
}

static __always_inline bool send_request(struct request *request)
{
    counters.has_new_request = true;
    return !bpf_ringbuf_output(&requests, request, sizeof *request, BPF_RB_FORCE_WAKEUP);
}

/* Returns whether the request has been answered. Each is sent only once. */
VERIFIED_ONCE int ask(const struct request *original)
{
    struct request copy, *request = &copy; /* 6.1 takes map keys only from the stack */
    u32 *known, state = REQUEST_ASKED;

    if (!original)
        return false;
    copy = *original;
    known = bpf_map_lookup_elem(&asked, request);
    if (known && *known == REQUEST_ANSWERED)
        return true;
    if (!known && !bpf_map_update_elem(&asked, request, &state, BPF_NOEXIST) &&
        !send_request(request)) {
        bpf_map_delete_elem(&asked, request);
        return false;
    }
    return hold_until(request);
}

/* Returns whether it did. */
static __always_inline bool wait_for_event_room()
{
    return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > settings.ring_high_water &&
           hold_until(nullptr);
}
