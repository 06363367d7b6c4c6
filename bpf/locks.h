/* Mutex operations inside the extent. */
#pragma once

#include "state.h"

#define ETIMEDOUT 110
#define EOWNERDEAD 130

static __always_inline struct mutex_record *mutex_record(struct thread *thread, bool create)
{
    static const struct mutex_record empty;
    struct process_key key = {thread->lock.mutex, thread->process | (u64)settings.lock_epoch << 32};
    struct mutex_record *record = bpf_map_lookup_elem(&mutexes, &key);

    if (record || !create)
        return record;
    bpf_map_update_elem(&mutexes, &key, &empty, BPF_NOEXIST);
    record = bpf_map_lookup_elem(&mutexes, &key);
    if (!record)
        COUNT(counters.lost_locks);
    return record;
}

static __always_inline void end_hold(struct thread *thread)
{
    struct mutex_record *record = mutex_record(thread, false);

    if (!record || record->owner != thread->tid)
        return;
    COUNT(record->released);
    if (record->recursion) {
        record->recursion--;
        return;
    }
    __sync_fetch_and_add(&record->hold_ns, thread->clock - record->held_since);
    record->owner = 0;
}

static __always_inline bool is_in_window(const struct thread *thread)
{
    return thread->depth && thread->window && thread->window == settings.window;
}

/* For a thread that is about to enter a function whose return address is at `slot`. */
static __always_inline bool read_argument(struct thread *thread, u32 index, u64 slot, u64 *value)
{
    u32 reg = index ? R_SI : R_DI;

    if (thread->word < sizeof(u64))
        return machine_load(&thread->machine, slot + sizeof(u32) * (index + 1), sizeof(u32), value);
    *value = thread->machine.now.value[reg];
    return register_known(&thread->machine.now, reg);
}

/* For thread->incoming. Returns false if the operation is not recorded. */
VERIFIED_ONCE int lock_call_begin(struct thread *thread, u32 operation)
{
    u64 word = 0, mutex = 0;

    if (!thread || (settings.sampled && !settings.locks_are_steady &&
                    !(settings.locks_are_in_window && is_in_window(thread))))
        return false;
    if (!read_argument(thread, operation == LOCK_CONDITION_WAIT, thread->incoming.slot, &mutex)) {
        COUNT(counters.lost_locks);
        return false;
    }
    thread->lock = (struct lock_call){
        .mutex = mutex,
        .context_switches = bpf_get_current_task_btf()->nvcsw,
        .operation = operation,
    };
    if (operation == LOCK_RELEASE || operation == LOCK_CONDITION_WAIT)
        end_hold(thread);
    else if (recipe_read_memory(thread->lock.mutex, sizeof(u32), &word))
        thread->lock.was_busy = word;
    return true;
}

VERIFIED_ONCE int lock_call_end(struct thread *thread, s64 duration)
{
    struct mutex_record *record;
    struct lock_call *call;
    bool slept, acquired, again;

    if (!thread || thread->lock.operation == LOCK_RELEASE)
        return 0;
    call = &thread->lock;
    if (!call->has_result)
        return COUNT(counters.lost_locks);
    record = mutex_record(thread, true);
    if (!record)
        return 0;
    slept = bpf_get_current_task_btf()->nvcsw != call->context_switches;
    acquired = !call->result || call->result == EOWNERDEAD ||
               (call->operation == LOCK_CONDITION_WAIT && call->result == ETIMEDOUT);
    again = call->was_busy && !slept && record->owner == thread->tid;
    /* Only a wait is timed: what is left of an uncontended call is the probes' noise. */
    if (call->operation == LOCK_ACQUIRE && (call->was_busy || slept) && !again) {
        COUNT(record->contended);
        __sync_fetch_and_add(&record->wait_ns, duration > 0 ? duration : 0);
    }
    if (!acquired)
        return 0;
    COUNT(record->acquired);
    record->recursion = again ? record->recursion + 1 : 0;
    if (!again)
        record->held_since = thread->clock;
    record->owner = thread->tid;
    return 0;
}
