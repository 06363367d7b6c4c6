#include "user/trace/collect.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/flow.h"
#include "user/profile/percentiles.h"
#include "user/trace/accesses.h"
#include "user/trace/callers.h"
#include "user/trace/collection.h"
#include "user/trace/naming.h"

#include <bpf/bpf.h>
#include <math.h>

/* How far the cost of a trap in the target may be from the calibrated one. */
#define CALIBRATION_ERROR 0.15
/* A call that is predicted begins, and may end, at the site before it. */
#define PREDICTION_NS 20
/* A first hit finds nothing of the trap in the caches. */
#define COLD_TRAP_NS 1000

ptrdiff_t find_draft(struct collection *collection, ptrdiff_t parent,
                     const struct context_details *details)
{
    struct call_node *parent_node = parent < 0 ? nullptr : collection->drafts[parent].node;
    struct node_key key = {parent_node,
                           details->function,
                           details->module,
                           call_site(collection->session, details),
                           details->callee ? details->callee->address : 0,
                           details->tid};
    ptrdiff_t known = hmgeti(collection->draft_by_key, key);
    struct call_node *node;

    if (known >= 0)
        return collection->draft_by_key[known].value;
    node = profile_add_node(collection->session->profile, parent_node);
    node->function = details->function;
    node->module = details->module;
    node->site = key.site;
    node->inlined = name_inlined_calls(collection->session, details);
    node->offset = key.address;
    node->tid = details->tid;
    node->pid = details->tid ? callers_pid_of(collection->session, details->tid) : 0;
    node->counted = true;
    arrput(collection->drafts, ((struct draft){.node = node, .parent = parent}));
    hmput(collection->draft_by_key, key, arrlen(collection->drafts) - 1);
    return arrlen(collection->drafts) - 1;
}

static bool may_call(const struct function *function)
{
    if (function->flags & FUNCTION_RUNTIME)
        return function->flags & FUNCTION_CALLS_BACK;
    if (!function->flow)
        return !(function->flags & FUNCTION_LEAF);
    each (node, function->flow->nodes) {
        if (node_is_call(node) || node->flags & NODE_LEAVES)
            return true;
    }
    return false;
}

static ptrdiff_t merge_context(struct collection *collection, u32 id)
{
    struct session *session = collection->session;
    const struct context *context = kernel_context(&session->kernel, id);
    ptrdiff_t parent = context->key.parent ? collection->draft_of[context->key.parent] : -1, index;
    const struct context_details *details;
    struct draft *draft;

    if (!context->calls ||
        (context->key.parent ? parent < 0 : context->key.point != session->epoch))
        return -1;
    details = context_details(session, id);
    if (details->is_label) {
        /* A jump within the caller that could not be told from a tail call at the time. */
        collection->drafts[parent].self_ns += (double)context->self_ns;
        session->unprobed_jumps += context->calls;
        return -1;
    }
    index = find_draft(collection, parent, details);
    draft = &collection->drafts[index];
    draft->node->calls += context->calls;
    draft->node->unwound += context->unwound;
    draft->node->blocked_ns += context->blocked_ns;
    draft->node->preempted_ns += context->preempted_ns;
    draft->node->recursive |= context->folds_to != id;
    draft->node->max_ns = MAX(draft->node->max_ns, context->max_ns);
    draft->self_ns += (double)context->self_ns;
    draft->error_ns += (double)context->probe_ns * CALIBRATION_ERROR + COLD_TRAP_NS +
                       (double)context->calls * PREDICTION_NS;
    /* All the time of a chain goes to the call that it ends in. */
    if (session_is_exact(session))
        draft->error_ns += (double)(MAX(context->self_ns, 0) + context->lookahead_ns);
    if (context->key.callee & (CALLEE_IS_ADDRESS | CALLEE_UNPROBED) && may_call(details->callee) &&
        context->depth < session->options->max_depth) {
        draft->unprobed_calls += context->calls;
        draft->unprobed_ns += (double)context->self_ns;
    }
    return index;
}

