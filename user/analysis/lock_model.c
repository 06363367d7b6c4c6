#include "user/analysis/lock_model.h"

#include "bpf/shared/histogram.h"
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"

#define NOTABLE_BLOCK_NS MILLISECOND
#define MAX_USERS 256 /* stacks for each lock; the rest count as the empty one */

void lock_model_destroy(struct lock_model *model)
{
    each (lock, model->locks) {
        arrfree((*lock)->waits);
        arrfree((*lock)->holds);
        arrfree((*lock)->holders);
        arrfree((*lock)->waiters);
        free(*lock);
    }
    each (thread, model->threads) {
        arrfree((*thread)->holds);
        free(*thread);
    }
    arrfree(model->locks);
    arrfree(model->threads);
    arrfree(model->by_order_id);
    lock_order_destroy(&model->order);
    lock_findings_destroy(model);
}

struct lock_state *lock_model_add_lock(struct lock_model *model, struct lock identity)
{
    struct lock_state *lock = NEW(struct lock_state);

    lock->shown = NEW(struct lock);
    *lock->shown = identity;
    arrput(model->locks, lock);
    arrput(model->profile->locks, lock->shown);
    return lock;
}

struct lock_thread *lock_model_add_thread(struct lock_model *model, u32 pid, u32 tid)
{
    struct lock_thread *thread = NEW(struct lock_thread);

    *thread = (struct lock_thread){.id = arrlen(model->threads), .pid = pid, .tid = tid};
    arrput(model->threads, thread);
    return thread;
}

void add_durations(struct latency_bucket **buckets, struct latency_bucket added)
{
    ptrdiff_t at = arrfloor(*buckets, added.index);

    if (at >= 0 && (*buckets)[at].index == added.index)
        (*buckets)[at].count += added.count;
    else
        arrins(*buckets, at + 1, added);
}

void add_lock_user(struct lock_user **users, struct lock_user added)
{
    if (arrlen(*users) >= MAX_USERS)
        added.stack = added.is_release = 0;
    each (user, *users) {
        if (user->stack != added.stack || user->is_release != added.is_release)
            continue;
        user->count += added.count;
        user->ns += added.ns;
        user->preempted_ns += added.preempted_ns;
        user->blocked_ns += added.blocked_ns;
        return;
    }
    arrput(*users, added);
}

static void leave_list(struct lock_thread **threads, const struct lock_thread *thread)
{
    for (ptrdiff_t i = arrlen(threads) - 1; i >= 0; i--) {
        if (threads[i] == thread)
            arrdelswap(threads, i);
    }
}

struct hold *hold_of(const struct lock_thread *thread, const struct lock_state *lock)
{
    for (ptrdiff_t i = arrlen(thread->holds) - 1; i >= 0; i--) {
        if (thread->holds[i].lock == lock)
            return &thread->holds[i];
    }
    return nullptr;
}

static void drop_hold(struct lock_thread *thread, struct hold *hold)
{
    ptrdiff_t index = hold - thread->holds;

    leave_list(hold->lock->holders, thread);
    arrdel(thread->holds, index);
    for (; index < arrlen(thread->holds); index++)
        thread->holds[index].set = 0;
}

static void drop_holders(struct lock_state *lock, bool shared_too)
{
    for (ptrdiff_t i = arrlen(lock->holders) - 1; i >= 0; i--) {
        struct hold *hold = hold_of(lock->holders[i], lock);

        if (shared_too || !hold->is_shared)
            drop_hold(lock->holders[i], hold);
    }
}

void lock_model_renew(struct lock_state *lock)
{
    drop_holders(lock, true);
    lock->order_id = 0;
}

static u32 order_id_of(struct lock_model *model, struct lock_state *lock)
{
    if (!model->by_order_id)
        arrput(model->by_order_id, nullptr);
    if (!lock->order_id) {
        lock->order_id = arrlen(model->by_order_id);
        arrput(model->by_order_id, lock);
    }
    return lock->order_id;
}

static void stop_waiting(struct lock_thread *thread)
{
    if (thread->awaited)
        leave_list(thread->awaited->waiters, thread);
    thread->awaited = nullptr;
    thread->assumed_holder = nullptr;
    thread->is_deadlocked = false;
}

