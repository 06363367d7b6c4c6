/*
 * A trace begins in full: every site is in, and BPF keeps a shadow stack. If that costs more than
 * the budget, the trace becomes *sampled* for good. Each call site then stands alone and reports
 * its hits with their stacks, so any of them can be taken out without harm to the others' counts.
 */
#include "user/trace/governing.h"

#include "bpf/shared/allocators.h"
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/meter.h"
#include "user/trace/plugging.h"
#include "user/trace/priority.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/turns.h"
#include "user/trace/windows.h"

#include <math.h>
#include <string.h>

#define STACK_COPY_NS 1500
#define FIRST_BATCH 8
#define LARGEST_BATCH 256
#define LOOK_AT_BATCH_NS (MILLISECOND / 2)
#define RANKS_SETTLED_FIRST 3
#define RANK_OF_IDLE_CODE 2
/* Taking more than this out of a busy process at the end would cost over a tenth of that second. */
#define MAX_STEADY_SITES 2500

static double hit_ns(const struct session *session, const struct site *site)
{
    return site->flags & SITE_STEPPED ? session->kernel.settings->stepped_hit_ns
                                      : session->kernel.settings->cheap_hit_ns;
}

/* Sites in functions that are known to run go first, and those nearest the root before others. */
static u32 rank_of(const struct function *function)
{
    return MIN(function->depth, 1000) + (function->is_running ? 0 : RANK_OF_IDLE_CODE);
}

static void observe_gauges(struct session *session)
{
    struct governor *governor = &session->governing.governor;
    double shared_ns[FIRST_SITE_GAUGE] = {};

    site_gauge(session, arrlen(session->plan->sites));
    for (u32 id = 1; id < arrlen(session->is_plugged); id++) {
        if (session->is_plugged[id] && !site_is_only_watched(&session->kernel.tables.sites[id]))
            governor_observe(governor, FIRST_SITE_GAUGE + id,
                             site_hits(&session->kernel.tables.sites[id]));
    }
    each (id, session->governing.shared_sites) {
        const struct site *site = &session->kernel.tables.sites[*id];

        shared_ns[site->role & ROLE_ROOT ? ROOT_GAUGE : LOCK_GAUGE] +=
            (double)site_hits(site) * hit_ns(session, site);
    }
    for (u32 i = 0; i < FIRST_SITE_GAUGE; i++)
        governor_observe(governor, i, (u64)(shared_ns[i] / session->kernel.settings->cheap_hit_ns));
}

static void count_steady_roots(struct session *session)
{
    struct governing *governing = &session->governing;
    u64 begun = MIN(session->kernel.counters->roots_begun, session->kernel.settings->max_roots);

    if (session->kernel.settings->roots_are_steady && begun > governing->roots_begun)
        governing->governor.roots += (double)(begun - governing->roots_begun);
    governing->roots_begun = begun;
}

static void make_root_hot(struct session *session)
{
    struct governing *governing = &session->governing;
    volatile struct settings *settings = session->kernel.settings;

    settings->roots_are_steady = false;
    settings->root_generation++;
    settings->epoch = governing->epoch + WINDOW_EPOCH;
    governing->root_was_hot = true;
    begin_estimating_roots(session);
    governor_make_hot(&governing->governor, &governing->governor.gauges[LOCK_GAUGE]);
}

void make_root_steady(struct session *session)
{
    struct governing *governing = &session->governing;

    governor_make_steady(&governing->governor, &governing->governor.gauges[ROOT_GAUGE]);
    apply_roles(session);
    estimate_roots(session);
    count_steady_roots(session);
    session->kernel.settings->epoch = governing->epoch;
    session->kernel.settings->roots_are_steady = true;
}

static bool wants_plug(const struct governing *governing, const struct site *site)
{
    const struct gauge *gauges = governing->governor.gauges;

    return site->flags & (SITE_IS_HOOK | SITE_CALIBRATION | SITE_IS_WATCHED) ||
           site->role & (ROLE_STEADY | ROLE_WINDOW) ||
           (site->role & ROLE_ROOT &&
            (gauges[ROOT_GAUGE].state == GAUGE_STEADY || governing->window_kind > WINDOW_OF_RATE ||
             (governing->window_kind == WINDOW_OF_RATE && site->enters))) ||
           (site->role & ROLE_LOCK && (gauges[LOCK_GAUGE].state == GAUGE_STEADY ||
                                       governing->window_kind == WINDOW_OF_LOCKS));
}

