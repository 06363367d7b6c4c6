#include "user/trace/windows.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/trace/events.h"
#include "user/trace/governing.h"
#include "user/trace/long_runs.h"
#include "user/trace/meter.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/turns.h"

#include <math.h>

#define POLL_NS (200 * MICROSECOND)
#define LONGEST_OPEN_NS (50 * MILLISECOND)
#define LONGEST_WAIT_NS SECOND
#define RATE_SHARE 0.06 /* of the budget, at the least */
#define LEAST_CPU_NS 50e3
/* How much cheaper and dearer a trap in the target may be than one in the calibration loop. */
#define TRAP_CHEAPER 0.25
#define TRAP_DEARER 1.0

static const struct {
    double share;   /* of what is spent on windows */
    double cost_ns; /* it closes after costing this much */
    u64 roots;      /* and seeing this many */
} kinds[WINDOW_KINDS] = {
    [WINDOW_OF_RATE] = {0.25, 0.4e6, 8},
    [WINDOW_OF_LATENCY] = {0.07, 0.4e6, 4},
    [WINDOW_OF_CALLS] = {0.61, 0.8e6, 1},
    [WINDOW_OF_LOCKS] = {0.07, 0.8e6, 1},
};

void begin_estimating_roots(struct session *session)
{
    double probe_ns;

    session->governing.counted_cpu_ns = target_own_cpu_ns(session, &probe_ns);
    session->governing.next_rate_at = 0;
}

void estimate_roots(struct session *session)
{
    struct governing *governing = &session->governing;
    const volatile struct counters *counters = session->kernel.counters;
    double probe_ns, cpu_ns = target_own_cpu_ns(session, &probe_ns);
    double span_ns = fmax(cpu_ns - governing->counted_cpu_ns, 0);
    double outer = (double)(counters->roots_begun - governing->roots_begun_before_sampling);
    /* The entry site also sees a root call itself. */
    double calls_ns = span_ns * (outer ? outer / (outer + (double)counters->nested_roots) : 1);

    governing->counted_cpu_ns += span_ns;
    for (ptrdiff_t i = 0; i < hmlen(governing->root_estimates); i++) {
        struct root_estimate *root = &governing->root_estimates[i];

        root->calls += root->rate * calls_ns;
        root->least += root->least_rate * calls_ns;
        root->most += calls_ns > 0 ? root->most_rate * calls_ns : 0;
        governing->governor.roots += root->rate * calls_ns;
    }
}

void restart_root_estimates(struct session *session)
{
    struct governing *governing = &session->governing;

    for (ptrdiff_t i = 0; i < hmlen(governing->root_estimates); i++)
        governing->root_estimates[i].calls = governing->root_estimates[i].least =
            governing->root_estimates[i].most = 0;
    governing->rate_sum = governing->rate_square_sum = governing->rate_windows = 0;
    begin_estimating_roots(session);
}

struct entry_site {
    const struct site *site;
    u64 hits;
};

static u64 entries_since(const struct entry_site *entries)
{
    u64 total = 0;

    each (entry, entries)
        total += site_hits(entry->site) - entry->hits;
    return total;
}

/* No second may cost more than twice the budget, whatever the window still waits for. */
static bool is_too_dear(struct session *session)
{
    return meter_peek(session) > session->options->budget * 0.5 * SECOND || session->should_stop;
}

static void stay_open(struct session *session, const struct entry_site *entries)
{
    enum window_kind kind = session->governing.window_kind;
    u64 began = now_ns(), roots = 0, open_ns = 0;

    while (open_ns < (roots || kind == WINDOW_OF_RATE ? LONGEST_OPEN_NS : 4 * LONGEST_OPEN_NS) &&
           !is_too_dear(session) &&
           (meter_peek(session) < kinds[kind].cost_ns || roots < kinds[kind].roots)) {
        /* Each look may take the target's CPU for a moment, so the first is timed to be the last.
         */
        take_turn(session, MIN(MAX(open_ns ? open_ns / 2.0 : kinds[kind].cost_ns * 1.2, POLL_NS),
                               2 * MILLISECOND));
        roots = entries ? entries_since(entries) : session->kernel.counters->window_roots_begun;
        open_ns = now_ns() - began;
        session->kernel.settings->traps_distort_samples =
            meter_peek(session) > 0.1 * (double)open_ns;
    }
}