/* Holds are in the order of their spans, so the stale ones come first. */
static void enter_span(const struct lock_model *model, const struct lock_action *action)
{
    struct lock_thread *thread = action->thread;

    if (thread->span == action->span)
        return;
    thread->span = action->span;
    /* A root call may release what an earlier one took, and that hold has a true length. */
    while (arrlen(thread->holds) && !(model->sees_only_extents && action->tally == TALLY_STEADY))
        drop_hold(thread, &arrlast(thread->holds));
    each (hold, thread->holds)
        hold->set = 0;
}

static void record_order(struct lock_model *model, const struct lock_action *action)
{
    struct lock_thread *thread = action->thread;
    struct order_witness witness = {.thread = thread->id,
                                    .period = action->period,
                                    .is_doubtful = model->sees_only_extents || model->has_losses};
    u32 set = 0;

    if (!action->is_counted || !can_wait_for_ever(action->operation) ||
        hold_of(thread, action->lock))
        return;
    each (hold, thread->holds) {
        if (hold->span != action->span)
            continue;
        set = hold->set =
            hold->set
                ?: lock_order_with(&model->order, set,
                                   (struct order_hold){order_id_of(model, hold->lock), hold->stack,
                                                       hold->is_shared,
                                                       !hold->lock->lifetime_is_known});
    }
    if (arrlen(thread->holds) && arrlast(thread->holds).span == action->span)
        lock_order_acquire(&model->order, set,
                           (struct order_hold){order_id_of(model, action->lock), action->stack,
                                               takes_shared(action->operation),
                                               !action->lock->lifetime_is_known},
                           witness);
}

static void start_waiting(const struct lock_action *action, bool is_operation)
{
    struct lock_thread *thread = action->thread;

    stop_waiting(thread);
    thread->awaited = action->lock;
    thread->wait_stack = action->stack;
    thread->waiting_since = action->time_ns;
    thread->wait_is_shared = takes_shared(action->operation);
    thread->wait_is_timed = !can_wait_for_ever(action->operation);
    thread->wait_is_counted = action->is_counted;
    thread->wait_is_operation = is_operation;
    arrput(action->lock->waiters, thread);
    action->lock->first_stack = action->lock->first_stack ?: action->stack;
}

void lock_model_begin(struct lock_model *model, const struct lock_action *action)
{
    enter_span(model, action);
    record_order(model, action);
    start_waiting(action, true);
}

static void count_wait(struct lock_state *lock, u8 tally, u32 stack, u64 wait_ns, u32 weight)
{
    lock->tallies[tally].contended += weight;
    lock->tallies[tally].wait_ns += wait_ns * weight;
    lock->shown->wait.max_ns = MAX(lock->shown->wait.max_ns, wait_ns);
    lock->shown->estimated |= weight > 1;
    add_durations(&lock->waits, (struct latency_bucket){histogram_bucket(wait_ns), weight});
    add_lock_user(&lock->shown->waiters,
                  (struct lock_user){.stack = stack, .count = weight, .ns = wait_ns * weight});
}

void lock_model_acquire(struct lock_model *model, const struct lock_action *action, bool succeeded,
                        s64 wait_ns)
{
    struct lock_thread *thread = action->thread;
    struct lock_state *lock = action->lock;
    bool is_shared = takes_shared(action->operation);
    struct hold *hold;

    enter_span(model, action);
    if (thread->awaited != lock || !thread->wait_is_operation)
        record_order(model, action);
    stop_waiting(thread);
    lock->first_stack = lock->first_stack ?: action->stack;
    hold = hold_of(thread, lock);
    if (hold && hold->span != action->span) {
        drop_hold(thread, hold);
        hold = nullptr;
    }
    if (wait_ns >= 0 &&
        !(hold && !is_shared && (succeeded || can_wait_for_ever(action->operation)))) {
        thread->lock_wait_ns += wait_ns;
        if (action->is_counted)
            count_wait(lock, action->wait_tally, action->stack, wait_ns, 1);
    }
    lock->tallies[action->tally].failed += action->is_counted && !succeeded;
    lock->tallies[action->tally].acquired += action->is_counted && succeeded;
    if (!succeeded)
        return;
    if (hold) {
        hold->recursion++;
        return;
    }
    drop_holders(lock, !is_shared);
    arrput(lock->holders, thread);
    arrput(thread->holds, ((struct hold){.lock = lock,
                                         .stack = action->stack,
                                         .span = action->span,
                                         .is_shared = is_shared,
                                         .is_counted = action->is_counted,
                                         .since_ns = action->time_ns,
                                         .times = action->times,
                                         .lock_wait_ns = thread->lock_wait_ns}));
}

