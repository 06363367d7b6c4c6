#include "user/trace/locks.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/processes.h"

#include <errno.h>

#define MAX_LOCKS (1 << 20)
#define FUTEX_TID_MASK 0x3fffffff

struct lock_by_place {
    struct lock_place {
        u64 space; /* a process, or a shared file */
        u64 address;
        u64 origin;
    } key;
    struct known_lock *value;
};

static struct locks *locks_of(struct session *session)
{
    if (!session->locks) {
        session->locks = NEW(struct locks);
        session->locks->model = (struct lock_model){.profile = &session->locks->seen,
                                                    .sees_only_extents = !session->audit};
    }
    return session->locks;
}

void locks_reset(struct session *session)
{
    struct locks *locks = TAKE(session->locks);

    if (!locks)
        return;
    lock_model_destroy(&locks->model);
    lock_profile_destroy(&locks->seen);
    lock_stacks_destroy(&locks->stacks);
    each (known, locks->known)
        free(*known);
    arrfree(locks->known);
    hmfree(locks->by_place);
    hmfree(locks->by_origin);
    hmfree(locks->threads);
    free(locks);
}

static bool uses_musl(const struct process *process)
{
    return process->program && process->program->uses_musl;
}

static struct known_lock *add_lock(struct locks *locks, struct process *process, u64 address,
                                   u8 operation)
{
    struct known_lock *known;

    if (arrlen(locks->known) >= MAX_LOCKS) {
        locks->left_out++;
        return nullptr;
    }
    known = NEW(struct known_lock);
    *known = (struct known_lock){
        .state = lock_model_add_lock(
            &locks->model,
            (struct lock){.kind = operation & LOCK_ON_RWLOCK ? LOCK_RWLOCK : LOCK_MUTEX,
                          .pid = process->pid,
                          .address = address}),
        .process = process,
        .address = address,
        .heap_generation = ~0UL,
        .is_static = process_module_at(process, address),
    };
    known->state->is_internal =
        known->is_static && process_module_at(process, address)->module->is_runtime;
    arrput(locks->known, known);
    return known;
}

/* A lock in another block of the heap is another lock. Those from one place share their figures. */
static struct known_lock *follow_reuse(struct session *session, struct known_lock *known,
                                       u8 operation)
{
    struct locks *locks = session->locks;
    struct process *process = known->process;
    struct heap_place block = heap_place_of(session, process, known->address);
    struct lock_place place = {process->index, known->address, 0};

    if (block.origin && known->born_ns && block.born_ns != known->born_ns) {
        lock_model_renew(known->state);
        known->init_span = 0;
    }
    if (block.origin && known->heap_origin && block.origin != known->heap_origin) {
        hmput(locks->by_origin,
              ((struct lock_place){process->index, known->address, known->heap_origin}), known);
        known = hmget(locks->by_origin, ((struct lock_place){process->index, known->address, block.origin})) ?:
                add_lock(locks, process, known->address, operation) ?: known;
        hmput(locks->by_place, place, known);
    }
    known->heap_origin = block.origin ?: known->heap_origin;
    known->born_ns = block.origin ? block.born_ns : known->born_ns;
    known->heap_generation = process->heap_generation;
    known->is_in_known_block = block.origin;
    return known;
}

/* `address` is that of the lock, which the record's may lie inside. nullptr past the limit. */
static struct known_lock *lock_at(struct session *session, const struct lock_record *record,
                                  u64 address, u8 operation)
{
    struct locks *locks = session->locks;
    struct process *process = session->processes[record->process];
    struct lock_place place = {process->index, address, 0};
    struct known_lock *known = hmget(locks->by_place, place);

    if (!known) {
        struct lock_place shared = {record->shared_file,
                                    record->shared_offset - (record->address - address), 0};
        bool is_shared =
            session->audit && record->stage != STAGE_FOUND_ASLEEP && record->shared_file;

        known = (is_shared ? hmget(locks->by_place, shared) : nullptr)
                    ?: add_lock(locks, process, address, operation);
        if (!known)
            return nullptr;
        known->state->shown->is_shared = is_shared;
        hmput(locks->by_place, place, known);
        if (is_shared)
            hmput(locks->by_place, shared, known);
    }
    if (known->is_static || known->state->shown->is_shared)
        known->state->lifetime_is_known = true;
    else if (known->heap_generation != process->heap_generation)
        known = follow_reuse(session, known, operation);
    return known;
}