static void record_rates(struct session *session, const struct entry_site *entries, double cpu_ns,
                         double probe_ns)
{
    struct governing *governing = &session->governing;
    double shortest_ns = cpu_ns - probe_ns * TRAP_DEARER, total_rate = 0;
    /* A root that is much quicker than a trap can come out at no time at all. */
    double likely_ns = fmax(cpu_ns, probe_ns / 30);

    each (entry, entries) {
        u32 function = entry->site->enters;
        struct root_estimate *root;

        if (hmgeti(governing->root_estimates, function) < 0)
            hmputs(governing->root_estimates, (struct root_estimate){.key = function});
        root = hmgetp(governing->root_estimates, function);
        root->rate = (double)entry->hits / likely_ns;
        root->least_rate = (double)entry->hits / (likely_ns + probe_ns * TRAP_CHEAPER);
        root->most_rate = shortest_ns > 0 ? (double)entry->hits / shortest_ns
                          : entry->hits   ? INFINITY
                                          : 0;
        total_rate += root->rate;
    }
    governing->rate_sum += total_rate;
    governing->rate_square_sum += total_rate * total_rate;
    governing->rate_windows++;
    governing->root_rate = total_rate * fmax(session->meter.busy, 0.01);
}

/* Only the entry sites are in, and they do nothing but count. */
static void measure_rate(struct session *session)
{
    struct governing *governing = &session->governing;
    AUTO_ARRFREE struct entry_site *entries = nullptr;
    double probe_before, probe_after, cpu_ns, load;
    u64 began = now_ns(), calls = 0;

    for (u32 id = 1; id < session->plan->published_sites; id++) {
        const struct site *site = &session->kernel.tables.sites[id];

        if (site->enters && session->plan->functions[site->enters]->flags & FUNCTION_ROOT)
            arrput(entries, (struct entry_site){.site = site});
    }
    cpu_ns = -target_own_cpu_ns(session, &probe_before);
    each (entry, entries)
        entry->hits = site_hits(entry->site);
    stay_open(session, entries);
    cpu_ns += target_own_cpu_ns(session, &probe_after);
    each (entry, entries)
        calls += entry->hits = site_hits(entry->site) - entry->hits;
    if (cpu_ns + probe_after - probe_before > LEAST_CPU_NS)
        record_rates(session, entries, cpu_ns, probe_after - probe_before);
    estimate_roots(session);
    load = (double)(calls + 2) *
           fmax(governing->root_call_ns, 2.0 * session->kernel.settings->cheap_hit_ns) /
           (double)(now_ns() - began);
    if (load < session->options->budget / 10 && !long_runs_explain_lull(session))
        make_root_steady(session);
}

/* Returns how many root calls ran in the window, or 0 if too many of them had not ended. */
static double watch_whole_root_calls(struct session *session)
{
    volatile struct settings *settings = session->kernel.settings;
    volatile struct counters *counters = session->kernel.counters;
    u64 began = now_ns();
    double unfinished;

    counters->window_roots_begun = counters->window_roots_ended = 0;
    settings->window = ++session->governing.window;
    settings->gate_is_open = true;
    stay_open(session, nullptr);
    settings->gate_is_open = false;
    while (counters->window_roots_ended < counters->window_roots_begun && !is_too_dear(session) &&
           now_ns() - began < LONGEST_WAIT_NS)
        take_turn(session, POLL_NS / 2 + (now_ns() - began) / 16);
    settings->window = 0;
    unfinished = (double)counters->window_roots_begun - (double)counters->window_roots_ended;
    if (!settings->roots_are_steady)
        settings->root_generation++;
    return unfinished * 10 > (double)counters->window_roots_ended
               ? 0
               : (double)counters->window_roots_ended + unfinished / 2;
}

static void close_window(struct session *session)
{
    session->governing.window_kind = NO_WINDOW;
    apply_roles(session);
    session->kernel.settings->traps_distort_samples = false;
}

static double current_root_rate(const struct session *session, double window_roots, u64 began)
{
    const struct governing *governing = &session->governing;

    return fmax(session->kernel.settings->roots_are_steady
                    ? governing->governor.roots / (double)(now_ns() - governing->began_at)
                    : governing->root_rate,
                window_roots / (double)(now_ns() - began));
}

