/*
 * Each thread's frames, and the time that they are given.
 *
 * Returns are rarely probed. A site finds its own frame by the place and value of its return
 * address, and every frame above that one is over. The time since the last site then belongs to
 * one of those frames: the innermost that the planner says can be slow. If two can, the time is
 * disputed, and timer samples settle it in user space.
 */
#pragma once

#include "contexts.h"
#include "events.h"
#include "locks.h"
#include "slow_calls.h"
#include "state.h"

enum ending {
    ENDED_ON_TIME,
    ENDED_EARLIER,
    ENDED_UNWOUND
};

static __always_inline struct process_key deep_frame_key(const struct thread *thread, u32 index)
{
    return (struct process_key){index, thread->tid};
}

static __always_inline struct frame *frame_at(struct thread *thread, u32 index)
{
    struct process_key key;
    u64 inline_index = index;

    barrier_var(inline_index);
    if (inline_index < INLINE_FRAMES)
        return &thread->frames[inline_index];
    key = deep_frame_key(thread, index);
    return bpf_map_lookup_elem(&deep_frames, &key);
}

static __always_inline struct frame *top_frame(struct thread *thread)
{
    return thread->depth ? frame_at(thread, thread->depth - 1) : nullptr;
}

/* Makes its own copy, because 6.1 takes map values only from the stack. */
VERIFIED_ONCE int store_deep_frame(const struct frame *frame, u64 subject, u64 owner)
{
    struct process_key key = {subject, owner};
    struct frame copy;

    if (!frame)
        return false;
    copy = *frame;
    if (!bpf_map_update_elem(&deep_frames, &key, &copy, BPF_ANY))
        return true;
    COUNT(counters.lost_frames);
    return false;
}

static __always_inline bool store_incoming_frame(struct thread *thread)
{
    u64 index = thread->depth;
    struct process_key key = deep_frame_key(thread, index);

    if (index < INLINE_FRAMES)
        thread->frames[index] = thread->incoming;
    else if (!store_deep_frame(&thread->incoming, key.subject, key.process))
        return false;
    thread->depth++;
    return true;
}

static __always_inline void discard_top_frame(struct thread *thread)
{
    struct process_key key = deep_frame_key(thread, --thread->depth);

    if (thread->depth >= INLINE_FRAMES)
        bpf_map_delete_elem(&deep_frames, &key);
    if (thread->depth < thread->signal_depth)
        thread->signal_depth = 0;
}

/* Pushes thread->incoming. */
static __always_inline bool push_frame(struct thread *thread)
{
    thread->incoming.began = thread->clock;
    if (!store_incoming_frame(thread))
        return false;
    if (!(thread->incoming.flags & FRAME_SILENT)) {
        emit_frame_event(thread, &thread->incoming, EVENT_CALL);
        add_share(thread, thread->incoming.edge, 1, 0);
        thread->shown_depth++;
    }
    return true;
}

static __always_inline void end_root_call(struct thread *thread, const struct frame *frame,
                                          u32 ending)
{
    s64 duration = thread->clock - frame->began;

    if (thread->inherited)
        return;
    if (ending == ENDED_EARLIER)
        COUNT(counters.untimed_roots);
    else if (!is_disturbed(thread, duration))
        record_latency(frame->edge, duration);
    if (ending != ENDED_EARLIER)
        close_account(thread, frame, duration);
    if (thread->epoch == settings.epoch || settings.sampled)
        COUNT(counters.roots_ended);
    if (thread->window && thread->window == settings.window)
        COUNT(counters.window_roots_ended);
}

VERIFIED_ONCE int pop_frame(struct thread *thread, u32 ending)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;

    if (!frame)
        return false;
    if (frame->flags & FRAME_LOCK)
        lock_call_end(thread);
    if (!(frame->flags & FRAME_SILENT)) {
        struct context *edge = context_at(frame->edge);

        thread->shown_depth--;
        emit_frame_event(thread, frame, ending == ENDED_UNWOUND ? EVENT_UNWIND : EVENT_RETURN);
        if (edge && ending == ENDED_UNWOUND)
            COUNT(edge->unwound);
    }
    if (thread->depth == 1)
        end_root_call(thread, frame, ending);
    discard_top_frame(thread);
    return true;
}

struct popping {
    struct thread *thread;
    u64 lowest_slot, highest_slot;
    u32 keep, ending;
};

static long pop_one(u32 index, struct popping *popping)
{
    struct frame *frame = top_frame(popping->thread);

    return !frame || popping->thread->depth <= popping->keep ||
           frame->slot < popping->lowest_slot || frame->slot > popping->highest_slot ||
           !pop_frame(popping->thread, popping->ending);
}

