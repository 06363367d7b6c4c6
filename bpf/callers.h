/*
 * Who called the root, and who started a thread. Calls are counted by their return address and its
 * place on the stack. The first few of each send their stack, and then ever fewer of them.
 */
#pragma once

#include "slow_calls.h"
#include "stacks.h"

#define CALLERS_SENT_IN_FULL 64
#define LARGEST_BATCH 32 /* of calls in a row from a busy caller that are counted as one */
#define MAX_CREATORS_SENT 4096

HASH(callers, u64, u64, 1 << 14);

static __always_inline struct sample_event *begin_call_stack(struct thread *thread, u32 purpose,
                                                             u64 subject)
{
    struct sample_event *event =
        ring_has_room_to_spare() ? begin_event_with_stack(thread, EVENT_CALL_STACK) : nullptr;

    if (event) {
        event->site = purpose;
        event->target = subject;
        event->load = (struct sampled_load){};
    }
    return event;
}

static __always_inline u64 mixed_in(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static __always_inline u64 *count_of_caller(u64 key)
{
    u64 zero = 0, *count = bpf_map_lookup_elem(&callers, &key);

    if (count)
        return count;
    bpf_map_update_elem(&callers, &key, &zero, BPF_NOEXIST);
    return bpf_map_lookup_elem(&callers, &key);
}

/* No other thread has this stack, so no count needs to be atomic. */
VERIFIED_ONCE int record_caller(struct thread *thread, u64 key)
{
    u32 random = bpf_get_prandom_u32(), weight, calls = 1;
    struct sample_event *event;
    u64 *count;

    if (!thread)
        return 0;
    count = thread->call.uncounted ? count_of_caller(thread->call.caller) : nullptr;
    if (count)
        *count += thread->call.uncounted;
    calls += key == thread->call.caller ? thread->call.uncounted : 0;
    thread->call.uncounted = thread->call.batch = 0;
    thread->call.caller = key;
    count = count_of_caller(key);
    if (!count)
        return 0;
    weight = (*count)++ / CALLERS_SENT_IN_FULL + 1;
    if (weight >= LARGEST_BATCH)
        thread->call.batch = (random >> 24) % LARGEST_BATCH;
    if (random % weight >= calls)
        return 0;
    event = begin_call_stack(thread, STACK_OF_CALLER, key);
    if (!event)
        return 0;
    bpf_get_current_comm(event->thread_name, sizeof event->thread_name);
    event->window = weight;
    event->root = thread->incoming.function;
    event->root_slot = thread->incoming.slot;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    return 0;
}

/* For thread->incoming, before it is pushed. */
static __always_inline void count_caller(struct thread *thread)
{
    u64 key = mixed_in(mixed_in(0, thread->incoming.slot), thread->incoming.return_address);

    key = mixed_in(key, (u64)thread->epoch << 40 | (u64)thread->process << 20 |
                            thread->incoming.function);
    if (key == thread->call.caller && thread->call.uncounted < thread->call.batch)
        thread->call.uncounted++;
    else
        record_caller(thread, key);
}

static __always_inline void report_creator(struct task_struct *parent, u32 parent_pid, u32 tid)
{
    const u32 *process = bpf_map_lookup_elem(&followed_pids, &parent_pid);
    struct sample_event *event;
    struct thread *thread;
    u64 began;

    if (!process || !*process || !slow_calls.limit ||
        COUNT(slow_calls.threads_created) >= MAX_CREATORS_SENT)
        return;
    began = bpf_ktime_get_ns();
    thread = thread_of(parent) ?: create_thread(parent);
    if (!thread)
        return;
    thread->process = *process;
    event = begin_call_stack(thread, STACK_OF_CREATOR, tid);
    if (event)
        bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    add_cost(bpf_ktime_get_ns() - began);
}