void apply_roles(struct session *session)
{
    AUTO_ARRFREE u32 *plug = nullptr, *unplug = nullptr;
    struct governing *governing = &session->governing;
    volatile struct settings *settings = session->kernel.settings;
    const struct gauge *gauges = governing->governor.gauges;

    if (gauges[ROOT_GAUGE].state == GAUGE_HOT && settings->roots_are_steady)
        make_root_hot(session);
    settings->locks_are_steady = gauges[LOCK_GAUGE].state == GAUGE_STEADY;
    settings->lock_epoch =
        settings->locks_are_steady ? session->epoch : governing->epoch + WINDOW_EPOCH;
    governing->steady_sites = 0;
    for (u32 id = 1; id < session->plan->published_sites; id++) {
        struct site *site = &session->kernel.tables.sites[id];
        bool is_steady = site_gauge(session, id)->state == GAUGE_STEADY, wanted;

        site->role = (site->role & ~ROLE_STEADY) | (is_steady ? ROLE_STEADY : 0);
        wanted = site->module && wants_plug(governing, site);
        governing->steady_sites += is_steady;
        if (wanted == site_is_plugged(session, id) || !site->module)
            continue;
        arrput(*(wanted ? &plug : &unplug), id);
        site_gauge(session, id)->hits = site_hits(site);
    }
    unplug_sites(session, unplug);
    plug_sites(session, plug);
}

void settle_accounts(struct session *session)
{
    struct governor *governor = &session->governing.governor;
    struct meter_reading reading = meter_read(session);

    if (session->kernel.settings->sampled)
        count_steady_roots(session);
    if (!session->options->budget)
        return;
    observe_gauges(session);
    governor_spend(governor, reading.elapsed_ns, reading.cost_ns);
    if (session->kernel.settings->sampled && governor_evict(governor))
        apply_roles(session);
}

/* Gives sites their roles as the plan grows. */
static void assign_roles(struct session *session, bool sampled)
{
    struct governing *governing = &session->governing;

    arrclear(governing->shared_sites);
    for (u32 id = 1; id < arrlen(session->plan->sites); id++) {
        const struct function *function = session->plan->sites[id].function;
        struct site *site = &session->kernel.tables.sites[id];
        struct gauge *gauge = site_gauge(session, id);
        u32 rival_of_depth = session->plan->sites[id].rival_of_depth;

        if (!function)
            continue;
        gauge->hit_ns = hit_ns(session, site) + (sampled ? STACK_COPY_NS : BPF_HIT_NS);
        gauge->rank = MIN(rank_of(function), rival_of_depth ?: ~0U);
        /* A rival that is hot is counted well enough by the windows of its call. */
        if (sampled && !(site->flags & SITE_STANDS_FOR_CALL && function->needs & NEED_CALLS) &&
            (!rival_of_depth || gauge->state == GAUGE_HOT))
            gauge->state = GAUGE_UNUSED, gauge->recent_hits = 0,
            session->plan->sites[id].rival_of_depth = 0;
        else if (sampled && gauge->state == GAUGE_UNUSED)
            gauge->state = GAUGE_WAITING;
        /* In code that is known to run, a site's first time in may as well be a window. */
        if (gauge->state == GAUGE_WAITING && function->is_running && session->options->budget &&
            session->started_at) {
            gauge->state = GAUGE_HOT;
            gauge->is_untried = true;
        }
        site->role = (site->role & ROLE_WINDOW) | plan_site_roles(session->plan, id) |
                     (gauge->state == GAUGE_STEADY ? ROLE_STEADY : 0);
        governing->has_locks |= site->role & ROLE_LOCK;
        if (site->role & (ROLE_ROOT | ROLE_LOCK))
            arrput(governing->shared_sites, id);
    }
    for (int i = 0; i < FIRST_SITE_GAUGE; i++)
        governing->governor.gauges[i].hit_ns = session->kernel.settings->cheap_hit_ns;
    while (arrlen(governing->reported_weight) < arrlen(session->plan->sites))
        arrput(governing->reported_weight, 0);
    each (root, session->roots)
        session->a_root_jumps |= (*root)->tail_calls != nullptr;
}

