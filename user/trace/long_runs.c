/*
 * Samples in a row in one function may be one long call of it or a thousand short ones. A *witness*
 * tells which: a site that is in all the time, at that function's entry or on the call to it. All
 * that a thread does in the function between two hits of the witness is one call, and so part of
 * one call of the root. Cold sites are witnesses for free. A function in which samples come in runs
 * is given one, and the governor takes it out again if the function turns out to be called often.
 */
#include "user/trace/long_runs.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/plan/functions.h"
#include "user/plan/rivals.h"
#include "user/trace/governing.h"
#include "user/trace/plugging.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/turns.h"

#define TRIAL_INTERVAL_NS (20 * MILLISECOND)
#define TRIAL_NS (MILLISECOND / 2)
#define STRAYS_THAT_END_A_RUN 3
#define LONGEST_DELAY_NS (3 * SECOND)
#define SHORTEST_RUN_NS (200 * MICROSECOND)

static bool is_steady(const struct session *session, u32 site)
{
    return site && session->kernel.tables.sites[site].role & ROLE_STEADY;
}

static u32 entry_witness(struct session *session, struct function *function)
{
    struct slow_call_list *list = session->slow_calls;
    u64 id = function && function->is_rival ? function->id : 0;
    u32 site;

    if (id && hmgeti(list->entry_witnesses, id) < 0)
        hmput(list->entry_witnesses, id, plan_entry_site(function));
    site = id ? hmget(list->entry_witnesses, id) : 0;
    return is_steady(session, site) && session->kernel.tables.sites[site].role & ROLE_ENTRY ? site
                                                                                            : 0;
}

/* The outermost witness of the calls that lead to the node; only `wanted`, if that is not 0. */
static u32 find_witness(struct session *session, u32 id, u32 wanted)
{
    const struct sampled_node *nodes = session->sampled->nodes;
    u32 found = 0;

    for (; id && nodes[id].parent; id = nodes[id].parent) {
        u32 entry = entry_witness(session, nodes[id].function);

        if (entry && (!wanted || entry == wanted))
            found = entry;
        if (is_steady(session, nodes[id].site) && (!wanted || nodes[id].site == wanted))
            found = nodes[id].site;
    }
    return found;
}

static void add_wait(struct kept_call *kept, const struct sighting *seen)
{
    kept->call.blocked_ns += seen->ns;
    each (wait, kept->waits) {
        if (wait->futex == seen->reason.futex && wait->system_call == seen->reason.system_call) {
            wait->count++;
            wait->ns += seen->ns;
            return;
        }
    }
    if (arrlen(kept->waits) < MAX_CALL_WAITS)
        arrput(kept->waits,
               ((struct call_wait){seen->reason.futex, seen->ns, seen->reason.system_call, 1}));
}

/* The call is known to have lasted from `start` to `end`, and probably went on for `beyond_ns`. */
static void keep_run(struct session *session, const struct calling_thread *thread, u64 start,
                     u64 end, u64 beyond_ns)
{
    const struct sighting *first = thread->sightings, *last;
    const struct sighting *limit = first + arrlen(thread->sightings);
    struct kept_call kept = {
        .call = {.pid = session->processes[thread->process]->pid,
                 .tid = thread->key,
                 .start_ns = start,
                 .duration_ns = end - start + beyond_ns,
                 .estimated = true},
        .process = thread->process,
    };
    bool is_placed = false;

    if (end - start <= MAX(session->options->slower_ns, SHORTEST_RUN_NS) ||
        end < session->started_at)
        return;
    while (first < limit && first->time_ns < start)
        first++;
    for (last = first; last < limit && last->time_ns <= end; last++) {
        is_placed |= last->kind != SEEN_PREEMPTED;
        if (last->kind == SEEN_BLOCKED)
            add_wait(&kept, last);
        else if (last->kind == SEEN_PREEMPTED)
            kept.call.preempted_ns += last->ns;
    }
    if (!is_placed)
        return;
    session->slow_calls->estimated_over_threshold++;
    keep_sampled_call(session, kept, first, last - first);
}