/* The accesses of a context that has no node belong to the nearest caller that has one. */
static void merge_accesses(struct collection *collection)
{
    struct session *session = collection->session;
    ptrdiff_t count = MIN(arrlen(session->contexts), arrlen(collection->draft_of));
    AUTO_FREE struct call_node **nodes = NEW_ARRAY(struct call_node *, count + 1);

    for (u32 id = 1; id < count; id++) {
        ptrdiff_t draft = collection->draft_of[id];

        nodes[id] = draft < 0 ? nodes[kernel_context(&session->kernel, id)->key.parent]
                              : collection->drafts[draft].node;
        if (nodes[id])
            give_accesses(session, &session->contexts[id], nodes[id]);
    }
}

/* Moves the time that a callee was given after it had returned to the caller that spent it. */
static void settle_dispute(struct collection *collection, u32 id)
{
    const struct context *context = kernel_context(&collection->session->kernel, id);
    u32 rival_id = context->rival; /* in a snapshot it may be newer than the drafts */
    ptrdiff_t rival = context->rival_samples && rival_id < arrlenu(collection->draft_of)
                          ? collection->draft_of[rival_id]
                          : -1;
    struct draft *draft = &collection->drafts[collection->draft_of[id]];
    double disputed = (double)MAX(context->disputed_ns, 0);
    double samples = context->own_samples + context->rival_samples;
    double period_ns = (double)collection->session->sample_period_ns;
    double moved = samples ? disputed * context->rival_samples / samples : 0;
    double error =
        fmin(disputed, period_ns * sqrt(MIN(context->own_samples, context->rival_samples) + 1));

    draft->error_ns += error;
    if (rival < 0)
        return;
    draft->self_ns -= moved;
    collection->drafts[rival].self_ns += moved;
}

static void scale_draft(struct collection *collection, struct draft *draft)
{
    struct call_node *node = draft->node;
    double scale = draft->parent < 0 ? 1 : collection->drafts[draft->parent].scale;
    double probed = (double)(node->calls - draft->unprobed_calls);
    struct profile *profile = collection->session->profile;

    draft->scale = scale;
    if (draft->unprobed_calls && probed) {
        /* The calls that ran before their probes arrived are taken to be like the rest. */
        draft->scale *= (double)node->calls / probed;
        draft->self_ns = (draft->self_ns - draft->unprobed_ns) * (double)node->calls / probed;
    } else if (draft->unprobed_calls) {
        profile_notef(profile,
                      "what %s called is missing: it ran only before its "
                      "probes arrived",
                      node->function);
    }
    node->estimated = scale > 1;
    node->calls = llround((double)node->calls * scale);
    node->unwound = llround((double)node->unwound * scale);
    draft->self_ns *= scale;
    node->self_error_ns = llround(draft->error_ns * scale);
    node->calls_min = node->calls_max = node->calls;
}

/*
 * Noise in the probes' cost leaves some self times below zero. Rounding them all up would inflate
 * the totals, so each subtree keeps its measured total and its parts shrink to fit.
 */
static void fit_self_times(struct collection *collection)
{
    ptrdiff_t count = arrlen(collection->drafts);
    AUTO_FREE double *measured = NEW_ARRAY(double, count), *parts = NEW_ARRAY(double, count);
    AUTO_FREE double *shrink = NEW_ARRAY(double, count);

    for (ptrdiff_t i = count - 1; i >= 0; i--) {
        const struct draft *draft = &collection->drafts[i];

        measured[i] += draft->self_ns;
        parts[i] += fmax(draft->self_ns, 0);
        if (draft->parent >= 0) {
            measured[draft->parent] += measured[i];
            parts[draft->parent] += fmax(measured[i], 0);
        }
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        const struct draft *draft = &collection->drafts[i];
        double total = fmax(measured[i], 0) * (draft->parent < 0 ? 1 : shrink[draft->parent]);

        shrink[i] = parts[i] > 0 ? total / parts[i] : 0;
        draft->node->self_ns = llround(fmax(draft->self_ns, 0) * shrink[i]);
        /* What this moved is in doubt too. */
        if (draft->self_ns > 0)
            draft->node->self_error_ns =
                MAX(draft->node->self_error_ns, (u64)llround(draft->self_ns * (1 - shrink[i])));
    }
}

