/*
 * Samples, and time off the CPU. Neither looks at a thread that is in the middle of a probe.
 * `load` is nullptr for a timer's sample. The PMU's come in an NMI, so they change no frame.
 */
#pragma once

#include "hit.h"
#include "loads.h"

#define BLOCK_REPORT_INTERVAL_NS 2'000'000

struct sample_search {
    struct thread *thread;
    u64 sp;
    u32 depth;
    bool passed_slow_frame;
};

static long skip_returned_frame(u32 index, struct sample_search *search)
{
    struct frame *frame = search->depth ? frame_at(search->thread, search->depth - 1) : nullptr;

    if (!frame || frame->slot >= search->sp)
        return 1;
    search->passed_slow_frame |= !!(frame->flags & FRAME_SLOW);
    search->depth--;
    return 0;
}

/* As frame_intact(), for programs that cannot sleep. */
static __always_inline bool root_return_is_intact(const struct thread *thread)
{
    u64 word = 0;

    bpf_probe_read_user(&word, thread->word == sizeof(u32) ? sizeof(u32) : sizeof(u64),
                        (void *)thread->frames[0].slot);
    return word == thread->frames[0].return_address;
}

/* Returns the context that the sample fell in, or 0. */
static __always_inline u32 place_sample(struct thread *thread, u64 sp, bool divides_time)
{
    struct sample_search search = {.thread = thread, .sp = sp, .depth = thread->depth};
    struct frame *frame;

    bpf_loop(MAX_LOOP, skip_returned_frame, &search, 0);
    frame = search.depth ? frame_at(thread, search.depth - 1) : nullptr;
    if (!frame || !root_return_is_intact(thread))
        return 0;
    if (!divides_time)
        return frame->context;
    if (search.passed_slow_frame) {
        thread->rival_samples++;
        thread->rival = frame->context;
    } else {
        thread->own_samples++;
    }
    return frame->context;
}

static __always_inline void submit_sample(struct sample_event *sample,
                                          const struct sampled_load *load)
{
    sample->load = load ? *load : (struct sampled_load){};
    bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}

static __always_inline void sample_with_shadow_stack(struct thread *thread, u64 sp,
                                                     const struct sampled_load *load)
{
    u32 context = place_sample(thread, sp, !load);
    bool in_last_stretch = sp <= thread->site_root_slot && sp >= thread->site_sp;
    struct sample_event *sample;

    if ((!load && !settings.reads) || (!context && !in_last_stretch))
        return;
    sample = begin_sample(thread, EVENT_SAMPLE, context);
    if (sample)
        submit_sample(sample, load);
}

static __always_inline bool has_current_shadow_stack(const struct thread *thread)
{
    return thread->depth && thread->root_generation == settings.root_generation;
}

static __always_inline void sample_with_stack_copy(struct thread *thread, bool in_kernel,
                                                   const struct sampled_load *load)
{
    struct sample_event *sample;

    if (settings.traps_distort_samples || (settings.roots_are_steady && !thread->depth))
        return;
    if (thread->depth && !has_current_shadow_stack(thread)) {
        if (load)
            return;
        discard_frames(thread);
    }
    sample = begin_event_with_stack(thread, EVENT_SAMPLE);
    if (!sample)
        return;
    sample->in_kernel = in_kernel;
    submit_sample(sample, load);
}

static __always_inline void sample_load(struct thread *thread, u64 sp, struct sampled_load *load)
{
    struct frame *top;

    /* The interrupt can be late enough to find the thread in the next probe. */
    if (!thread || thread->in_probe)
        return;
    if (settings.sampled) {
        sample_with_stack_copy(thread, false, load);
        return;
    }
    top = top_frame(thread);
    load->top_context = top ? top->context : 0;
    sample_with_shadow_stack(thread, sp, load);
}

static __always_inline void leave_cpu(struct thread *thread, bool blocks, bool for_tracer)
{
    struct sample_event *event;

    thread->off_since = bpf_ktime_get_ns();
    thread->is_blocked = blocks && !for_tracer;
    thread->is_off_for_tracer = for_tracer;
    if (!thread->is_blocked || !settings.sampled || !has_current_shadow_stack(thread) ||
        thread->off_since - thread->block_reported_at < BLOCK_REPORT_INTERVAL_NS)
        return;
    event = begin_event_with_stack(thread, EVENT_BLOCK);
    if (!event)
        return;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    thread->block_reported_at = thread->off_since;
    thread->block_is_reported = true;
    add_cost(bpf_ktime_get_ns() - thread->off_since);
}

static __always_inline void return_to_cpu(struct thread *thread)
{
    u64 away = bpf_ktime_get_ns() - thread->off_since;
    struct event *event;

    thread->off_since = 0;
    if (thread->is_off_for_tracer)
        add_displaced_time(away);
    if (!thread->depth || thread->in_probe)
        return;
    if (thread->is_off_for_tracer)
        thread->running_since += thread->running_since ? away : 0;
    else if (thread->is_blocked)
        thread->blocked_ns += away, thread->lock.blocked_ns += away;
    else
        thread->preempted_ns += away, thread->lock.preempted_ns += away;
    event = thread->block_is_reported ? begin_event(thread, sizeof *event, EVENT_WAKE, 0) : nullptr;
    thread->block_is_reported = false;
    if (!event)
        return;
    event->duration_ns = away;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}