/* Pops frames while their slots are in the range, but leaves `keep` at least. */
VERIFIED_ONCE int pop_frames(struct thread *thread, u32 keep, u64 lowest_slot, u64 highest_slot,
                             u32 ending)
{
    struct popping popping = {nullptr, lowest_slot, highest_slot, keep, ending};

    if (!thread)
        return 0;
    popping.thread = thread;
    bpf_loop(MAX_LOOP, pop_one, &popping, 0);
    return 0;
}

static long discard_one(u32 index, struct thread **thread)
{
    discard_top_frame(*thread);
    return 0;
}

/* Forgets the open calls. They get no return and no latency. */
VERIFIED_ONCE int discard_frames(struct thread *thread)
{
    if (!thread)
        return 0;
    bpf_loop(thread->depth, discard_one, &thread, 0);
    thread->shown_depth = thread->site_root_slot = 0;
    return 0;
}

static __always_inline void pop_to_depth(struct thread *thread, u32 keep, u32 ending)
{
    if (thread->depth > keep)
        pop_frame(thread, ending);
    if (thread->depth > keep)
        pop_frames(thread, keep, 0, ~0UL, ending);
}

struct slow_search {
    struct thread *thread;
    u32 at, lowest;
    u32 slow_depth, slow_context;
    bool disputed;
};

static __always_inline long find_slow_frame(u32 index, struct slow_search *search)
{
    struct frame *frame = frame_at(search->thread, search->at - 1);

    if (!frame || !search->at || search->at < search->lowest)
        return 1;
    if (frame->flags & FRAME_SLOW) {
        if (!search->slow_depth) {
            search->slow_depth = search->at;
            search->slow_context = frame->context;
        }
        search->disputed = frame->context != search->slow_context;
    }
    search->at--;
    return search->disputed || search->at < search->lowest;
}

/*
 * A trap costs more in a real program than in the calibration loop. Where only a few instructions
 * lie between two hits, what is left of the interval is that difference. This tracks its median.
 */
static __always_inline void learn_trap_cost(struct thread *thread, s64 left_over)
{
    s32 cost = settings.cheap_hit_ns;
    s32 correction = thread->trap_correction + (left_over > 0 ? 1 : -1);

    if (correction > -(cost >> 2) && correction < cost * 2)
        thread->trap_correction = correction;
}

/* Gives the time up to `now` to the top frame. */
VERIFIED_ONCE int charge_time(struct thread *thread, u64 now, bool is_disputed)
{
    struct context *context;
    struct frame *frame;
    struct site *closing;
    s64 elapsed;

    if (!thread)
        return 0;
    elapsed = thread->running_since ? now - thread->running_since : 0;
    frame = top_frame(thread);
    context = frame ? context_at(frame->context) : nullptr;
    if (frame && !(frame->flags & FRAME_SLOW) && thread->after_cheap_hit)
        learn_trap_cost(thread, elapsed);
    if (context) {
        __sync_fetch_and_add(&context->self_ns, elapsed);
        __sync_fetch_and_add(&context->probe_ns, thread->probe_ns);
        account_time(thread, frame->context, elapsed, is_disputed);
    }
    if (context && thread->blocked_ns | thread->preempted_ns) {
        __sync_fetch_and_add(&context->blocked_ns, thread->blocked_ns);
        __sync_fetch_and_add(&context->preempted_ns, thread->preempted_ns);
    }
    if (context && is_disputed) {
        __sync_fetch_and_add(&context->disputed_ns,
                             elapsed - thread->blocked_ns - thread->preempted_ns);
        if (thread->own_samples)
            __sync_fetch_and_add(&context->own_samples, thread->own_samples);
        if (thread->rival_samples) {
            __sync_fetch_and_add(&context->rival_samples, thread->rival_samples);
            context->rival = thread->rival;
        }
    }
    closing = thread->closing_site ? entry_at(&sites, thread->closing_site) : nullptr;
    if (closing)
        __sync_fetch_and_add(&closing->ns_after, elapsed);
    thread->closing_site = 0;
    thread->clock += elapsed;
    thread->running_since = thread->event_time = now;
    thread->blocked_ns = thread->preempted_ns = 0;
    thread->probe_ns = thread->own_samples = thread->rival_samples = 0;
    return 0;
}

/* Gives out the time up to `now` and pops all but `keep` frames. */
VERIFIED_ONCE int catch_up(struct thread *thread, u32 keep, u64 now)
{
    struct slow_search search = {};

    if (!thread)
        return 0;
    if (keep < thread->depth) {
        search = (struct slow_search){.thread = thread, .at = thread->depth, .lowest = keep};
        REPEAT(2, MAX_LOOP, find_slow_frame, &search);
        if (search.slow_depth)
            pop_to_depth(thread, search.slow_depth, ENDED_EARLIER);
    }
    charge_time(thread, now, search.disputed);
    pop_to_depth(thread, keep, ENDED_EARLIER);
    return 0;
}
