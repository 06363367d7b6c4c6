/* Timer samples. They are taken in user mode only, so no probe is ever half done. */
#pragma once

#include "hit.h"

struct sample_search {
    struct thread *thread;
    u64 sp;
    u32 depth;
    bool passed_slow_frame;
};

static long skip_returned_frame(u32 index, struct sample_search *search)
{
    struct frame *frame = search->depth ? frame_at(search->thread, search->depth - 1) : NULL;

    if (!frame || frame->slot >= search->sp)
        return 1;
    search->passed_slow_frame |= !!(frame->flags & FRAME_SLOW);
    search->depth--;
    return 0;
}

/* Returns the context that the sample fell in, or 0. */
static __always_inline u32 place_sample(struct thread *thread, u64 sp)
{
    struct sample_search search = {.thread = thread, .sp = sp, .depth = thread->depth};
    struct frame *frame;
    u64 word = 0;

    bpf_loop(MAX_LOOP, skip_returned_frame, &search, 0);
    frame = search.depth ? frame_at(thread, search.depth - 1) : NULL;
    bpf_probe_read_user(&word, sizeof word, (void *)thread->frames[0].slot);
    if (!frame || word != thread->frames[0].return_address)
        return 0;
    if (search.passed_slow_frame) {
        thread->rival_samples++;
        thread->rival = frame->context;
    } else {
        thread->own_samples++;
    }
    return frame->context;
}

static __always_inline void handle_sample(struct thread *thread, const struct pt_regs *regs)
{
    u32 context = place_sample(thread, regs->sp);
    bool in_last_stretch = regs->sp <= thread->site_root_slot && regs->sp >= thread->site_sp;
    struct sample_event *sample;

    if (!settings.reads || (!context && !in_last_stretch))
        return;
    sample = (void *)begin_event(thread, sizeof *sample, EVENT_SAMPLE, context);
    if (!sample)
        return;
    sample->event.time_ns = bpf_ktime_get_ns();
    sample->root_slot = thread->site_root_slot;
    sample->site_context = thread->site_context;
    sample->ip = regs->ip;
    copy_registers(sample->registers, regs);
    bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}
