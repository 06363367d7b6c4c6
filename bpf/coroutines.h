/*
 * When a coroutine in the extent yields, its frames are parked under its stack
 * pointer. Whichever thread switches back to that place takes them up. Its clock stands meanwhile.
 */
#pragma once

#include "shadow_stack.h"

struct parking {
    struct thread *thread;
    u64 slot;
    s64 clock_shift;
};

/* A deep frame's key has a thread id where this has an address, which is far larger. */
static __always_inline struct process_key parked_frame_key(const struct parking *parking, u32 index)
{
    return (struct process_key){(u64)parking->thread->process << 32 | index,
                                parking->slot | 1UL << 63};
}

static long park_top_frame(u32 index, struct parking *parking)
{
    struct process_key key = parked_frame_key(parking, parking->thread->depth - 1);
    struct frame *frame = top_frame(parking->thread);

    if (!frame)
        return 1;
    store_deep_frame(frame, key.subject, key.process);
    discard_top_frame(parking->thread);
    return 0;
}

static long resume_frame(u32 index, struct parking *parking)
{
    struct process_key key = parked_frame_key(parking, index);
    struct frame *frame = bpf_map_lookup_elem(&deep_frames, &key);

    if (!frame)
        return 1;
    parking->thread->incoming = *frame;
    parking->thread->incoming.began += parking->clock_shift;
    bpf_map_delete_elem(&deep_frames, &key);
    return !store_incoming_frame(parking->thread);
}

static __always_inline void park(struct thread *thread, u64 slot)
{
    struct parked_extent extent = {thread->clock, thread->depth, thread->shown_depth,
                                   thread->epoch};
    struct process_key key = {slot, thread->process};
    struct parking parking = {.thread = thread, .slot = slot};

    if (bpf_map_update_elem(&parked_extents, &key, &extent, BPF_ANY)) {
        COUNT(counters.lost_frames);
        discard_frames(thread);
        return;
    }
    COUNT(counters.parked_extents);
    bpf_loop(thread->depth, park_top_frame, &parking, 0);
    thread->shown_depth = thread->site_root_slot = 0;
}

static __always_inline bool resume(struct thread *thread, u64 slot)
{
    struct process_key key = {slot, thread->process};
    struct parked_extent *extent = bpf_map_lookup_elem(&parked_extents, &key);
    struct parking parking = {.thread = thread, .slot = slot};

    if (!extent)
        return false;
    parking.clock_shift = thread->clock - extent->clock;
    thread->shown_depth = extent->shown_depth;
    thread->epoch = extent->epoch;
    bpf_loop(extent->depth, resume_frame, &parking, 0);
    bpf_map_delete_elem(&parked_extents, &key);
    __sync_fetch_and_add(&counters.parked_extents, -1);
    return true;
}

/* Some switches save the stack pointer as it is, and some as it will be after their return. */
VERIFIED_ONCE int switch_coroutine(struct thread *thread, u64 old_sp, u64 new_sp)
{
    struct frame *frame;

    if (!thread)
        return 0;
    if (thread->depth)
        park(thread, old_sp);
    if (!resume(thread, new_sp))
        resume(thread, new_sp - thread->word);
    frame = top_frame(thread);
    if (frame)
        frame->flags |= FRAME_SLOW;
    return 0;
}
