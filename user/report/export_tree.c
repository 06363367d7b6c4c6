#include "user/report/export_tree.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

static const struct metric_name call_metrics[] = {
    {"time", "Time on the clock", true},
    {"calls", "Calls", false},
    {"estimated_calls", "The part of the calls that is an estimate", false},
    {"reads", "Sampled reads, or all of them in an exact trace", false},
    {"time_error", "How far the time may be off", true},
};

static const struct metric_name wait_metrics[] = {
    {"time", "Time spent waiting for a lock", true},
    {"waits", "Waits for a lock", false},
    {"estimated_waits", "The part of the waits that is an estimate", false},
};

struct builder {
    struct export_tree tree;
    enum export_grain grain;
    struct numbering *nodes, *functions, *sites;
};

u32 number_of(struct numbering **map, u64 first, u64 second, bool *is_new)
{
    ptrdiff_t count = hmlen(*map);

    hmputs(*map, ((struct numbering){{first, second}}));
    if (is_new)
        *is_new = hmlen(*map) > count;
    return stbds_temp(*map - 1) + 1;
}

static u32 add_site(struct builder *builder, const char *text)
{
    bool is_new = false;
    u32 site = text && *text ? number_of(&builder->sites, (u64)text, 0, &is_new) : 0;

    if (is_new) {
        const char *colon = strrchr(text, ':');
        char *end = nullptr;
        u32 line = colon && colon > text ? strtoul(colon + 1, &end, 10) : 0;

        if (line && !*end)
            arrput(builder->tree.sites, ((struct export_site){xstrndup(text, colon - text), line}));
        else
            arrput(builder->tree.sites, ((struct export_site){xstrdup(text), 0}));
    }
    return site;
}

static u32 add_node(struct builder *builder, u32 parent, struct named_frame call)
{
    struct export_tree *tree = &builder->tree;
    bool is_new;
    u32 function = number_of(&builder->functions, (u64)call.function, (u64)call.module, &is_new);
    u32 site = parent && builder->grain == BY_SITE ? add_site(builder, call.site) : 0, node;
    struct export_node *above = &tree->nodes[parent];
    struct export_node added = {
        .function = function, .site = site, .parent = parent, .depth = above->depth + 1};

    if (is_new)
        arrput(tree->functions, ((struct export_function){
                                    .name = call.function && *call.function ? call.function : "?",
                                    .module = call.module ?: ""}));
    if (!parent) {
        tree->functions[function].is_root = true;
        tree->functions[function].definition = add_site(builder, call.site);
    }
    node = number_of(&builder->nodes, parent, (u64)function << 32 | site, &is_new);
    if (is_new) {
        *(above->last_child ? &tree->nodes[above->last_child].next_sibling : &above->first_child) =
            node;
        above->last_child = node;
        arrput(tree->nodes, added);
    }
    return node;
}

static void add_figures(struct export_figures *sum, const struct export_figures *part,
                        bool with_totals)
{
    for (int metric = 0; metric < EXPORT_METRICS; metric++) {
        sum->own[metric] += part->own[metric];
        sum->total[metric] += with_totals ? part->total[metric] : 0;
    }
    sum->total_error_ns += with_totals ? part->total_error_ns : 0;
    sum->estimated |= part->estimated;
    sum->is_uncounted |= part->is_uncounted;
}

static void add_calls(struct builder *builder, const struct profile *profile)
{
    AUTO_ARRFREE struct pending {
        const struct call_node *call;
        u32 parent;
    } *queue = nullptr;

    each (root, profile->roots)
        arrput(queue, ((struct pending){*root, 0}));
    for (ptrdiff_t i = 0; i < arrlen(queue); i++) {
        const struct call_node *call = queue[i].call;
        bool estimated = call->estimated || !call->counted;
        u32 id = add_node(builder, queue[i].parent,
                          (struct named_frame){call->function, call->module, call->site});
        struct export_node *node = &builder->tree.nodes[id];
        struct export_figures figures = {
            .own = {call->self_ns, call->calls, estimated ? call->calls : 0, call->accesses.reads,
                    call->self_error_ns},
            .total_error_ns = call->total_error_ns,
            .estimated = estimated,
            .is_uncounted = !call->counted,
        };

        add_figures(&node->figures, &figures, true);
        builder->tree.functions[node->function].offset = call->offset;
        each (child, call->children)
            arrput(queue, ((struct pending){*child, id}));
    }
}

static void add_wait(struct builder *builder, const struct lock *lock,
                     const struct named_frame *stack, u64 count, u64 ns)
{
    struct export_figures figures = {.own = {ns, count, lock->estimated ? count : 0},
                                     .estimated = lock->estimated};
    const char *site = nullptr;
    u32 node = 0;

    for (ptrdiff_t i = arrlen(stack) - 1; i >= 0; i--) {
        node =
            add_node(builder, node, (struct named_frame){stack[i].function, stack[i].module, site});
        site = stack[i].site;
    }
    node = add_node(builder, node, (struct named_frame){lock_stable_name(lock), "[lock]", site});
    add_figures(&builder->tree.nodes[node].figures, &figures, true);
}

/* Waits without a stack stand alone, so that a lock still adds up. */
static void add_waits(struct builder *builder, const struct lock_profile *locks)
{
    each (entry, locks->locks) {
        const struct lock *lock = *entry;
        u64 count = lock->contended, ns = lock->wait.total_ns;

        each (waiter, lock->waiters) {
            add_wait(builder, lock, waiter->stack ? locks->stacks[waiter->stack] : nullptr,
                     waiter->count, waiter->ns);
            count -= MIN(count, waiter->count);
            ns -= MIN(ns, waiter->ns);
        }
        if (count || ns)
            add_wait(builder, lock, nullptr, count, ns);
    }
}

