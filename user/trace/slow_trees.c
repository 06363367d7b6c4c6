/* Gives the slowest calls their names, and sets each against the typical call. */
#include "user/trace/slow_trees.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/arguments.h"
#include "user/trace/callers.h"
#include "user/trace/long_runs.h"
#include "user/trace/naming.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/system_calls.h"

#include <string.h>

/* The culprit is the deepest node that has this much of what the call took beyond a typical one. */
#define CULPRIT_SHARE 0.5
#define SAMPLES_TO_BLAME 3
#define LARGEST_LOCK 56

struct branch {
    struct branch_key {
        ptrdiff_t parent;
        const char *function, *module, *site;
    } key;
    struct slow_node node;
    const struct call_node *overall; /* the same context in the profile's tree, or nullptr */
    double self_ns, total_ns;
    struct branch **children;
};

struct growth {
    struct session *session;
    struct kept_call *kept;
    struct branch *branches; /* a map; the root is the first, and parents come before children */
    struct id_by_address *branch_of;
};

static const struct call_node *find_overall(const struct growth *growth, struct branch_key key)
{
    const struct call_node *parent =
        key.parent < 0 ? nullptr : growth->branches[key.parent].overall;

    each (node, key.parent < 0 ? growth->session->profile->roots
                : parent       ? parent->children
                               : nullptr) {
        if ((*node)->function == key.function && (*node)->site == key.site &&
            (!(*node)->tid || (*node)->tid == growth->kept->call.tid))
            return *node;
    }
    return nullptr;
}

static ptrdiff_t find_branch(struct growth *growth, ptrdiff_t parent,
                             const struct context_details *details)
{
    struct branch branch = {
        .key = {parent, details->function, details->module, call_site(growth->session, details)}};

    /* A call has one root, even if a stack has shown another. */
    if (parent < 0 && growth->branches)
        return 0;
    if (hmgeti(growth->branches, branch.key) < 0) {
        branch.node = (struct slow_node){
            .function = branch.key.function, .module = branch.key.module, .site = branch.key.site};
        branch.overall = find_overall(growth, branch.key);
        hmputs(growth->branches, branch);
    }
    return hmgeti(growth->branches, branch.key);
}

static ptrdiff_t branch_of_context(struct growth *growth, u64 id)
{
    const struct context_details *details;
    ptrdiff_t branch;

    if (!id || hmgeti(growth->branch_of, id) >= 0)
        return id ? (ptrdiff_t)hmget(growth->branch_of, id) : -1;
    branch = branch_of_context(growth, kernel_context(&growth->session->kernel, id)->key.parent);
    details = context_details(growth->session, id);
    if (!details->is_label)
        branch = find_branch(growth, branch, details);
    hmput(growth->branch_of, id, branch);
    return branch;
}

static ptrdiff_t branch_of_sampled(struct growth *growth, u32 id)
{
    struct sampled_node *nodes = growth->session->sampled->nodes, *node;

    if (!id)
        return -1;
    node = &nodes[nodes[id].moved_to ?: id];
    describe_call(growth->session, node->point, node->function, !node->parent, &node->details);
    return find_branch(growth, branch_of_sampled(growth, node->parent), &node->details);
}

static void grow_branches(struct growth *growth)
{
    struct kept_call *kept = growth->kept;
    double unplaced_ns = (double)kept->call.duration_ns;

    branch_of_context(growth, kept->root_context);
    each (share, kept->shares) {
        ptrdiff_t index = kept->has_sampled_shares ? branch_of_sampled(growth, share->context)
                                                   : branch_of_context(growth, share->context);

        growth->branches[index].self_ns += (double)share->self_ns;
        if (!kept->has_sampled_shares &&
            !context_details(growth->session, share->context)->is_label)
            growth->branches[index].node.calls += share->calls;
        unplaced_ns -= (double)share->self_ns;
    }
    growth->branches[0].self_ns += unplaced_ns;
    growth->branches[0].node.calls = 1;
}

static int compare_branches(const void *left, const void *right)
{
    const struct branch *a = *(struct branch *const *)left, *b = *(struct branch *const *)right;

    return COMPARE(b->total_ns, a->total_ns) ?: COMPARE(a, b);
}

/* Noise in the probes' cost leaves some times below zero; the rest shrink to make up for it. */
static void add_up(struct growth *growth)
{
    struct branch *branches = growth->branches;
    double sum = 0;

    for (ptrdiff_t i = 0; i < hmlen(branches); i++)
        sum += branches[i].self_ns = MAX(branches[i].self_ns, 0);
    for (ptrdiff_t i = hmlen(branches) - 1; i >= 0; i--) {
        struct branch *branch = &branches[i];

        branch->self_ns *= (double)growth->kept->call.duration_ns / sum;
        branch->total_ns += branch->self_ns;
        arrsort(branch->children, compare_branches);
        if (i) {
            branches[branch->key.parent].total_ns += branch->total_ns;
            arrput(branches[branch->key.parent].children, branch);
        }
    }
}

