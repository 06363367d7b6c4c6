/*
 * In a sampled trace counts come from the sites, the root's time from its own probes, and the split
 * of that time from timer samples and from the stacks at which threads went to sleep.
 */
#include "bpf/shared/histogram.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/accesses.h"
#include "user/trace/collection.h"
#include "user/trace/governing.h"
#include "user/trace/naming.h"
#include "user/trace/sampled_tree.h"

#include <math.h>

/* How far the cost of a trap may be from what was taken off a timed call. */
#define TRAP_ERROR 0.5

struct root_totals {
    double calls, least, most, calls_spread;
    double time_ns, blocked_ns, preempted_ns, error_ns;
    double samples, reported_blocked_ns;
};

/* Three standard errors of the mean rate, as a share of it. */
static double rate_spread(const struct governing *governing)
{
    double windows = governing->rate_windows, mean = windows ? governing->rate_sum / windows : 0;

    if (windows < 3 || mean <= 0)
        return 1;
    return 3 * sqrt(fmax(governing->rate_square_sum / windows - mean * mean, 0) / (windows - 1)) /
           mean;
}

static double mean_latency(const struct collection *collection, u32 context, double *timed)
{
    double sum = 0;

    each (entry, collection->latencies) {
        if (entry->key.context != context)
            continue;
        *timed += (double)entry->count;
        sum += (double)entry->count * (double)histogram_value(entry->key.bucket);
    }
    return *timed ? sum / *timed : 0;
}

/* A thread's part of a hot root's calls is its part of those in windows. */
static struct root_estimate estimate_of(struct session *session, u32 function, u32 tid)
{
    struct root_estimate estimate = hmgets(session->governing.root_estimates, function);
    double own = 0, all = 0;

    if (!tid)
        return estimate;
    for (u32 id = 1; id < kernel_context_count(&session->kernel); id++) {
        const struct context *context = kernel_context(&session->kernel, id);

        if (context->key.parent || (u32)context->key.callee != function ||
            context->key.point != session->governing.epoch + WINDOW_EPOCH)
            continue;
        all += (double)context->calls;
        own += context_thread(context) == tid ? (double)context->calls : 0;
    }
    estimate.calls *= own ? own / all : 0;
    estimate.least *= own == all;
    return estimate;
}

static void add_root_context(struct collection *collection, u32 id, struct root_totals *totals,
                             struct call_node *node)
{
    struct session *session = collection->session;
    const struct context *context = kernel_context(&session->kernel, id);
    u32 function = context->key.callee;
    double scale = 1, timed = 0, time_ns = (double)MAX(context->self_ns, 0);
    double error_ns = (double)context->probe_ns * TRAP_ERROR;

    if (context->key.point != session->governing.epoch) {
        double calls = estimate_of(session, function, context_thread(context)).calls;

        scale = context->calls ? calls / (double)context->calls : 0;
        time_ns = mean_latency(collection, id, &timed) * calls;
        error_ns = session->kernel.settings->cheap_hit_ns * TRAP_ERROR * calls;
        collection->latency_weight[id] = timed ? calls / timed : 0;
    } else {
        totals->calls += (double)context->calls;
        totals->least += (double)context->calls;
        totals->most += (double)context->calls;
    }
    totals->time_ns += time_ns;
    totals->error_ns += error_ns;
    totals->blocked_ns += (double)context->blocked_ns * scale;
    totals->preempted_ns += (double)context->preempted_ns * scale;
    node->unwound += llround(context->unwound * scale);
    node->max_ns = MAX(node->max_ns, context->max_ns);
}

static void add_root_calls(struct session *session, const struct sampled_node *sampled,
                           struct root_totals *totals, struct call_node *node)
{
    struct root_estimate estimate = estimate_of(session, sampled->function->id, sampled->tid);
    double spread = rate_spread(&session->governing),
           most = totals->most + estimate.most * (1 + spread);

    node->calls += llround(totals->calls + estimate.calls);
    node->calls_min += llround(totals->least + estimate.least * fmax(1 - spread, 0));
    node->calls_max = (double)node->calls_max + most < (double)UNBOUNDED / 2
                          ? node->calls_max + llround(most)
                          : UNBOUNDED;
    node->estimated |= session->governing.root_was_hot;
    totals->calls_spread =
        estimate.calls ? 1 - estimate.least * fmax(1 - spread, 0) / estimate.calls : 0;
    node->latency_error_ns = llround(totals->error_ns / fmax(totals->calls + estimate.calls, 1));
}

/* For a very short root, its share of the samples says more than its calls times its latency. */
static void prefer_sampled_time(const struct session *session, struct root_totals *totals)
{
    double taken = (double)session->kernel.counters->samples_taken;
    double ns_a_sample = taken ? session->governing.sampled_cpu_ns / taken : 0;
    double error_ns = 2 * sqrt(totals->samples + 1) * ns_a_sample;

    totals->error_ns += totals->calls_spread * totals->time_ns;
    if (ns_a_sample <= 0 || (totals->time_ns && error_ns >= totals->error_ns))
        return;
    totals->time_ns = totals->samples * ns_a_sample + totals->blocked_ns + totals->preempted_ns;
    totals->error_ns =
        error_ns + totals->calls_spread * (totals->blocked_ns + totals->preempted_ns);
}

