/*
 * Every process begins with its sites in. When they cost too much, the busiest processes *rest*:
 * their sites go, and come back for a short window now and then. Counts from windows are scaled by
 * the process's CPU time. Waits need no sites, so they are seen all along.
 */
#include "user/trace/audit.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/lock_sites.h"
#include "user/trace/events.h"
#include "user/trace/locks.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/naming.h"
#include "user/trace/plugging.h"

#include <bpf/bpf.h>
#include <math.h>

#define SPENDABLE 0.4 /* of the budget; the rest is for what cannot be counted */
#define FIRST_ALLOWANCE_NS(budget) ((budget) * 0.2 * SECOND)
#define WINDOW_ALLOWANCE_NS(budget) ((budget) * 0.1 * SECOND)
#define CHECK_INTERVAL_NS (200 * MILLISECOND)
#define LEAST_DEADLOCK_NS (150 * MILLISECOND)
#define FIRST_PERIOD 1
#define MAX_SLEEP_MASK 1023

struct audited {
    u32 span;   /* 0 while its sites are not all in */
    u32 period; /* see lock_order.h */
    bool is_resting, has_rested;
    u64 resting_since;
    double turn_ns; /* what its operations have cost in this turn */
    /* Its CPU time, less the probes'. */
    double cpu_mark_ns, probe_ns;
    double seen_ns[TALLIES], unseen_ns;
    double raw_ns; /* seen, with the probes' */
};

struct audit {
    struct lock_watch watch;
    struct audited *processes; /* by index */
    struct {
        struct program *key;
        size_t value;
    } *watched_modules;
    u32 spans;
    size_t adopted;
    double debt_ns;
    u64 next_check_at, hurry_until;
    bool has_rested;
};

static struct audited *audited_of(const struct session *session, u32 index)
{
    while (arrlenu(session->audit->processes) <= index)
        arrput(session->audit->processes, ((struct audited){.period = FIRST_PERIOD}));
    return &session->audit->processes[index];
}

void audit_create(struct session *session)
{
    session->audit = NEW(struct audit);
    session->audit->spans = FIRST_PERIOD;
    session->audit->watch = (struct lock_watch){
        .wants_every_result = session->observer->events.write,
        .only_imported = !session->kernel.has_multi_links || members_are_many(session)};
    session->kernel.settings->audits_extents = session->options->roots;
    session->profile->is_lock_audit = true;
}

void audit_destroy(struct session *session)
{
    struct audit *audit = TAKE(session->audit);

    if (!audit)
        return;
    hmfree(audit->watch.sites);
    hmfree(audit->watch.names);
    hmfree(audit->watched_modules);
    arrfree(audit->processes);
    free(audit);
}

void audit_watch(struct session *session, struct program *program)
{
    struct audit *audit = session->audit;
    size_t watched = hmget(audit->watched_modules, program);
    ptrdiff_t first_new = hmlen(audit->watch.sites);
    bool is_new = !watched, has_any = false;
    struct error error;

    /* A new library may import what the others did not. */
    if (audit->watch.only_imported && watched < arrlenu(program->modules))
        watched = 0;
    for (; watched < arrlenu(program->modules); watched++)
        has_any |= plan_watch_locks(program->modules[watched], &audit->watch);
    hmput(audit->watched_modules, program, watched);
    if (is_new && !has_any && program->modules[0]->binary->is_static &&
        !binary_functions(program->modules[0]->binary))
        profile_notef(session->profile,
                      "the locks of %s are not seen: it is static and has no symbols",
                      program->modules[0]->binary->name);
    for (ptrdiff_t i = first_new; i < hmlen(audit->watch.sites); i++) {
        if (bpf_map_update_elem(session->kernel.lock_sites, &audit->watch.sites[i].key,
                                &audit->watch.sites[i].value, BPF_ANY)) {
            fail_errno(&error, "cannot audit so many different programs");
            session_fail(session, &error);
        }
    }
}

/* Closes the stretch of the process's CPU time that has gone by since the last call. */
static void mark_cpu_time(const struct process *process, struct audited *audited)
{
    double cpu_ns = process->is_live ? process_cpu_ns(process->pid) : 0;
    double used_ns = cpu_ns && audited->cpu_mark_ns ? cpu_ns - audited->cpu_mark_ns : 0;

    audited->raw_ns += audited->span ? used_ns : 0;
    if (audited->span)
        audited->seen_ns[audited->has_rested] += fmax(used_ns - audited->probe_ns, used_ns / 20);
    else
        audited->unseen_ns += audited->has_rested ? used_ns : 0;
    audited->cpu_mark_ns = cpu_ns;
    audited->probe_ns = 0;
}

