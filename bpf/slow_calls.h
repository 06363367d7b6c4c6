/*
 * Nobody knows that a call is slow until it ends, so every root call keeps an account of its time.
 * A short journal in the thread takes each entry. When that is full it is added up in a ledger, and
 * a full ledger goes to user space. The rest is sent only if the call is among the slowest so far.
 */
#pragma once

#include "state.h"

#define LEDGER_INDEX_SIZE 1024

struct call_storage {
    struct shares_part ledger;
    u8 index[LEDGER_INDEX_SIZE]; /* a hint, by context, at its share; never cleared */
    struct values_part values;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct call_storage);
} call_storages SEC(".maps");

struct slow_calls slow_calls;

static __always_inline struct call_storage *own_call_storage(u64 flags)
{
    return bpf_task_storage_get(&call_storages, bpf_get_current_task_btf(), nullptr, flags);
}

/* For what may turn out not to be needed. */
static __always_inline bool ring_has_room_to_spare()
{
    return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <
           bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) / 4;
}

static __always_inline void fill_part(struct call_part *head, const struct thread *thread, u32 part)
{
    head->kind = EVENT_CALL_PART;
    head->part = part;
    head->process = thread->process;
    head->pid = thread->pid;
    head->tid = thread->tid;
    head->call = thread->call.number;
    head->count = 0;
}

static __always_inline u64 root_callee(const struct thread *thread, u32 function)
{
    return function | (slow_calls.splits_threads ? (u64)thread->tid << CALLEE_THREAD_SHIFT : 0);
}

static __always_inline void post_share(struct call_storage *storage, const struct share *share)
{
    struct shares_part *ledger = &storage->ledger;
    u8 *hint = &storage->index[share->context % LEDGER_INDEX_SIZE];
    u64 at = *hint;

    barrier_var(at);
    if (at < LEDGER_SHARES && ledger->shares[at].context == share->context &&
        *hint < ledger->head.count) {
        ledger->shares[at].calls += share->calls;
        ledger->shares[at].self_ns += share->self_ns;
        return;
    }
    *hint = at = ledger->head.count++;
    barrier_var(at);
    if (at < LEDGER_SHARES)
        ledger->shares[at] = *share;
}

/* User space can tell if any is lost, because the times then do not add up. */
VERIFIED_ONCE int post_journal(struct thread *thread)
{
    struct call_storage *storage = own_call_storage(BPF_LOCAL_STORAGE_GET_F_CREATE);
    struct shares_part *ledger;

    if (!thread)
        return 0;
    thread->call.summary.share_count = 0;
    if (!storage)
        return 0;
    ledger = &storage->ledger;
    if (ledger->head.call != thread->call.number)
        fill_part(&ledger->head, thread, PART_SHARES);
    if (ledger->head.count > LEDGER_SHARES - JOURNAL_SHARES) {
        if (ring_has_room_to_spare())
            bpf_ringbuf_output(&events, ledger, sizeof *ledger, BPF_RB_NO_WAKEUP);
        ledger->head.count = 0;
    }
    for (u32 i = 0; i < JOURNAL_SHARES; i++)
        post_share(storage, &thread->call.summary.shares[i]);
    return 0;
}

static __always_inline void add_share(struct thread *thread, u32 context, u32 calls, s64 ns)
{
    struct call_summary *call = &thread->call.summary;
    u64 at = call->share_count - 1UL;

    if (thread->is_sampled)
        return;
    barrier_var(at);
    if (at < JOURNAL_SHARES && call->shares[at].context == context) {
        call->shares[at].calls += calls;
        call->shares[at].self_ns += ns;
        return;
    }
    if (call->share_count >= JOURNAL_SHARES)
        post_journal(thread);
    at = call->share_count++;
    barrier_var(at);
    if (at < JOURNAL_SHARES)
        call->shares[at] = (struct share){context, calls, ns};
}

/* Disputed time is divided as the samples in it say. */
static __always_inline void account_time(struct thread *thread, u32 context, s64 ns, bool disputed)
{
    s64 running = ns - (s64)(thread->blocked_ns + thread->preempted_ns), moved = 0;

    thread->call.summary.blocked_ns += thread->blocked_ns;
    thread->call.summary.preempted_ns += thread->preempted_ns;
    if (disputed && running > 0) {
        thread->call.summary.disputed_ns += running;
        if (thread->rival_samples) {
            moved = (u64)running / (thread->own_samples + thread->rival_samples) *
                    thread->rival_samples;
            add_share(thread, thread->rival, 0, moved);
        }
    }
    add_share(thread, context, 0, ns - moved);
}

/* For thread->incoming. */
static __always_inline void open_account(struct thread *thread)
{
    struct open_call *call = &thread->call;

    call->number++;
    call->slot = thread->incoming.slot;
    call->summary.began_at = thread->event_time;
    call->summary.blocked_ns = call->summary.preempted_ns = call->summary.disputed_ns = 0;
    call->summary.share_count = call->summary.wait_count = 0;
}

/* Whether sites that come and go have cost the root call too much for its time to be trusted. */
static __always_inline bool is_disturbed(const struct thread *thread, s64 duration)
{
    return thread->disturbed_ns && (s64)thread->disturbed_ns * 10 > duration;
}

/* An exchange loses no entry and makes none twice, whatever other threads do meanwhile. */
static __always_inline void rank_duration(u64 ns)
{
    for (u32 i = 0; i < MAX_SLOW_CALLS && i < slow_calls.limit; i++) {
        if (slow_calls.longest[i] < ns)
            ns = __sync_lock_test_and_set(&slow_calls.longest[i], ns);
    }
    slow_calls.floor_ns = slow_calls.longest[(slow_calls.limit - 1) % MAX_SLOW_CALLS];
}

/* It calls nothing, because it ends the deepest chain of calls that the kernel allows. */
VERIFIED_ONCE int report_slow_call(struct thread *thread, const struct frame *root)
{
    struct call_storage *storage = own_call_storage(0);
    struct end_part *end;

    if (!thread || !root)
        return 0;
    if (storage && storage->ledger.head.call == thread->call.number)
        bpf_ringbuf_output(&events, &storage->ledger, sizeof storage->ledger, BPF_RB_NO_WAKEUP);
    if (storage && storage->values.head.call == thread->call.number)
        bpf_ringbuf_output(&events, &storage->values, sizeof storage->values, BPF_RB_NO_WAKEUP);
    end = bpf_ringbuf_reserve(&events, sizeof *end, 0);
    if (!end)
        return COUNT(counters.lost_events);
    fill_part(&end->head, thread, PART_END);
    /* The account may be that of another coroutine's call. */
    if (thread->call.slot != root->slot)
        end->head.call = 0;
    end->context = root->edge;
    end->duration_ns = thread->clock - root->began;
    end->is_disturbed = is_disturbed(thread, end->duration_ns);
    bpf_probe_read_kernel(&end->summary, sizeof end->summary, &thread->call.summary);
    bpf_ringbuf_submit(end, BPF_RB_NO_WAKEUP);
    rank_duration(thread->clock - root->began);
    return 0;
}

static __always_inline void close_account(struct thread *thread, const struct frame *root, s64 ns)
{
    /* What is left after the probes' cost has been taken off may be only their noise. */
    if (ns <= (s64)slow_calls.threshold_ns || ns < (s64)thread->disturbed_ns)
        return;
    if (slow_calls.threshold_ns)
        COUNT(slow_calls.over_threshold);
    if (ns > (s64)slow_calls.floor_ns && slow_calls.limit)
        report_slow_call(thread, root);
}