static void count_calls(struct session *session, const u32 *group)
{
    struct governing *governing = &session->governing;
    struct sampled_tree *tree = session->sampled;
    struct site *sites = session->kernel.tables.sites;
    AUTO_ARRFREE u64 *hits_before = nullptr;
    u64 began = now_ns();
    double roots, rate;

    each (index, group)
        arrput(hits_before, site_hits(&sites[*index - FIRST_SITE_GAUGE]));
    roots = watch_whole_root_calls(session);
    rate = current_root_rate(session, roots, began);
    each (index, group)
        sites[*index - FIRST_SITE_GAUGE].role &= ~ROLE_WINDOW;
    each (index, group)
        hits_before[index - group] =
            site_hits(&sites[*index - FIRST_SITE_GAUGE]) - hits_before[index - group];
    close_window(session);
    while (consume_events(session))
        continue;
    each (index, group) {
        struct gauge *gauge = &governing->governor.gauges[*index];
        u32 site = *index - FIRST_SITE_GAUGE;
        double *weight = &governing->reported_weight[site];

        /* From what the reports add up to, to what each is to be multiplied by. */
        *weight = *weight ? sites[site].window_hits / *weight : 0;
        *weight *= roots ? governor_close_window(&governing->governor, gauge,
                                                 hits_before[index - group], roots, rate)
                         : 0;
        if (!roots)
            governor_void_window(&governing->governor, gauge,
                                 session->kernel.counters->window_roots_begun &&
                                     hits_before[index - group]);
        gauge->hits = site_hits(&sites[site]);
    }
    each (id, tree->in_this_window) {
        struct sampled_node *node = &tree->nodes[*id];

        node->window_calls += node->calls_in_this_window * governing->reported_weight[node->site];
        node->calls_in_this_window = 0;
    }
    arrclear(tree->in_this_window);
    apply_roles(session);
}

static void watch_locks(struct session *session)
{
    struct governing *governing = &session->governing;
    struct gauge *gauge = &governing->governor.gauges[LOCK_GAUGE];
    double roots;

    session->kernel.settings->locks_are_in_window = true;
    roots = watch_whole_root_calls(session);
    session->kernel.settings->locks_are_in_window = false;
    governing->lock_window_roots += roots ?: (double)session->kernel.counters->window_roots_begun;
    gauge->covered_until = governing->governor.roots;
}

static enum window_kind choose_kind(struct session *session, bool has_hot_calls)
{
    struct governing *governing = &session->governing;
    bool root_is_hot = !session->kernel.settings->roots_are_steady;
    bool wanted[WINDOW_KINDS] = {false, root_is_hot, root_is_hot, has_hot_calls,
                                 governing->has_locks &&
                                     !session->kernel.settings->locks_are_steady};
    enum window_kind best = NO_WINDOW;

    for (enum window_kind kind = WINDOW_OF_RATE; kind < WINDOW_KINDS; kind++) {
        if (wanted[kind] && (!best || governing->spent_on[kind] / kinds[kind].share <
                                          governing->spent_on[best] / kinds[best].share))
            best = kind;
    }
    /* A kind that is not wanted now saves nothing up for later. */
    for (enum window_kind kind = WINDOW_OF_RATE; kind < WINDOW_KINDS && best; kind++) {
        if (!wanted[kind])
            governing->spent_on[kind] =
                governing->spent_on[best] / kinds[best].share * kinds[kind].share;
    }
    return best;
}

static void run_window(struct session *session, enum window_kind kind, const u32 *group)
{
    struct governing *governing = &session->governing;
    double before = session->meter.total_ns;
    u64 began = now_ns();

    each (index, kind == WINDOW_OF_CALLS ? group : nullptr) {
        struct site *site = &session->kernel.tables.sites[*index - FIRST_SITE_GAUGE];

        site->role |= ROLE_WINDOW;
        site->window_hits = 0;
        governing->reported_weight[*index - FIRST_SITE_GAUGE] = 0;
    }
    governing->window_kind = kind;
    session->kernel.settings->traps_distort_samples = true;
    apply_roles(session);
    settle_accounts(session);
    if (kind == WINDOW_OF_RATE) {
        measure_rate(session);
    } else if (kind == WINDOW_OF_CALLS) {
        count_calls(session, group);
    } else if (kind == WINDOW_OF_LOCKS) {
        watch_locks(session);
    } else {
        double roots = watch_whole_root_calls(session);

        governing->root_call_ns = roots ? meter_peek(session) / roots : governing->root_call_ns;
    }
    close_window(session);
    settle_accounts(session);
    governing->spent_on[kind] += fmax(session->meter.total_ns - before, kinds[kind].cost_ns);
    governing->next_window_at = now_ns() + MIN(now_ns() - began, LONGEST_OPEN_NS);
    if (kind == WINDOW_OF_RATE)
        governing->next_rate_at =
            now_ns() + (u64)(fmax(session->meter.total_ns - before, kinds[kind].cost_ns) /
                             (session->options->budget * RATE_SHARE));
}

bool run_next_window(struct session *session)
{
    AUTO_ARRFREE u32 *group = governor_next_window(&session->governing.governor, FIRST_SITE_GAUGE);
    enum window_kind kind = choose_kind(session, group);

    if (kind)
        run_window(session, kind, group);
    return kind;
}

void run_root_windows(struct session *session)
{
    run_window(session, WINDOW_OF_RATE, nullptr);
    if (!session->kernel.settings->roots_are_steady &&
        (u64)session->governing.rate_windows % 4 == 1)
        run_window(session, WINDOW_OF_LATENCY, nullptr);
}