static void set_span(struct session *session, const struct process *process, u32 span)
{
    struct audited *audited = audited_of(session, process->index);

    if (session->options->burst_budget)
        mark_cpu_time(process, audited);
    audited->span = span;
    session->kernel.audit_spans[process->index % AUDITED_PROCESSES] = span;
}

void audit_open_spans(struct session *session)
{
    each (process, session->live) {
        struct audited *audited = audited_of(session, (*process)->index);

        if (audited->span || (*process)->is_resting || !(*process)->libraries_are_loaded)
            continue;
        set_span(session, *process, ++session->audit->spans);
        audited->period = audited->has_rested ? audited->span : FIRST_PERIOD;
        session->audit->hurry_until = now_ns() + 20 * MILLISECOND;
    }
}

static void rest(struct session *session, struct process *process)
{
    struct audited *audited;

    /* Its last records count, so they have to be taken before its span is over. */
    session->kernel.audit_spans[process->index % AUDITED_PROCESSES] = 0;
    process->is_resting = true;
    unplug_process(session, process);
    meter_charge_patches(session, hmlenu(session->audit->watch.sites));
    while (consume_events(session))
        continue;
    audited = audited_of(session, process->index);
    set_span(session, process, 0);
    audited->has_rested = session->audit->has_rested = true;
    audited->resting_since = now_ns();
    session->audit->hurry_until = 0;
    locks_lose_sight(session, process);
}

static void open_window(struct session *session)
{
    struct process *longest = nullptr;

    each (process, session->live) {
        if ((*process)->is_resting &&
            (!longest || audited_of(session, (*process)->index)->resting_since <
                             audited_of(session, longest->index)->resting_since))
            longest = *process;
    }
    /* Classic uprobes take too long to go again. */
    if (!longest || !session->kernel.has_multi_links)
        return;
    longest->is_resting = false;
    meter_charge_patches(session, hmlenu(session->audit->watch.sites));
    commit_plan(session);
}

/* Returns whether any process was busy enough to be to blame. */
static bool rest_the_busiest(struct session *session, double elapsed_ns)
{
    double budget = session->options->burst_budget, most_ns = 0, all_ns = 0;

    each (audited, session->audit->processes) {
        most_ns = fmax(most_ns, audited->turn_ns);
        all_ns += audited->turn_ns;
    }
    if (all_ns < elapsed_ns * budget * SPENDABLE / 2)
        return false;
    each (process, session->live) {
        const struct audited *audited = audited_of(session, (*process)->index);

        if (audited->span && audited->turn_ns >= most_ns / 4 &&
            session->audit->debt_ns >
                (audited->has_rested ? WINDOW_ALLOWANCE_NS(budget) : FIRST_ALLOWANCE_NS(budget)))
            rest(session, *process);
    }
    return true;
}

static void keep_to_budget(struct session *session, bool is_check)
{
    struct audit *audit = session->audit;
    volatile struct settings *settings = session->kernel.settings;
    double budget = session->options->burst_budget, debt_before_ns = audit->debt_ns;
    struct meter_reading reading = meter_read(session);
    bool sites_cost;

    audit->debt_ns =
        fmin(fmax(audit->debt_ns + reading.cost_ns - reading.elapsed_ns * budget * SPENDABLE, 0),
             budget * SECOND);
    sites_cost = rest_the_busiest(session, reading.elapsed_ns);
    each (audited, audit->processes)
        audited->turn_ns = 0;
    if (is_check)
        meter_look_at_target(session);
    if (is_check && !sites_cost &&
        audit->debt_ns >= fmax(debt_before_ns, 3 * FIRST_ALLOWANCE_NS(budget)))
        settings->sleep_mask = MIN(settings->sleep_mask * 2 + 1, MAX_SLEEP_MASK);
    else if (!audit->debt_ns && settings->sleep_mask)
        settings->sleep_mask /= 2;
    else if (!audit->debt_ns && !sites_cost)
        open_window(session);
}

static void check_for_deadlocks(struct session *session, u64 least_wait_ns)
{
    while (consume_events(session))
        continue;
    if (!locks_find_deadlocks(session, least_wait_ns))
        return;
    if (session->options->stops_at_deadlock)
        session->should_stop = true;
    else if (!session->should_stop)
        session->observer->warn(session->observer->context, "found a deadlock; Ctrl-C shows it");
}