static struct finding_step step_of(const struct lock_thread *thread, const struct hold *hold)
{
    return (struct finding_step){.pid = thread->pid,
                                 .tid = thread->tid,
                                 .held = hold ? hold->lock->shown : nullptr,
                                 .held_stack = hold ? hold->stack : 0};
}

static void report_misuse(struct lock_model *model, enum finding_kind kind,
                          const struct lock_action *action)
{
    struct finding finding = {.kind = kind, .count = 1};

    if (model->sees_only_extents || model->has_losses || !action->is_counted)
        return;
    arrput(finding.steps, ((struct finding_step){.pid = action->thread->pid,
                                                 .tid = action->thread->tid,
                                                 .subject = action->lock->shown,
                                                 .stack = action->stack}));
    if (arrlen(action->lock->holders))
        arrput(finding.steps,
               step_of(action->lock->holders[0], hold_of(action->lock->holders[0], action->lock)));
    add_finding(model, finding);
}

/* `blocked_ns` is what the holder slept while it was waited for, and not for a lock. */
static void blame_holder(struct lock_model *model, const struct lock_action *action,
                         const struct hold *hold, struct lock_user blame, u64 blocked_ns)
{
    struct finding finding = {.kind = FINDING_BLOCKED_HOLDING, .count = 1, .ns = blocked_ns};
    struct finding_step step = step_of(action->thread, hold);

    blame.stack = hold ? hold->stack : action->stack;
    blame.is_release = !hold;
    add_lock_user(&action->lock->shown->holders, blame);
    if (blocked_ns < NOTABLE_BLOCK_NS)
        return;
    step.held = action->lock->shown;
    step.stack = hold ? action->thread->block_stack : 0;
    step.held_stack = blame.stack;
    arrput(finding.steps, step);
    add_finding(model, finding);
}

static void end_hold(struct lock_model *model, const struct lock_action *action, struct hold *hold)
{
    struct lock_state *lock = action->lock;
    u64 hold_ns = MAX(action->times.clock_ns - hold->times.clock_ns, 0), longest_wait_ns = 0;
    double wall_ns = (double)MAX(action->time_ns - hold->since_ns, 1);
    double blocked = MIN((double)(action->times.blocked_ns - hold->times.blocked_ns) / wall_ns, 1);
    double preempted =
        MIN((double)(action->times.preempted_ns - hold->times.preempted_ns) / wall_ns, 1 - blocked);
    double idle =
        MAX(blocked - (double)(action->thread->lock_wait_ns - hold->lock_wait_ns) / wall_ns, 0);
    struct lock_user blame = {};

    if (hold->is_counted) {
        lock->tallies[action->tally].hold_ns += hold_ns;
        lock->shown->hold.max_ns = MAX(lock->shown->hold.max_ns, hold_ns);
        add_durations(&lock->holds, (struct latency_bucket){histogram_bucket(hold_ns), 1});
    }
    each (waiter, lock->waiters) {
        u64 since = MAX(hold->since_ns, (*waiter)->waiting_since),
            wait_ns = MAX(action->time_ns, since) - since;

        if (!(*waiter)->wait_is_counted || *waiter == action->thread ||
            ((*waiter)->wait_is_shared && hold->is_shared))
            continue;
        blame.count++;
        blame.ns += wait_ns;
        longest_wait_ns = MAX(longest_wait_ns, wait_ns);
    }
    blame.blocked_ns = (u64)((double)blame.ns * blocked);
    blame.preempted_ns = (u64)((double)blame.ns * preempted);
    if (blame.count)
        blame_holder(model, action, hold, blame, (u64)((double)longest_wait_ns * idle));
    action->thread->blamed_for = blame.count ? lock : nullptr;
    drop_hold(action->thread, hold);
}

