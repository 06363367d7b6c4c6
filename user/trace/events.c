#include "user/trace/events.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/trace/allocations.h"
#include "user/trace/arguments.h"
#include "user/trace/exact.h"
#include "user/trace/locks.h"
#include "user/trace/naming.h"
#include "user/trace/reads.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/slow_calls.h"

#include <bpf/libbpf.h>
#include <errno.h>

#define EVENTS_PER_TURN 8192

void emit_event(const struct session *session, const struct trace_event *event)
{
    const struct event_sink *sink = &session->observer->events;

    if (sink->write)
        sink->write(sink->context, event);
}

void announce_context(struct session *session, u32 id)
{
    struct context_details *details = context_details(session, id);
    u32 parent = kernel_context(&session->kernel, id)->key.parent;

    if (details->announced)
        return;
    details->announced = true;
    if (parent)
        announce_context(session, parent);
    details = context_details(session, id);
    emit_event(session, &(struct trace_event){.kind = TRACE_CONTEXT,
                                              .context = id,
                                              .parent = parent,
                                              .function = details->function,
                                              .site = call_site(session, details)});
}

static void announce_loss(struct session *session, struct trace_event at, u64 count)
{
    at.kind = TRACE_LOST;
    at.count = count;
    session->announced_losses += count;
    emit_event(session, &at);
}

static void write_event(struct session *session, const struct event *raw)
{
    static const enum trace_event_kind kinds[] = {[EVENT_CALL] = TRACE_CALL,
                                                  [EVENT_RETURN] = TRACE_RETURN,
                                                  [EVENT_UNWIND] = TRACE_UNWIND,
                                                  [EVENT_SAMPLE] = TRACE_READ};
    const struct context_details *details;
    struct trace_event event = {
        .kind = kinds[raw->kind],
        .time_ns = raw->time_ns,
        .pid = raw->pid,
        .tid = raw->tid,
        .depth = raw->kind == EVENT_SAMPLE && raw->depth ? raw->depth - 1 : raw->depth,
        .context = raw->context,
        .duration_ns = MAX(raw->duration_ns, 0),
        .has_mutex = raw->has_mutex,
        .has_result = raw->has_result,
        .mutex = raw->mutex,
        .result = raw->result,
    };

    if (raw->kind == EVENT_SAMPLE &&
        !record_sample(session, (const struct sample_event *)raw, &event))
        return;
    details = context_details(session, event.context);
    if (!session->observer->events.write || details->is_label)
        return;
    event.function = event.function ?: details->function;
    event.site = call_site(session, details);
    if (event.has_mutex)
        event.mutex_name = name_variable(session, session->processes[raw->process], event.mutex);
    announce_context(session, event.context);
    event.values = slow_calls_event_values(session, raw);
    emit_event(session, &event);
    values_destroy(event.values);
}

int handle_event(void *context, void *data, size_t size)
{
    struct session *session = context;
    const struct event *raw = data;
    const struct run_event *run = data;

    allocations_check_losses(session);
    if (raw->kind == EVENT_RUN && run->lost_before)
        announce_loss(session,
                      (struct trace_event){.time_ns = run->time_ns,
                                           .pid = session->processes[run->process]->pid,
                                           .tid = run->tid},
                      run->lost_before);
    else if ((raw->kind <= EVENT_WAKE || raw->kind >= EVENT_SAMPLE) && raw->lost_before)
        announce_loss(
            session,
            (struct trace_event){.time_ns = raw->time_ns, .pid = raw->pid, .tid = raw->tid},
            raw->lost_before);
    if (raw->kind == EVENT_RUN)
        exact_take_runs(session, run, size);
    else if (raw->kind == EVENT_LOCK)
        locks_take_record(session, data);
    else if (raw->kind == EVENT_LOCK_STACK)
        locks_take_stack(session, data);
    else if (raw->kind == EVENT_STACK_PIECE)
        (session->audit ? locks_take_piece : sampled_take_piece)(session, data);
    else if (raw->kind == EVENT_ALLOCATION)
        allocations_take_record(session, data, size);
    else if (raw->kind == EVENT_CALL_PART)
        slow_calls_take_part(session, data, size);
    else if (raw->kind == EVENT_WAKE)
        sampled_take_wake(session, raw);
    else if (size == sizeof(struct sample_event) &&
             ((const struct sample_event *)data)->stack_pieces)
        sampled_take_stack(session, data);
    else if (raw->kind <= EVENT_SAMPLE && !session->audit)
        write_event(session, raw);
    return ++session->events_this_turn < EVENTS_PER_TURN &&
                   !session->kernel.counters->has_new_request
               ? 0
               : -EAGAIN;
}

bool consume_events(struct session *session)
{
    session->events_this_turn = 0;
    session->kernel.counters->has_new_request = false;
    return ring_buffer__consume(session->event_ring) == -EAGAIN;
}

void announce_remaining_losses(struct session *session)
{
    u64 lost = session->kernel.counters->lost_events;

    if (lost > session->announced_losses)
        announce_loss(session, (struct trace_event){.time_ns = now_ns()},
                      lost - session->announced_losses);
}
