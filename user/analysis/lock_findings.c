/* Deadlocks and inversions, and the list of findings. */
#include "user/analysis/lock_model.h"

#include "user/base/containers.h"

#define MAX_FINDINGS 10000

struct finding_index {
    struct finding_key {
        u32 kind, stacks[3];
    } key;
    ptrdiff_t value;
};

void lock_findings_destroy(struct lock_model *model)
{
    hmfree(model->findings);
}

void add_finding(struct lock_model *model, struct finding finding)
{
    struct finding_key key = {
        finding.kind,
        {finding.steps->stack, finding.steps->held_stack, arrlast(finding.steps).held_stack}};
    ptrdiff_t known = hmgeti(model->findings, key);

    if (known < 0 && hmlen(model->findings) < MAX_FINDINGS) {
        hmput(model->findings, key, arrlen(model->profile->findings));
        arrput(model->profile->findings, finding);
        return;
    }
    if (known >= 0) {
        model->profile->findings[model->findings[known].value].count += finding.count;
        model->profile->findings[model->findings[known].value].ns += finding.ns;
    }
    arrfree(finding.steps);
}

static bool is_stuck(const struct lock_thread *thread, u64 before_ns)
{
    return thread->awaited && !thread->wait_is_timed && thread->waiting_since < before_ns &&
           !thread->is_deadlocked && (thread->is_asleep || !thread->sleeps_are_seen);
}

static bool keeps_waiting(const struct lock_thread *holder, const struct lock_thread *waiter)
{
    const struct hold *hold = hold_of(holder, waiter->awaited);

    return hold->span == holder->span && !(hold->is_shared && waiter->wait_is_shared) &&
           (holder != waiter || waiter->sleeps_are_seen);
}

/* Extends the path to a cycle if there is one, and returns where in the path that begins. */
static ptrdiff_t follow_waits(struct lock_model *model, struct lock_thread *thread, u64 before_ns,
                              struct lock_thread ***path)
{
    ptrdiff_t start = -1;

    if (!is_stuck(thread, before_ns))
        return -1;
    if (thread->deadlock_visit == model->deadlock_visit) {
        each (earlier, *path)
            start = *earlier == thread ? earlier - *path : start;
        return start;
    }
    thread->deadlock_visit = model->deadlock_visit;
    arrput(*path, thread);
    each (holder, thread->awaited->holders) {
        if (start < 0 && keeps_waiting(*holder, thread))
            start = follow_waits(model, *holder, before_ns, path);
    }
    if (start < 0 && thread->assumed_holder)
        start = follow_waits(model, thread->assumed_holder, before_ns, path);
    if (start < 0)
        (void)arrpop(*path);
    return start;
}

static void report_deadlock(struct lock_model *model, struct lock_thread **cycle, ptrdiff_t length)
{
    struct finding finding = {.kind = FINDING_DEADLOCK, .count = 1};
    bool is_counted = false;

    for (ptrdiff_t i = 0; i < length; i++) {
        struct lock_thread *thread = cycle[i];
        const struct lock_state *held = cycle[(i + length - 1) % length]->awaited;
        const struct hold *hold = hold_of(thread, held);

        thread->is_deadlocked = true;
        is_counted |= thread->wait_is_counted;
        arrput(finding.steps,
               ((struct finding_step){thread->pid, thread->tid, held->shown, thread->awaited->shown,
                                      hold ? hold->stack : 0, thread->wait_stack}));
    }
    if (is_counted)
        arrput(model->profile->findings, finding);
    else
        arrfree(finding.steps);
}

bool lock_model_find_deadlocks(struct lock_model *model, struct lock_thread *const *suspects,
                               u64 before_ns)
{
    AUTO_ARRFREE struct lock_thread **path = nullptr;
    ptrdiff_t known = arrlen(model->profile->findings);

    model->deadlock_visit++;
    each (thread, suspects) {
        ptrdiff_t start = follow_waits(model, *thread, before_ns, &path);

        if (start >= 0)
            report_deadlock(model, path + start, arrlen(path) - start);
        arrclear(path);
    }
    return arrlen(model->profile->findings) > known;
}

static const char *doubt_about(const struct lock_model *model, const struct order_cycle *cycle)
{
    if (model->sees_only_extents)
        return "a lock taken outside the extent may keep these apart; `fnbpf locks` sees all";
    if (model->has_losses)
        return "a lock whose records were lost may keep these apart";
    each (step, cycle->steps) {
        if (step->held.may_be_reused || step->wanted.may_be_reused)
            return "the lifetime of a lock is not known, so its address may have been another "
                   "lock's";
    }
    return "a lock taken while the probes were out may keep these apart; --budget=off sees all";
}

struct finding *lock_model_find_inversions(struct lock_model *model)
{
    AUTO_ARRFREE struct order_cycle *cycles = lock_order_cycles(&model->order);
    struct finding *findings = nullptr;

    each (cycle, cycles) {
        struct finding finding = {.kind = cycle->is_certain ? FINDING_INVERSION
                                                            : FINDING_POSSIBLE_INVERSION,
                                  .count = 1,
                                  .doubt = cycle->is_certain ? nullptr : doubt_about(model, cycle)};

        each (step, cycle->steps) {
            const struct lock_thread *thread = model->threads[step->witness.thread];

            arrput(finding.steps,
                   ((struct finding_step){thread->pid, thread->tid,
                                          model->by_order_id[step->held.lock]->shown,
                                          model->by_order_id[step->wanted.lock]->shown,
                                          step->held.stack, step->wanted.stack}));
        }
        arrput(findings, finding);
        arrfree(cycle->steps);
    }
    return findings;
}