void long_runs_close(struct session *session, struct calling_thread *thread)
{
    struct long_run run = thread->run;
    u64 proven_ns = run.last_seen_at - run.proven_from;

    if (!run.witness)
        return;
    /* What came before the witness was in is believed for as long as it has been borne out. */
    if (run.last_seen_at > run.proven_from)
        keep_run(session, thread, MAX(run.began_at, run.proven_from - proven_ns), run.last_seen_at,
                 MIN(session->sample_period_ns / 2, proven_ns));
    thread->run.witness = 0;
    arrclear(thread->sightings);
}

static void open_run(struct session *session, struct calling_thread *thread, u32 witness,
                     u64 time_ns, bool saw_it_begin)
{
    thread->run = (struct long_run){
        .witness = witness,
        .began_at = time_ns,
        .last_seen_at = time_ns,
        .proven_from = saw_it_begin ? time_ns : now_ns(),
        .lost_events = session->kernel.counters->lost_events,
        .steady_roots = site_gauge(session, witness)->steady_roots,
    };
    for (ptrdiff_t i = arrlen(thread->sightings) - 1;
         i >= 0 && !saw_it_begin && find_witness(session, thread->sightings[i].node, witness); i--)
        thread->run.began_at = thread->sightings[i].time_ns;
}

/* Not if a hit of the witness may have gone unseen. */
static bool run_goes_on(struct session *session, const struct long_run *run, u32 node)
{
    return run->witness && find_witness(session, node, run->witness) &&
           run->lost_events == session->kernel.counters->lost_events &&
           run->steady_roots == site_gauge(session, run->witness)->steady_roots;
}

/* A stack that cannot be walked is no proof that the call is over. */
static bool is_stray(struct long_run *run, u32 node)
{
    run->strays = node ? 0 : run->strays + 1;
    return run->witness && run->strays && run->strays < STRAYS_THAT_END_A_RUN;
}

static bool is_called_often(struct session *session, const struct sampled_node *node)
{
    const struct gauge *gauge = site_gauge(session, node->site);

    return node->site && session->plan->tables.points[node->point].callee &&
           gauge->state == GAUGE_HOT && !gauge->is_untried;
}

static bool is_within(const struct sampled_node *nodes, u32 id, u32 ancestor)
{
    while (id > ancestor)
        id = nodes[id].parent;
    return id == ancestor;
}

static bool can_have_witness(struct session *session, const struct sampled_node *node)
{
    return node->function && node->function->module && !node->function->is_rival &&
           !function_is_runtime(node->function) && !is_called_often(session, node);
}

/* Wants a witness for the function in which one sample best foretells the next. */
static void look_for_runs(struct session *session, u32 previous, u32 id)
{
    struct sampled_node *nodes = session->sampled->nodes;
    double all = (double)MAX(session->kernel.counters->samples_taken, 1), best = 0;
    bool has_witness = find_witness(session, id, 0);

    for (; id && nodes[id].parent; id = nodes[id].parent) {
        struct sampled_node *node = &nodes[id];
        double samples = (double)++node->samples_within, by_chance = samples / all, repeating;

        if (!is_within(nodes, previous, id))
            continue;
        repeating = (double)++node->repeated_samples / samples;
        if (repeating >= MAX(best, MIN((1 + by_chance) / 2, 3 * by_chance)) && !has_witness &&
            can_have_witness(session, node)) {
            best = repeating;
            session->slow_calls->wanted_witness = id;
        }
    }
}

static u32 last_sampled_node(const struct calling_thread *thread)
{
    for (ptrdiff_t i = arrlen(thread->sightings) - 1; i >= 0; i--) {
        if (thread->sightings[i].kind == SEEN_RUNNING)
            return thread->sightings[i].node;
    }
    return 0;
}

/* What it has of a call that BPF timed is of no more use. */
static struct calling_thread *untimed_thread(struct session *session, u32 process, u32 tid)
{
    struct calling_thread *thread = calling_thread(session, process, tid);

    if (thread->call)
        arrclear(thread->sightings);
    thread->call = 0;
    return thread;
}