/* What the lock's own memory says. The layouts are part of each library's ABI. */
static void read_kind(struct known_lock *known, const struct process *process,
                      const struct lock_record *record)
{
    bool is_musl = uses_musl(process);
    u32 kind = record->words[is_musl                                                     ? 0
                             : process->program->modules[0]->binary->word == sizeof(u64) ? 4
                                                                                         : 3];

    known->state->is_robust = kind & (is_musl ? 4 : 16);
    /* Recursive and error-checking; in glibc, also those that inherit priority. */
    known->state->checks_owner =
        known->state->is_robust || (kind & 3) == 1 || (kind & 3) == 2 || (!is_musl && kind & 32);
}

static struct thread_by_id *thread_of(struct session *session, const struct lock_record *record)
{
    struct locks *locks = session->locks;
    struct process *process = session->processes[record->process];
    struct thread_by_id *thread = hmgetp_null(locks->threads, (u64)record->tid);

    if (thread && thread->process == process)
        return thread;
    if (thread)
        lock_model_end_thread(&locks->model, thread->value, false);
    hmputs(locks->threads, ((struct thread_by_id){.key = record->tid,
                                                  .value = lock_model_add_thread(
                                                      &locks->model, process->pid, record->tid),
                                                  .process = process}));
    thread = hmgetp(locks->threads, (u64)record->tid);
    thread->value->sleeps_are_seen = session->audit;
    return thread;
}

static struct lock_action action_of(struct session *session, const struct lock_record *record,
                                    struct lock_thread *thread)
{
    struct lock_stacks *stacks = &session->locks->stacks;
    struct lock_action action = {.thread = thread,
                                 .operation = record->operation,
                                 .span = record->span,
                                 .is_counted = record->flags & RECORD_IS_COUNTED,
                                 .time_ns = record->time_ns,
                                 .times = record->times};

    if (!session->audit) {
        action.stack = lock_stack_of_context(stacks, record->stack_key);
        action.tally = action.wait_tally =
            record->epoch == session->epoch ? TALLY_STEADY : TALLY_IN_WINDOW;
        return action;
    }
    action.stack = record->stage == STAGE_FOUND_ASLEEP
                       ? lock_stack_of_sleeper(session, stacks, record)
                       : lock_stack_with_key(stacks, record->stack_key);
    audit_place_action(session, record, action.stack && stacks->all[action.stack].has_root,
                       &action);
    return action;
}

static bool succeeded(const struct lock_record *record)
{
    /* A condition wait has its mutex back even when it is cancelled. */
    if (record->operation == LOCK_CONDITION_WAIT)
        return record->result != EPERM && record->result != EINVAL &&
               record->result != ENOTRECOVERABLE;
    return !record->result || record->result == EOWNERDEAD;
}

static void take_operation(struct session *session, const struct lock_record *record,
                           struct known_lock *known, const struct lock_action *action)
{
    struct lock_model *model = &session->locks->model;
    const struct process *process = session->processes[record->process];
    enum lock_operation verb = lock_verb(record->operation);
    bool is_mutex = !(record->operation & LOCK_ON_RWLOCK);
    bool was_busy = is_mutex && record->words[uses_musl(process)] & FUTEX_TID_MASK;