static void add_up(struct export_tree *tree)
{
    AUTO_FREE u32 *open_calls = NEW_ARRAY(u32, arrlenu(tree->functions));

    for (ptrdiff_t id = arrlen(tree->nodes) - 1; id > 0; id--) {
        struct export_figures *figures = &tree->nodes[id].figures;
        struct export_figures *above = &tree->nodes[tree->nodes[id].parent].figures;

        for (int metric = 0; metric < EXPORT_METRICS; metric++) {
            figures->total[metric] += figures->own[metric];
            above->total[metric] += figures->total[metric];
        }
        above->estimated |= figures->estimated && (tree->shows_waits || !tree->nodes[id].parent);
    }
    for (u32 id = 0, last = 0; (id = export_tree_next(tree, id)); last = id) {
        struct export_node *node = &tree->nodes[id];

        for (; last != node->parent; last = tree->nodes[last].parent)
            open_calls[tree->nodes[last].function]--;
        node->is_outermost = !open_calls[node->function]++;
        add_figures(&tree->functions[node->function].figures, &node->figures, node->is_outermost);
    }
}

struct export_tree export_tree_create(const struct profile *profile, enum export_grain grain)
{
    struct builder builder = {.grain = grain};
    struct export_tree *tree = &builder.tree;

    tree->shows_waits = profile->is_lock_audit;
    tree->metrics = tree->shows_waits ? wait_metrics : call_metrics;
    tree->metric_count = tree->shows_waits ? COUNT_OF(wait_metrics) : COUNT_OF(call_metrics);
    arrsetcap(tree->nodes, arrlenu(profile->nodes) + 1);
    arrput(tree->nodes, (struct export_node){});
    arrput(tree->functions, ((struct export_function){.name = OMITTED_FRAMES, .module = ""}));
    arrput(tree->sites, ((struct export_site){xstrdup(""), 0}));
    if (tree->shows_waits)
        add_waits(&builder, &profile->locks);
    else
        add_calls(&builder, profile);
    hmfree(builder.nodes);
    hmfree(builder.functions);
    hmfree(builder.sites);
    add_up(tree);
    return *tree;
}

void export_tree_destroy(struct export_tree *tree)
{
    each (site, tree->sites)
        free(site->file);
    arrfree(tree->sites);
    arrfree(tree->functions);
    arrfree(tree->nodes);
}

u32 export_tree_next(const struct export_tree *tree, u32 node)
{
    if (tree->nodes[node].first_child)
        return tree->nodes[node].first_child;
    while (node && !tree->nodes[node].next_sibling)
        node = tree->nodes[node].parent;
    return tree->nodes[node].next_sibling;
}

static int compare_edges(const void *left, const void *right)
{
    const struct export_edge *a = left, *b = right;

    return COMPARE(a->caller, b->caller) ?: COMPARE(a->callee, b->callee) ?: COMPARE(a->site, b->site);
}

struct export_edge *export_edges(const struct export_tree *tree)
{
    struct numbering *numbers = nullptr;
    struct export_edge *edges = nullptr;

    each (node, tree->nodes) {
        u32 caller = tree->nodes[node->parent].function, edge;
        bool is_new;

        if (!caller)
            continue;
        edge = number_of(&numbers, caller, (u64)node->function << 32 | node->site, &is_new) - 1;
        if (is_new)
            arrput(edges, ((struct export_edge){
                              .caller = caller, .callee = node->function, .site = node->site}));
        add_figures(&edges[edge].figures, &node->figures, node->is_outermost);
        edges[edge].calls +=
            (tree->shows_waits ? node->figures.total : node->figures.own)[METRIC_CALLS];
    }
    hmfree(numbers);
    arrsort(edges, compare_edges);
    return edges;
}

static int compare_functions(const void *left, const void *right, void *functions)
{
    const struct export_function *a = (struct export_function *)functions + *(const u32 *)left;
    const struct export_function *b = (struct export_function *)functions + *(const u32 *)right;

    return COMPARE(b->is_root, a->is_root) ?:
           COMPARE(b->figures.total[METRIC_TIME], a->figures.total[METRIC_TIME]) ?: COMPARE(a, b);
}

u32 *export_heaviest_functions(const struct export_tree *tree, size_t limit)
{
    u32 *chosen = nullptr;

    for (u32 function = 1; function < arrlenu(tree->functions); function++)
        arrput(chosen, function);
    if (chosen)
        qsort_r(chosen, arrlenu(chosen), sizeof *chosen, compare_functions, tree->functions);
    if (arrlenu(chosen) > limit)
        arrsetlen(chosen, limit);
    return chosen;
}

char **export_remarks(const struct profile *profile)
{
    char **remarks = nullptr;

    arrput(remarks,
           xasprintf("%s in %s (%u), traced by fnbpf for %s",
                     profile->is_lock_audit ? "Locks" : "Calls", profile->target_name ?: "",
                     profile->pid, text_duration(profile->duration_ns).text));
    if (profile->is_sampled)
        arrput(remarks, xstrdup("Sampled to stay within the budget: figures are estimates"));
    else if (!profile->complete)
        arrput(remarks, xstrdup("Not complete: something was lost, skipped or estimated"));
    if (profile->lost_events)
        arrput(remarks, xasprintf("Lost events: %s", text_count(profile->lost_events).text));
    each (note, profile->notes)
        arrput(remarks, xasprintf("Note: %s", *note));
    return remarks;
}
