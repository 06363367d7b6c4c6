/* The event stream. User space polls it, so no event pays for a wake-up. */
#pragma once

#include "state.h"

static __always_inline struct event *begin_event(struct thread *thread, u32 size, u32 kind,
                                                 u32 context)
{
    struct event *event = bpf_ringbuf_reserve(&events, size, 0);

    if (!event) {
        thread->lost_events++;
        COUNT(counters.lost_events);
        return nullptr;
    }
    *event = (struct event){
        .kind = kind,
        .process = thread->process,
        .pid = thread->pid,
        .tid = thread->tid,
        .context = context,
        .depth = thread->shown_depth,
        .lost_before = thread->lost_events,
        .call = thread->call.number,
        .time_ns = thread->event_time,
    };
    thread->lost_events = 0;
    return event;
}

static __always_inline void emit_frame_event(struct thread *thread, const struct frame *frame,
                                             u32 kind)
{
    struct event *event;

    if (!settings.events)
        return;
    event = begin_event(thread, sizeof *event, kind, frame->edge);
    if (!event)
        return;
    event->duration_ns = thread->clock - frame->began;
    if (frame->flags & FRAME_LOCK) {
        event->has_mutex = true;
        event->mutex = thread->lock.call.address;
        event->has_result = thread->lock.has_result;
        event->result = thread->lock.result;
    }
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}