    if (is_mutex && verb != LOCK_INIT && process->program)
        read_kind(known, process, record);
    if (record->stage == STAGE_RETURN) {
        /* Only a wait is timed: what is left of an uncontended call is the probes' noise. */
        bool waited = verb < LOCK_TRY && (was_busy || record->flags & RECORD_SLEPT);

        if (verb != LOCK_RELEASE && (verb != LOCK_CONDITION_WAIT || succeeded(record)))
            lock_model_acquire(model, action, succeeded(record),
                               waited ? MAX(record->duration_ns, 0) : -1);
    } else if (verb == LOCK_RELEASE || verb == LOCK_CONDITION_WAIT) {
        lock_model_release(model, action, is_mutex && !was_busy);
    } else if (verb == LOCK_INIT) {
        lock_model_renew(known->state);
        known->init_span = action->span;
        known->state->init_stack = known->state->init_stack ?: action->stack;
    } else if (verb == LOCK_DESTROY) {
        lock_model_destroy_lock(model, action);
        known->init_span = arrlen(known->state->holders) ? known->init_span : 0;
    } else if (verb != LOCK_TRY) {
        lock_model_begin(model, action);
    }
}

/* Returns the address of the lock that has the futex, or 0 if the sleep is for no lock. */
static u64 lock_of_futex(const struct process *process, const struct lock_record *record,
                         u8 operation)
{
    if (!operation || lock_verb(operation) > LOCK_CONDITION_WAIT ||
        (operation == LOCK_CONDITION_WAIT &&
         (uses_musl(process) || !(record->flags & RECORD_IS_PLAIN))))
        return 0;
    if (uses_musl(process))
        return record->address - (operation & LOCK_ON_RWLOCK ? 0 : sizeof(u32));
    /* glibc's rwlock has two, at 8 and 12. */
    if (operation & LOCK_ON_RWLOCK)
        return (takes_shared(operation) ? record->address : record->address & ~7UL) - 8;
    return record->address;
}

static void take_sleep(struct session *session, const struct lock_record *record,
                       struct thread_by_id *thread, struct lock_action *action)
{
    struct locks *locks = session->locks;
    u8 operation = record->operation
                       ?: action->stack ? locks->stacks.all[action->stack].operation
                                        : LOCK_NONE;
    u64 address =
        record->operation ? record->address : lock_of_futex(thread->process, record, operation);
    struct known_lock *known = address ? lock_at(session, record, address, operation) : nullptr;

    if (!known) {
        if (!address && action->stack && record->stage == STAGE_SLEEP &&
            operation != LOCK_CONDITION_WAIT)
            audit_ignore_stack(session, record->stack_key);
        return;
    }
    action->lock = known->state;
    thread->inner_tid = record->other_tid;
    thread->awaited_address = address;
    thread->value->is_asleep = true;
    if (!record->operation)
        action->operation = (operation & (LOCK_ON_RWLOCK | LOCK_TO_READ)) |
                            (record->flags & RECORD_IS_TIMED ? LOCK_TIMED : LOCK_ACQUIRE);
    if (!record->operation || operation == LOCK_CONDITION_WAIT)
        lock_model_sleep(action);
    else if (thread->value->awaited != known->state)
        lock_model_begin(&locks->model, action);
}

static void take_scheduling(struct session *session, const struct lock_record *record,
                            struct thread_by_id *thread, struct lock_action *action)
{
    struct locks *locks = session->locks;
    const struct lock_thread *waiter;

    switch (record->stage) {
    case STAGE_BLOCK:
        thread->value->block_stack = action->stack;
        break;
    case STAGE_WAKE:
        lock_model_wake(thread->value, record->duration_ns, record->weight);
        break;
    case STAGE_HAND_OVER:
        waiter = hmget(locks->threads, (u64)record->other_tid);
        action->lock = waiter ? waiter->awaited : nullptr;
        if (action->lock)
            lock_model_hand_over(&locks->model, action, waiter, record->weight);
        break;
    case STAGE_EXIT:
        lock_model_end_thread(&locks->model, thread->value, record->flags & RECORD_IS_VOLUNTARY);
        (void)hmdel(locks->threads, (u64)record->tid);
        break;
    default:
        take_sleep(session, record, thread, action);
    }
}