/* A thread that sleeps may be waiting for another thread, or a child, that is waiting for fnbpf. */
static void doubt_blocked_times(struct collection *collection)
{
    double held_ns = (double)MAX(collection->session->answering_ns,
                                 collection->session->kernel.counters->held_ns);
    double blocked_ns = 0;

    each (draft, collection->drafts)
        blocked_ns += (double)draft->node->blocked_ns;
    each (draft, blocked_ns ? collection->drafts : nullptr)
        draft->node->self_error_ns +=
            llround((double)draft->node->blocked_ns * fmin(held_ns / blocked_ns, 1));
}

static void collect_latencies(struct collection *collection)
{
    each (entry, collection->latencies) {
        u32 context = entry->key.context;
        ptrdiff_t index =
            context < arrlen(collection->draft_of) ? collection->draft_of[context] : -1;

        if (index < 0)
            continue;
        arrput(collection->drafts[index].node->latencies,
               ((struct latency_bucket){
                   entry->key.bucket, (double)entry->count * collection->latency_weight[context]}));
        collection->drafts[index].node->timed_calls += entry->count;
    }
    each (draft, collection->drafts)
        find_percentiles(draft->node);
}

static struct latency_count *read_latencies(int map)
{
    struct latency_count entry, *all = nullptr;
    struct latency_key *previous = nullptr;

    for (; !bpf_map_get_next_key(map, previous, &entry.key); previous = &entry.key) {
        if (!bpf_map_lookup_elem(map, &entry.key, &entry.count))
            arrput(all, entry);
    }
    return all;
}

/* A root that was never called still gets its row, unless it is one of many that a glob found. */
static void add_idle_roots(struct collection *collection)
{
    struct session *session = collection->session;
    struct profile *profile = session->profile;
    bool any_called = profile->roots;

    each (root, session->roots) {
        const struct function *function = (*root);
        struct context_details details = {};
        bool is_listed = false;

        if (any_called && arrlen(session->roots) > arrlen(session->options->roots))
            return;
        describe_call(session, 0, function, true, &details);
        each (node, profile->roots)
            is_listed |= (*node)->function == details.function;
        if (!is_listed)
            find_draft(collection, -1, &details);
    }
}

void collect_tree(struct session *session)
{
    struct collection collection = {.session = session,
                                    .latencies = read_latencies(session->kernel.latencies)};
    u32 count = kernel_context_count(&session->kernel);

    arrput(collection.draft_of, -1);
    for (u32 id = 1; id < count; id++) {
        ptrdiff_t draft = merge_context(&collection, id);

        arrput(collection.draft_of, draft);
    }
    for (u32 id = 1; id < count; id++) {
        if (collection.draft_of[id] >= 0 && kernel_context(&session->kernel, id)->disputed_ns)
            settle_dispute(&collection, id);
    }
    each (draft, collection.drafts)
        scale_draft(&collection, draft);
    fit_self_times(&collection);
    doubt_blocked_times(&collection);
    while (arrlenu(collection.latency_weight) < count)
        arrput(collection.latency_weight, 1);
    if (session->governing.epoch)
        collect_sampled_part(&collection);
    merge_accesses(&collection);
    add_idle_roots(&collection);
    collect_latencies(&collection);
    arrfree(collection.latencies);
    arrfree(collection.latency_weight);
    arrfree(collection.drafts);
    arrfree(collection.draft_of);
    hmfree(collection.draft_by_key);
}
