/* Reports of lock operations. User space has the model. */
#pragma once

#include "lookahead.h"
#include "requests.h"

static __always_inline bool is_in_window(const struct thread *thread)
{
    return thread->depth && thread->window && thread->window == settings.window;
}

static __always_inline void send_lock_record(struct lock_record *record)
{
    record->kind = EVENT_LOCK;
    if (bpf_ringbuf_output(&events, record, sizeof *record, BPF_RB_NO_WAKEUP))
        COUNT(counters.lost_locks);
}

static __always_inline void stamp_lock_record(const struct thread *thread,
                                              struct lock_record *record, u64 now, s64 clock_ns)
{
    record->process = thread->process;
    record->tid = thread->tid;
    record->time_ns = now;
    record->times =
        (struct thread_times){clock_ns, thread->lock.blocked_ns, thread->lock.preempted_ns};
}

/* For thread->lock.call, once it is stamped and has its address. */
static __always_inline void begin_lock_call(struct thread *thread, u32 operation, bool must_be_sent)
{
    struct lock_record *call = &thread->lock.call;

    call->stage = STAGE_CALL;
    call->operation = operation;
    call->duration_ns = 0;
    if (bpf_probe_read_user(call->words, sizeof call->words, (void *)call->address))
        bpf_copy_from_user(call->words, sizeof call->words, (void *)call->address);
    thread->lock.context_switches = bpf_get_current_task_btf()->nvcsw;
    thread->lock.has_result = false;
    /* The first word is glibc's state and the second is musl's. */
    if (must_be_sent || lock_verb(operation) >= LOCK_CONDITION_WAIT ||
        (lock_verb(operation) != LOCK_TRY && (call->words[0] || call->words[1]))) {
        send_lock_record(call);
        call->flags |= RECORD_HAS_CALL;
    }
}

static __always_inline void end_lock_call(struct thread *thread, u64 now, s64 clock_ns, s32 result)
{
    struct lock_record *call = &thread->lock.call;

    call->stage = STAGE_RETURN;
    call->duration_ns = clock_ns - call->times.clock_ns;
    call->result = result;
    if (bpf_get_current_task_btf()->nvcsw != thread->lock.context_switches)
        call->flags |= RECORD_SLEPT;
    stamp_lock_record(thread, call, now, clock_ns);
    send_lock_record(call);
}

/* For a thread that is about to enter a function whose return address is at `slot`. */
static __always_inline bool read_argument(struct thread *thread, u32 index, u64 slot, u64 *value)
{
    u32 reg = index ? R_SI : R_DI;
    bool known = register_known(&thread->machine.now, reg);

    *value = thread->machine.now.value[reg];
    if (thread->word < sizeof(u64)) {
        known = load_ahead(thread, slot + sizeof(u32) * (index + 1), sizeof(u32));
        *value = thread->loaded;
    }
    return known;
}

/* In a call trace, for thread->incoming. Returns false if the operation is not recorded. */
VERIFIED_ONCE int lock_call_begin(struct thread *thread, u32 operation, u32 caller)
{
    struct lock_record *call;
    u64 address = 0;

    if (!thread || (settings.sampled && !settings.locks_are_steady &&
                    !(settings.locks_are_in_window && is_in_window(thread))))
        return false;
    if (!read_argument(thread, operation == LOCK_CONDITION_WAIT, thread->incoming.slot, &address)) {
        COUNT(counters.lost_locks);
        return false;
    }
    wait_for_event_room();
    call = &thread->lock.call;
    call->address = address;
    call->flags = RECORD_IS_COUNTED;
    call->epoch = settings.lock_epoch;
    call->span = thread->depth ? thread->frames[0].began : thread->clock;
    call->stack_key =
        (u64)caller << 32 | (thread->incoming.flags & FRAME_TAIL ? 0 : thread->incoming.point);
    stamp_lock_record(thread, call, thread->event_time, thread->clock);
    begin_lock_call(thread, operation, false);
    return true;
}

VERIFIED_ONCE int lock_call_end(struct thread *thread)
{
    if (!thread || lock_verb(thread->lock.call.operation) == LOCK_RELEASE)
        return 0;
    if (!thread->lock.has_result)
        return COUNT(counters.lost_locks);
    end_lock_call(thread, thread->event_time, thread->clock, (s32)thread->lock.result);
    return 0;
}