static void take_hit(struct session *session, struct calling_thread *thread,
                     const struct sample_event *hit, u32 node, bool is_recursive)
{
    u64 time_ns = hit->event.time_ns;

    if ((hit->site != thread->run.witness || is_recursive) &&
        run_goes_on(session, &thread->run, node)) {
        thread->run.last_seen_at = time_ns;
        return;
    }
    long_runs_close(session, thread);
    arrclear(thread->sightings);
    if (hit->window || !find_witness(session, node, hit->site))
        return;
    open_run(session, thread, hit->site, time_ns, true);
    add_sighting(thread, (struct sighting){.time_ns = time_ns, .kind = SEEN_PASSING, .node = node});
}

void long_runs_take_stack(struct session *session, const struct sample_event *sample, u32 node,
                          bool is_recursive)
{
    struct calling_thread *thread;
    u64 time_ns = sample->event.time_ns;
    u32 witness;

    if (!session->kernel.slow_calls->limit)
        return;
    if (sample->event.kind == EVENT_CALL_STACK) {
        hmput(session->slow_calls->sleeping_places, sample->target, node);
        return;
    }
    thread = untimed_thread(session, sample->event.process, sample->event.tid);
    if (sample->site != thread->run.witness && is_stray(&thread->run, node))
        return;
    if (sample->event.kind == EVENT_HIT) {
        take_hit(session, thread, sample, node, is_recursive);
        return;
    }
    look_for_runs(session, last_sampled_node(thread), node);
    if (!run_goes_on(session, &thread->run, node)) {
        long_runs_close(session, thread);
        witness = find_witness(session, node, 0);
        if (witness)
            open_run(session, thread, witness, time_ns, false);
    }
    thread->run.last_seen_at = time_ns;
    if (!node) {
        arrclear(thread->sightings);
        return;
    }
    add_sighting(thread, (struct sighting){.time_ns = time_ns, .node = node});
    session->slow_calls->in_a_call_at = time_ns;
}

void long_runs_take_pause(struct session *session, const struct pause_part *pause)
{
    struct calling_thread *thread = untimed_thread(session, pause->head.process, pause->head.tid);
    struct sighting seen = {
        pause->began_at, pause->ns, pause->place ? SEEN_BLOCKED : SEEN_PREEMPTED,
        hmget(session->slow_calls->sleeping_places, pause->place), pause->reason};

    if (!pause->place) {
        if (thread->run.witness)
            add_sighting(thread, seen);
    } else if (run_goes_on(session, &thread->run, seen.node)) {
        add_sighting(thread, seen);
        thread->run.last_seen_at = seen.time_ns + seen.ns;
    } else {
        /* One sleep needs no witness. */
        long_runs_close(session, thread);
        add_sighting(thread, seen);
        if (seen.node)
            keep_run(session, thread, seen.time_ns, seen.time_ns + seen.ns, 0);
        arrclear(thread->sightings);
    }
}

bool long_runs_explain_lull(struct session *session)
{
    struct slow_call_list *list = session->slow_calls;
    u64 now = now_ns();

    if (now - list->in_a_call_at > 8 * session->sample_period_ns)
        return false;
    if (now - list->last_lull_at > SECOND)
        list->first_lull_at = now;
    /* If it goes on, long calls are now the rule. */
    list->last_lull_at = now - list->first_lull_at < LONGEST_DELAY_NS ? now : 0;
    return list->last_lull_at;
}

void long_runs_govern(struct session *session)
{
    struct slow_call_list *list = session->slow_calls;
    struct governor *governor = &session->governing.governor;
    const struct sampled_node *node;
    u32 site;

    if (!list->wanted_witness || now_ns() < list->next_trial_at || !session->options->budget ||
        !session->started_at || !session->kernel.has_multi_links ||
        session->kernel.settings->roots_are_steady)
        return;
    node = &session->sampled->nodes[list->wanted_witness];
    list->wanted_witness = 0;
    site = plan_witness(node->function, node->depth);
    if (!site || !commit_plan(session))
        return;
    governor_make_steady(governor, site_gauge(session, site));
    apply_roles(session);
    take_turn(session, TRIAL_NS);
    settle_accounts(session);
    /* It is made even on credit, because the call will not wait; so trials get ever rarer. */
    list->next_trial_at = now_ns() + TRIAL_INTERVAL_NS * ++list->trials;
}