/* Sites that are in and stay in lose no call: BPF goes from one way of counting to the other. */
static void begin_sampling(struct session *session)
{
    struct governing *governing = &session->governing;
    struct governor *governor = &governing->governor;
    volatile struct settings *settings = session->kernel.settings;

    assign_roles(session, true);
    governor_restart(governor);
    governing->epoch = session->epoch + 1;
    governing->roots_begun_before_sampling = governing->roots_begun =
        session->kernel.counters->roots_begun;
    governing->began_at = now_ns();
    governing->sampled_cpu_ns = -target_own_cpu_ns(session, &(double){});
    settings->roots_are_steady = true;
    settings->sampled = true;
    settings->epoch = governing->epoch;
    if (session->options->budget)
        governor_evict(governor);
    apply_roles(session);
    plan_for_sampling(session->plan);
    commit_plan(session);
    /* The mutex functions had no entry sites until now. */
    governor->gauges[LOCK_GAUGE].is_exact &= !governing->has_locks || !governing->roots_begun;
}

bool govern_new_sites(struct session *session, const u32 *sites)
{
    struct governing *governing = &session->governing;

    if (session->kernel.settings->sampled || governing->is_starting)
        return true;
    governing->has_too_many_sites = arrlenu(session->plan->sites) > session->kernel.max_sites;
    if (governing->has_too_many_sites && session_needs_every_site(session)) {
        struct error error;

        fail(&error,
             "this trace needs more than %u probes, which takes uprobe multi links (Linux "
             "6.6.35 or 6.10); choose a smaller function",
             session->kernel.max_sites);
        return session_fail(session, &error);
    }
    if (governing->has_too_many_sites)
        return true;
    each (site, sites)
        site_gauge(session, *site)->state = GAUGE_STEADY;
    return plug_sites(session, sites);
}

/* Returns whether there were any that fitted. */
static bool plug_waiting_sites(struct session *session, u32 max_rank)
{
    struct governing *governing = &session->governing;
    AUTO_ARRFREE u32 *batch =
        governor_next_waiting(&governing->governor, FIRST_SITE_GAUGE, max_rank);
    ptrdiff_t room =
        (ptrdiff_t)MIN(session->kernel.max_sites / 2, MAX_STEADY_SITES) - governing->steady_sites;

    if (!batch || room <= 0)
        return false;
    arrsetlen(batch, (size_t)MIN(arrlen(batch), room));
    each (index, batch) {
        struct gauge *gauge = &governing->governor.gauges[*index];

        governor_make_steady(&governing->governor, gauge);
        gauge->is_exact = !governing->governor.roots && !governing->root_was_hot &&
                          session->kernel.counters->roots_begun == governing->roots_begun;
    }
    apply_roles(session);
    return true;
}

void govern_published_plan(struct session *session)
{
    bool sampled = session->kernel.settings->sampled;

    if (!session->plan->settings.is_governed)
        return;
    assign_roles(session, sampled);
    if (!sampled && session->governing.has_too_many_sites)
        begin_sampling(session);
    if (!sampled)
        return;
    apply_roles(session);
    /* No budget holds these back, and a launched command is waiting for them. */
    while (!session->options->budget && plug_waiting_sites(session, ~0U))
        continue;
}

/* A short turn of its own, so that a hot site is found before it has cost much. */
static void look_at_new_sites(struct session *session)
{
    take_turn(session, LOOK_AT_BATCH_NS);
    settle_accounts(session);
}

static u32 *sites_from_the_root_out(const struct session *session)
{
    AUTO_ARRFREE u64 *ranked = nullptr;
    u32 *sites = nullptr;

    for (u32 id = 1; id < arrlen(session->plan->sites); id++) {
        const struct function *function = session->plan->sites[id].function;
        const struct site *site = &session->kernel.tables.sites[id];

        if (function)
            arrput(
                ranked,
                (u64)(site->flags & SITE_IS_HOOK || site->role & ROLE_ROOT ? 0 : rank_of(function))
                        << 32 |
                    id);
    }
    arrsort(ranked, compare_keys);
    each (entry, ranked)
        arrput(sites, (u32)*entry);
    return sites;
}

void governing_start(struct session *session)
{
    struct governing *governing = &session->governing;
    const struct governor *governor = &governing->governor;
    AUTO_ARRFREE u32 *sites = sites_from_the_root_out(session);
    /* A few calls of a small graph are over before they can cost much, so they need no trial. */
    bool needs_trial = session->options->budget &&
                       !(session->options->max_roots && arrlen(sites) <= LARGEST_BATCH);
    ptrdiff_t done = 0, size = needs_trial ? FIRST_BATCH : arrlen(sites);
    bool affordable = true;

    governing->is_starting = false;
    meter_read(session);
    while (done < arrlen(sites) && affordable && !governing->has_too_many_sites &&
           !session->should_stop) {
        AUTO_ARRFREE u32 *batch = nullptr;

        while (done < arrlen(sites) && arrlen(batch) < size)
            arrput(batch, sites[done++]);
        govern_new_sites(session, batch);
        size = MIN(size * 2, LARGEST_BATCH);
        if (!needs_trial)
            break;
        /* Rewriting code costs too, but that is paid for by waiting. */
        do {
            look_at_new_sites(session);
            affordable =
                !governor->is_acute && governor_steady_load(governor) < governor->budget / 2;
        } while (affordable && governor->credit_ns < 0 && !session->should_stop);
    }
    if (!affordable)
        begin_sampling(session);
    govern_published_plan(session);
}