static bool has_current_holder(const struct lock_state *lock)
{
    each (holder, lock->holders) {
        if (hold_of(*holder, lock)->span == (*holder)->span)
            return true;
    }
    return false;
}

void lock_model_release(struct lock_model *model, const struct lock_action *action, bool was_free)
{
    struct lock_state *lock = action->lock;
    struct hold *hold;

    enter_span(model, action);
    stop_waiting(action->thread);
    hold = hold_of(action->thread, lock);
    lock->first_stack = lock->first_stack ?: action->stack;
    if (hold) {
        lock->tallies[action->tally].released += hold->is_counted;
        if (hold->recursion)
            hold->recursion--;
        else
            end_hold(model, action, hold);
    } else if (was_free ||
               (has_current_holder(lock) && !hold_of(lock->holders[0], lock)->is_shared)) {
        report_misuse(model, FINDING_FOREIGN_UNLOCK, action);
        /* The kinds that check their owner refuse it. */
        if (!lock->checks_owner)
            drop_holders(lock, true);
    } else if (!model->sees_only_extents) {
        lock_order_release_unseen(&model->order, order_id_of(model, lock), action->thread->id,
                                  action->period);
    }
}

void lock_model_destroy_lock(struct lock_model *model, const struct lock_action *action)
{
    enter_span(model, action);
    /* That fails as a rule, so the lock lives on. */
    if (has_current_holder(action->lock))
        report_misuse(model, FINDING_DESTROYED_HELD, action);
    else
        lock_model_renew(action->lock);
}

void lock_model_sleep(const struct lock_action *action)
{
    start_waiting(action, false);
}

void lock_model_wake(struct lock_thread *thread, u64 wait_ns, u32 weight)
{
    thread->is_asleep = false;
    if (!thread->awaited || thread->wait_is_operation)
        return;
    thread->lock_wait_ns += wait_ns;
    thread->woke_at = thread->waiting_since + wait_ns;
    if (thread->wait_is_counted)
        count_wait(thread->awaited, TALLY_WAITS, thread->wait_stack, wait_ns, weight);
    stop_waiting(thread);
}

void lock_model_hand_over(struct lock_model *model, const struct lock_action *holder,
                          const struct lock_thread *waiter, u32 weight)
{
    u64 wait_ns = MAX(holder->time_ns, waiter->waiting_since) - waiter->waiting_since;
    u64 blocked_ns = MIN(holder->times.blocked_ns, wait_ns);

    /* An unlock that was seen has been blamed already. */
    if (!waiter->wait_is_counted || holder->thread->blamed_for == holder->lock)
        return;
    blame_holder(
        model, holder, nullptr,
        (struct lock_user){.count = weight,
                           .ns = wait_ns * weight,
                           .blocked_ns = blocked_ns * weight,
                           .preempted_ns =
                               MIN(holder->times.preempted_ns, wait_ns - blocked_ns) * weight},
        holder->thread->woke_at > waiter->waiting_since ? 0 : blocked_ns);
}

void lock_model_lose_sight(struct lock_thread *thread)
{
    while (arrlen(thread->holds))
        drop_hold(thread, &arrlast(thread->holds));
    thread->blamed_for = nullptr;
    thread->wait_is_operation = false;
    if (!thread->is_asleep)
        stop_waiting(thread);
}

void lock_model_end_thread(struct lock_model *model, struct lock_thread *thread,
                           bool by_its_own_doing)
{
    each (hold, by_its_own_doing && !model->has_losses ? thread->holds : nullptr) {
        struct finding finding = {.kind = hold->lock->is_robust ? FINDING_OWNER_DIED
                                                                : FINDING_EXITED_HOLDING,
                                  .count = 1};

        if (!hold->is_counted || hold->lock->is_internal)
            continue;
        arrput(finding.steps, step_of(thread, hold));
        add_finding(model, finding);
    }
    thread->is_asleep = false;
    lock_model_lose_sight(thread);
    arrfree(thread->holds);
}
