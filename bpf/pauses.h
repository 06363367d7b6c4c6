/*
 * What a root call was blocked on. While the root's sites are out, only a stack can tell that a
 * thread is in one, and it has to be copied before anyone knows that the sleep will be long. So
 * each place at which a thread sleeps sends its stack now and then, and a long sleep its place.
 */
#pragma once

#include "callers.h"

#define FUTEX_64_BIT 202
#define FUTEX_32_BIT (SYSTEM_CALL_32_BIT | 240)
#define FUTEX_TIME64_32_BIT (SYSTEM_CALL_32_BIT | 422)
#define SLEEPER_INTERVAL_BITS 24 /* 17 ms */
#define SHORTEST_PAUSE_NS 200'000

static __always_inline struct wait_reason wait_reason_of(const struct pt_regs *regs)
{
    u32 number = regs->orig_ax | ((u16)regs->cs == CODE_SEGMENT_32_BIT ? SYSTEM_CALL_32_BIT : 0);
    u64 first = regs->di, first_32_bit = (u32)regs->bx;

    if (regs->orig_ax >= SYSTEM_CALL_32_BIT)
        return (struct wait_reason){0, NO_SYSTEM_CALL};
    if (number == FUTEX_32_BIT || number == FUTEX_TIME64_32_BIT)
        return (struct wait_reason){first_32_bit, number};
    return (struct wait_reason){number == FUTEX_64_BIT ? first : 0, number};
}

static __always_inline u64 sleeping_place(const struct pt_regs *regs)
{
    return mixed_in(mixed_in(0, regs->sp), regs->ip) | 1;
}

static __always_inline bool root_is_unplugged()
{
    return settings.sampled && !settings.roots_are_steady && settings.epoch && slow_calls.limit;
}

static __always_inline bool is_in_root_call(const struct thread *thread)
{
    return thread->depth && thread->root_generation == settings.root_generation;
}

static __always_inline void begin_pause(struct thread *thread, struct task_struct *task,
                                        bool blocks)
{
    struct open_call *call = &thread->call;
    struct sample_event *event;
    u8 interval, *sent_in;
    u64 place;

    if (thread->in_probe || !(is_in_root_call(thread) ? blocks : root_is_unplugged()))
        return;
    call->paused_at = bpf_ktime_get_ns();
    call->pause_blocks = blocks;
    if (!blocks || thread->depth)
        return;
    place = sleeping_place((struct pt_regs *)bpf_task_pt_regs(task));
    sent_in = &call->sleeper_sent_in[(place >> 8) % sizeof call->sleeper_sent_in];
    interval = call->paused_at >> SLEEPER_INTERVAL_BITS;
    if (*sent_in == interval)
        return;
    *sent_in = interval;
    event = begin_call_stack(thread, STACK_OF_SLEEPER, place);
    if (event)
        bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    add_cost(bpf_ktime_get_ns() - call->paused_at);
}

/* With more reasons than places, the last place goes to the longer wait. */
static __always_inline void add_wait(struct call_summary *call, struct wait_reason reason, u64 ns)
{
    for (u32 i = 0; i < MAX_CALL_WAITS; i++) {
        struct call_wait *wait = &call->waits[i];

        if (i < call->wait_count && wait->futex == reason.futex &&
            wait->system_call == reason.system_call) {
            wait->count++;
            wait->ns += ns;
            return;
        }
        if (i >= call->wait_count || (i == MAX_CALL_WAITS - 1 && wait->ns < ns)) {
            *wait = (struct call_wait){reason.futex, ns, reason.system_call, 1};
            call->wait_count = i + 1;
            return;
        }
    }
}

static __always_inline void end_pause(struct thread *thread, struct task_struct *task)
{
    struct open_call *call = &thread->call;
    u64 began = call->paused_at, ns;
    const struct pt_regs *regs;
    struct pause_part *pause;

    if (!began)
        return;
    call->paused_at = 0;
    ns = bpf_ktime_get_ns() - began;
    regs = (struct pt_regs *)bpf_task_pt_regs(task);
    if (is_in_root_call(thread)) {
        add_wait(&call->summary, wait_reason_of(regs), ns);
        return;
    }
    pause = ns >= SHORTEST_PAUSE_NS && ring_has_room_to_spare()
                ? bpf_ringbuf_reserve(&events, sizeof *pause, 0)
                : nullptr;
    if (!pause)
        return;
    fill_part(&pause->head, thread, PART_PAUSE);
    pause->began_at = began;
    pause->ns = ns;
    pause->place = call->pause_blocks ? sleeping_place(regs) : 0;
    pause->reason = wait_reason_of(regs);
    bpf_ringbuf_submit(pause, BPF_RB_NO_WAKEUP);
}