bool governing_is_settling(struct session *session)
{
    AUTO_ARRFREE u32 *near_root =
        governor_next_waiting(&session->governing.governor, FIRST_SITE_GAUGE, RANKS_SETTLED_FIRST);

    return near_root && session->options->budget;
}

void governing_restart(struct session *session)
{
    struct governing *governing = &session->governing;
    volatile struct settings *settings = session->kernel.settings;

    session->epoch = governing->epoch + WINDOW_EPOCH + 1;
    governing->epoch = session->epoch + 1;
    governing->root_was_hot = !settings->roots_are_steady;
    governing->roots_begun_before_sampling = governing->roots_begun = 0;
    governing->lock_window_roots = 0;
    governing->sampled_cpu_ns = -target_own_cpu_ns(session, &(double){});
    settings->epoch = governing->epoch + (governing->root_was_hot ? WINDOW_EPOCH : 0);
    governor_restart(&governing->governor);
    for (u32 id = 1; id < arrlen(session->plan->sites); id++)
        session->kernel.tables.sites[id].lost_hits = 0;
    sampled_reset(session->sampled);
    memset(governing->spent_on, 0, sizeof governing->spent_on);
    governing->ranks_have_changed = true;
    restart_root_estimates(session);
    apply_roles(session);
}

void govern(struct session *session)
{
    struct governing *governing = &session->governing;
    const struct governor *governor = &governing->governor;

    settle_accounts(session);
    if (session->options->budget && now_ns() >= governing->next_move_at) {
        keep_off_cpus_of((pid_t)session->profile->pid);
        governing->next_move_at = now_ns() + 200 * MILLISECOND;
    }
    if (!session->kernel.settings->sampled) {
        bool is_about_to_stop =
            session->kernel.counters->roots_ended >= session->kernel.settings->max_roots;

        if (session->options->budget && !is_about_to_stop && !governor_affords_everything(governor))
            begin_sampling(session);
        return;
    }
    /* The root's own calls matter most and are few, so they go in even on credit. */
    if (!session->started_at && session->options->budget && plug_waiting_sites(session, 0)) {
        look_at_new_sites(session);
        return;
    }
    /* Later they would be too late to be exact. Without an idle CPU they cost too much to plan. */
    if (!session->started_at && session->options->budget && session->kernel.has_multi_links &&
        !session->meter.crowded_cpus)
        sampled_plan_rivals(session, RANKS_SETTLED_FIRST);
    if (arrlen(session->plan->queue) || governing->ranks_have_changed)
        commit_plan(session);
    governing->ranks_have_changed = false;
    if (!session->options->budget)
        return;
    /* Without the root's rate no figure is worth anything, so that is measured even on credit. */
    if (!session->kernel.settings->roots_are_steady && now_ns() >= governing->next_rate_at) {
        run_root_windows(session);
        return;
    }
    if (governor->credit_ns <= 0)
        return;
    /* Sites in code that has not been seen to run get a third of what the windows of calls get. */
    if ((governing->spent_on[NO_WINDOW] * 3 <= governing->spent_on[WINDOW_OF_CALLS] ||
         !session->started_at) &&
        plug_waiting_sites(session, session->started_at ? ~0U : RANKS_SETTLED_FIRST)) {
        double before = session->meter.total_ns;

        look_at_new_sites(session);
        governing->spent_on[NO_WINDOW] += session->meter.total_ns - before;
    } else if (now_ns() >= governing->next_window_at && !run_next_window(session)) {
        governing->spent_on[NO_WINDOW] = 0;
    }
}

void governing_stop(struct session *session)
{
    meter_read(session);
    if (!session->kernel.settings->sampled)
        return;
    count_steady_roots(session);
    session->governing.sampled_cpu_ns += target_own_cpu_ns(session, &(double){});
    if (!session->kernel.settings->roots_are_steady)
        estimate_roots(session);
}

void governing_destroy(struct governing *governing)
{
    governor_destroy(&governing->governor);
    arrfree(governing->reported_weight);
    arrfree(governing->shared_sites);
    hmfree(governing->root_estimates);
}