u64 audit_turn(struct session *session)
{
    struct audit *audit = session->audit;
    bool is_check = now_ns() >= audit->next_check_at;

    if (is_check) {
        audit->next_check_at = now_ns() + CHECK_INTERVAL_NS;
        /* A fork gives its threads their state; a process that was attached has to be asked. */
        if (audit->adopted < arrlenu(session->processes) &&
            !(session->options->command && audit->adopted))
            kernel_adopt_threads(&session->kernel);
        audit->adopted = arrlenu(session->processes);
        check_for_deadlocks(session, LEAST_DEADLOCK_NS);
    }
    if (!session->options->burst_budget)
        return 10 * MILLISECOND;
    keep_to_budget(session, is_check);
    return now_ns() < audit->hurry_until ? MILLISECOND : 10 * MILLISECOND;
}

void audit_stop(struct session *session)
{
    session->should_stop = true;
    check_for_deadlocks(session, MIN(LEAST_DEADLOCK_NS, (now_ns() - session->started_at) / 2));
    each (process, session->options->burst_budget ? session->live : nullptr)
        mark_cpu_time(*process, audited_of(session, (*process)->index));
    each (audited, session->audit->processes) {
        if (audited->has_rested &&
            audited->seen_ns[TALLY_STEADY] + audited->seen_ns[TALLY_IN_WINDOW] <
                audited->raw_ns / 2)
            profile_note(session->profile,
                         "operations come so fast that the probes took most of the time in which "
                         "they were counted, so the true counts may be many times higher");
    }
}

bool audit_has_rested(const struct session *session)
{
    return session->audit && session->audit->has_rested;
}

bool audit_is_estimated(const struct session *session, const struct process *process)
{
    return audited_of(session, process->index)->has_rested;
}

double audit_scale(const struct session *session, const struct process *process, int tally)
{
    const struct audited *audited = audited_of(session, process->index);
    /* Without a window, the time before the first rest has to stand for it. */
    int sample = audited->seen_ns[TALLY_IN_WINDOW] > 0;

    return tally == sample && audited->seen_ns[sample] > 0
               ? 1 + audited->unseen_ns / audited->seen_ns[sample]
               : 1;
}

bool audit_takes(struct session *session, const struct lock_record *record)
{
    return record->stage > STAGE_RETURN ||
           record->span == audited_of(session, record->process)->span;
}

void audit_place_action(struct session *session, const struct lock_record *record,
                        bool stack_has_root, struct lock_action *action)
{
    const struct audited *audited = audited_of(session, record->process);

    action->period = audited->period;
    action->tally = audited->has_rested ? TALLY_IN_WINDOW : TALLY_STEADY;
    action->wait_tally = TALLY_WAITS;
    /* Its root call may have begun while the sites were out. */
    action->is_counted |=
        stack_has_root && (audited->has_rested || record->stage == STAGE_FOUND_ASLEEP);
}

static void write_event(struct session *session, const struct lock_record *record,
                        const struct lock_action *action)
{
    struct lock_stack *stack =
        action->stack ? &session->locks->stacks.all[action->stack] : &(struct lock_stack){};
    const struct process *process = session->processes[record->process];
    bool is_return = record->stage == STAGE_RETURN;
    struct trace_event event = {
        .kind = TRACE_CONTEXT,
        .time_ns = record->time_ns,
        .pid = process->pid,
        .tid = record->tid,
        .context = action->stack + 1,
        .function =
            profile_string(session->profile, hmget(session->audit->watch.names, record->site)),
        .duration_ns = MAX(record->duration_ns, 0),
        .has_mutex = true,
        .mutex = record->address,
        .has_result = is_return && !(record->flags & RECORD_WAS_LEFT),
        .result = record->result,
    };

    if (!stack->site) {
        AUTO_ARRFREE struct named_frame *frames = lock_stack_names(session, stack);

        event.site = stack->site = frames ? own_frame(frames)->site : "";
        emit_event(session, &event);
    }
    event.kind = !is_return ? TRACE_CALL : event.has_result ? TRACE_RETURN : TRACE_UNWIND;
    event.site = stack->site;
    event.mutex_name = name_variable(session, process, record->address);
    emit_event(session, &event);
}

void audit_note_operation(struct session *session, const struct lock_record *record,
                          const struct lock_action *action, u64 *probe_ns)
{
    struct audited *audited = audited_of(session, record->process);
    u64 paid_ns = record->time_ns - record->times.clock_ns;
    double cost_ns =
        fmin((double)(paid_ns - *probe_ns), 50.0 * session->kernel.settings->cheap_hit_ns);

    audited->turn_ns += cost_ns;
    audited->probe_ns += cost_ns;
    *probe_ns = paid_ns;
    if (session->observer->events.write && action->is_counted &&
        lock_verb(record->operation) <= LOCK_RELEASE)
        write_event(session, record, action);
}

void audit_ignore_stack(struct session *session, u64 key)
{
    session->kernel.lock_stack_keys[lock_stack_slot(key)] = ~key;
}