/* The mean over the other calls, shrunk to the median: a few slow calls can be most of the mean. */
static u64 typical_time(const struct growth *growth, const struct branch *branch)
{
    const struct call_node *root = growth->branches[0].overall;
    double others_ns;

    if (!root || root->calls < 2 || !branch->overall)
        return 0;
    others_ns = MAX((double)root->total_ns - (double)growth->kept->call.duration_ns, 1);
    return (u64)(MAX((double)branch->overall->total_ns - branch->total_ns, 0) *
                 MIN(1 / (double)(root->calls - 1),
                     (double)(root->p50_ns + root->latency_error_ns) / others_ns));
}

static double excess_ns(const struct slow_node *node)
{
    return (double)node->total_ns - (double)node->typical_ns;
}

/* One sample lands in some leaf by chance; what other calls' samples show too is no chance. */
static bool can_be_blamed(const struct growth *growth, const struct branch *branch)
{
    const struct slow_call *call = &growth->kept->call;

    if (call->preempted_ns > call->duration_ns / 2 &&
        call->duration_ns < call->preempted_ns + MILLISECOND)
        return false;
    return !growth->kept->has_sampled_shares || call->blocked_ns > call->duration_ns / 2 ||
           call->samples >= SAMPLES_TO_BLAME ||
           (branch->overall && (double)branch->overall->total_ns >= 2 * branch->total_ns);
}

static void list_branch(struct growth *growth, struct branch *branch, u32 depth)
{
    struct slow_call *call = &growth->kept->call;
    struct slow_node node = branch->node;

    node.depth = depth;
    node.self_ns = (u64)branch->self_ns;
    node.total_ns = depth ? (u64)branch->total_ns : call->duration_ns;
    node.typical_ns = typical_time(growth, branch);
    arrput(call->tree, node);
    if (excess_ns(&node) > MAX(excess_ns(call->tree), 0) * CULPRIT_SHARE &&
        depth > call->tree[call->culprit].depth && can_be_blamed(growth, branch))
        call->culprit = arrlen(call->tree) - 1;
    each (child, branch->children)
        list_branch(growth, *child, depth + 1);
    arrfree(branch->children);
}

/* The word that a thread sleeps on is not always the first of its lock. */
static const char *name_lock(struct session *session, const struct kept_call *kept, u64 futex)
{
    const struct lock *nearest = nullptr;

    each (lock, session->profile->locks.locks) {
        if ((*lock)->pid == kept->call.pid &&
            futex - (*lock)->address < ((*lock)->kind == LOCK_MUTEX ? 1 : LARGEST_LOCK) &&
            (!nearest || (*lock)->address > nearest->address))
            nearest = *lock;
    }
    return (nearest ? nearest->name : nullptr)                            ?:
           name_variable(session, session->processes[kept->process], futex) ?:
           profile_format(session->profile, "0x%lx", futex);
}

static void name_call(struct session *session, struct kept_call *kept)
{
    struct growth growth = {.session = session, .kept = kept};
    struct slow_call *call = &kept->call;
    struct named_value *values = TAKE(call->arguments);

    grow_branches(&growth);
    add_up(&growth);
    list_branch(&growth, growth.branches, 0);
    call->typical_ns = growth.branches[0].overall ? growth.branches[0].overall->p50_ns : 0;
    call->start_ns -= MIN(call->start_ns, session->started_at);
    each (wait, kept->waits)
        arrput(call->waits,
               ((struct slow_wait){name_system_call(session->profile, wait->system_call),
                                   wait->futex ? name_lock(session, kept, wait->futex) : nullptr,
                                   wait->count, MIN(wait->ns, call->blocked_ns)}));
    each (value, values)
        arrput(call->arguments,
               ((struct named_value){value->name, profile_string(session->profile, value->text),
                                     value->kind}));
    values_destroy(values);
    hmfree(growth.branches);
    hmfree(growth.branch_of);
}

void collect_root_calls(struct session *session)
{
    struct slow_call_list *list = session->slow_calls;
    struct root_calls *calls = &session->profile->root_calls;

    for (ptrdiff_t i = 0; i < hmlen(list->threads); i++)
        long_runs_close(session, &list->threads[i]);
    each (kept, list->kept) {
        if (!kept->root_context && !kept->shares)
            continue;
        name_call(session, kept);
        arrput(calls->slowest, kept->call);
        kept->call = (struct slow_call){};
    }
    calls->slower_ns = session->options->slower_ns;
    if (calls->slower_ns)
        calls->slower_count =
            MAX(session->kernel.slow_calls->over_threshold + list->estimated_over_threshold,
                arrlenu(calls->slowest));
    callers_collect(session);
    root_calls_sort(calls);
}