static void add_callee_calls(struct session *session, const struct sampled_node *sampled,
                             struct call_node *node)
{
    bool by_entry = sampled->entry_site &&
                    (!sampled->site || site_gauge(session, sampled->entry_site)->is_exact);
    u32 site = by_entry ? sampled->entry_site : sampled->site;
    struct estimate estimate = {};

    if (site)
        estimate = governor_estimate(&session->governing.governor, site_gauge(session, site),
                                     by_entry ? (double)sampled->entries : sampled->steady_calls,
                                     by_entry ? 0 : sampled->window_calls);
    node->calls += llround(estimate.count);
    node->estimated |= !estimate.is_exact || session->kernel.tables.sites[site].lost_hits;
    /* A stack has shown it, so it was called, though perhaps never while its site was in. */
    node->counted &= estimate.is_known && node->calls;
}

static void add_time(const struct sampled_node *sampled, const struct root_totals *totals,
                     struct call_node *node)
{
    double blocked_ns = fmin(totals->blocked_ns, totals->time_ns),
           awake_ns = totals->time_ns - blocked_ns;
    double share = totals->samples ? (double)sampled->samples / totals->samples : !sampled->parent;
    double blocked_share = totals->reported_blocked_ns
                               ? (double)sampled->blocked_ns / totals->reported_blocked_ns
                               : !sampled->parent;
    double share_error =
        totals->samples ? 2 * sqrt((double)sampled->samples + 1) / totals->samples : 1;

    node->self_ns += llround(awake_ns * share + blocked_ns * blocked_share);
    node->blocked_ns += llround(blocked_ns * blocked_share);
    node->preempted_ns += llround(fmin(totals->preempted_ns, awake_ns) * share);
    node->self_error_ns += llround(totals->error_ns * share);
    node->sampling_error_ns = hypot(node->sampling_error_ns, awake_ns * fmin(share_error, 1));
}

static bool is_sampled_root(const struct session *session, const struct context *context)
{
    return !context->key.parent && context->key.callee &&
           context->key.point - session->governing.epoch <= WINDOW_EPOCH;
}

/* What only the warm-up saw has no figures, and gets no row. */
static bool *nodes_with_figures(const struct sampled_tree *tree)
{
    bool *kept = NEW_ARRAY(bool, arrlen(tree->nodes) + 1);

    for (ptrdiff_t id = arrlen(tree->nodes) - 1; id > 0; id--) {
        const struct sampled_node *node = &tree->nodes[id];

        kept[id] |= !node->parent || node->steady_calls || node->window_calls || node->samples ||
                    node->blocked_ns || node->entries;
        kept[node->parent] |= kept[id];
    }
    return kept;
}

void collect_sampled_part(struct collection *collection)
{
    struct session *session = collection->session;
    struct sampled_tree *tree = session->sampled;
    AUTO_FREE struct root_totals *totals = nullptr;
    AUTO_FREE ptrdiff_t *draft_of = nullptr;
    AUTO_FREE u32 *root_of = nullptr;
    AUTO_FREE bool *kept = nullptr;
    AUTO_ARRFREE u32 *contexts = nullptr;

    if (!session->snapshots.is_taking)
        sampled_revise_guesses(session);
    for (u32 id = 1; id < arrlenu(collection->draft_of); id++) {
        if (is_sampled_root(session, kernel_context(&session->kernel, id)))
            arrput(contexts, id);
    }
    each (id, contexts)
        sampled_root(session, kernel_context(&session->kernel, *id));
    totals = NEW_ARRAY(struct root_totals, arrlen(tree->nodes) + 1);
    draft_of = NEW_ARRAY(ptrdiff_t, arrlen(tree->nodes) + 1);
    root_of = NEW_ARRAY(u32, arrlen(tree->nodes) + 1);
    kept = nodes_with_figures(tree);
    draft_of[0] = -1;
    for (u32 id = 1; id < arrlenu(tree->nodes); id++) {
        struct sampled_node *node = &tree->nodes[id];

        if (!kept[id])
            continue;
        describe_call(session, node->point, node->function, !node->parent, &node->details);
        node->details.tid = node->tid;
        draft_of[id] = find_draft(collection, draft_of[node->parent], &node->details);
        root_of[id] = node->parent ? root_of[node->parent] : id;
        totals[root_of[id]].samples += (double)node->samples;
        totals[root_of[id]].reported_blocked_ns += (double)node->blocked_ns;
    }
    each (id, contexts) {
        u32 root = sampled_root(session, kernel_context(&session->kernel, *id));

        collection->draft_of[*id] = draft_of[root];
        add_root_context(collection, *id, &totals[root], collection->drafts[draft_of[root]].node);
    }
    for (u32 id = 1; id < arrlenu(tree->nodes); id++) {
        const struct sampled_node *sampled = &tree->nodes[id];
        struct call_node *node = kept[id] ? collection->drafts[draft_of[id]].node : nullptr;

        if (!node)
            continue;
        if (sampled->parent) {
            add_callee_calls(session, sampled, node);
        } else {
            add_root_calls(session, sampled, &totals[id], node);
            prefer_sampled_time(session, &totals[id]);
        }
        node->recursive |= sampled->folds_to != id;
        add_time(sampled, &totals[root_of[id]], node);
        give_accesses(session, &sampled->details, node);
    }
}