void locks_lose_sight(struct session *session, const struct process *process)
{
    for (ptrdiff_t i = 0; session->locks && i < hmlen(session->locks->threads); i++) {
        if (!process || session->locks->threads[i].process == process)
            lock_model_lose_sight(session->locks->threads[i].value);
    }
}

static bool is_current(struct session *session, const struct lock_record *record)
{
    struct locks *locks = session->locks;
    u64 lost = session->kernel.counters->lost_locks;

    /* The record that was lost may have been any thread's unlock. */
    if (lost != locks->lost) {
        locks->lost = lost;
        locks->model.has_losses = true;
        locks_lose_sight(session, nullptr);
    }
    if (session->audit)
        return audit_takes(session, record);
    return record->epoch == session->epoch ||
           (session->governing.epoch && record->epoch == session->governing.epoch + WINDOW_EPOCH);
}

void locks_take_record(struct session *session, const struct lock_record *record)
{
    struct thread_by_id *thread;
    struct lock_action action;
    struct known_lock *known;

    locks_of(session);
    if (!is_current(session, record))
        return;
    thread = thread_of(session, record);
    action = action_of(session, record, thread->value);
    if (record->stage > STAGE_RETURN) {
        take_scheduling(session, record, thread, &action);
        return;
    }
    known = lock_at(session, record, record->address, record->operation);
    if (!known)
        return;
    action.lock = known->state;
    if (!known->is_static && !known->state->shown->is_shared)
        known->state->lifetime_is_known =
            known->is_in_known_block || (known->init_span && known->init_span == action.span);
    take_operation(session, record, known, &action);
    if (session->audit)
        audit_note_operation(session, record, &action, &thread->probe_ns);
}

void locks_take_piece(struct session *session, const struct stack_piece *piece)
{
    lock_stacks_take_piece(&locks_of(session)->stacks, piece);
}

void locks_take_stack(struct session *session, const struct sample_event *sample)
{
    lock_stacks_take(session, &locks_of(session)->stacks, sample);
}

/* A normal mutex of musl's does not say. */
static u32 owner_in_memory(const struct thread_by_id *waiter)
{
    const struct process *process = waiter->process;
    bool is_mutex = waiter->value->awaited->shown->kind == LOCK_MUTEX;
    u32 words[8] = {};

    if (!process->program || !process_read(process->live_thread, waiter->awaited_address, words,
                                           is_mutex ? 3 * sizeof(u32) : sizeof words))
        return 0;
    if (uses_musl(process))
        return is_mutex && words[0] & 15 ? words[1] & FUTEX_TID_MASK : 0;
    return words[is_mutex ? 2 : process->program->modules[0]->binary->word == sizeof(u64) ? 6 : 7];
}

bool locks_find_deadlocks(struct session *session, u64 least_wait_ns)
{
    struct locks *locks = locks_of(session);
    AUTO_ARRFREE struct thread_by_id **stuck = nullptr;
    AUTO_ARRFREE struct lock_thread **suspects = nullptr;
    u64 before_ns = now_ns() - least_wait_ns;

    for (ptrdiff_t i = 0; i < hmlen(locks->threads); i++) {
        const struct lock_thread *thread = locks->threads[i].value;

        if (thread->awaited && thread->waiting_since < before_ns && !thread->is_deadlocked &&
            locks->threads[i].process->is_live)
            arrput(stuck, &locks->threads[i]);
    }
    each (waiter, stuck) {
        struct lock_thread *thread = (*waiter)->value;
        u32 owner =
            thread->is_asleep && !arrlen(thread->awaited->holders) ? owner_in_memory(*waiter) : 0;

        thread->assumed_holder = nullptr;
        each (other, owner ? stuck : nullptr) {
            if ((*other)->inner_tid == owner &&
                ((*other)->process == (*waiter)->process || thread->awaited->shown->is_shared))
                thread->assumed_holder = (*other)->value;
        }
        arrput(suspects, thread);
    }
    return lock_model_find_deadlocks(&locks->model, suspects, before_ns);
}
