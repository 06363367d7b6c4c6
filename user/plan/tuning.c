/*
 * A site on a branch traps whichever way the branch goes. If it nearly always goes the way that
 * leads to no point, single-stepping the other way is cheaper. The same goes for a jump through a
 * table. And a site that parts two times is no use if they are too short to measure. Only the
 * running program can tell.
 */
#include "user/base/containers.h"
#include "user/plan/needs.h"
#include "user/plan/sites.h"

#define MIN_WASTED_HITS 2000
#define MAX_TALLIED_INSTRUCTIONS 512

struct tally {
    u64 useful, wasted;
    s32 *removable;
};

static bool is_only_an_origin(const struct plan *plan, const struct node *node)
{
    const struct site *site = &plan->tables.sites[node->site];
    u16 plain = SITE_SLOW_AFTER | SITE_BRANCH | SITE_STEPPED | SITE_IN_ITS_STRETCH | SITE_32_BIT;

    return node->site && !(site->flags & ~plain) && !site->enters && !node->point &&
           !site->stretch[0] != !site->stretch[1];
}

static bool is_only_a_branch_origin(const struct plan *plan, const struct node *node)
{
    return node->instruction.kind == INSTRUCTION_BRANCH && node_is_cheap(node) &&
           is_only_an_origin(plan, node);
}

static bool tally_ways_in(const struct function *function, s32 index, int length,
                          struct tally *tally);

/*
 * A call returns at most as often as it is made. That matters where failed checks lie end to end,
 * each after the call that never returns from the one before.
 */
static bool tally_returns(const struct function *function, s32 call, int length,
                          struct tally *tally)
{
    u32 site = function->flow->nodes[call].site;
    struct tally calls = {.useful = site_hits(&function_plan(function)->tables.sites[site])};
    bool is_known = site || tally_ways_in(function, call, length, &calls);

    tally->useful += calls.useful;
    arrfree(calls.removable);
    return is_known;
}

/* Counts the passes through a node. False if some come by a way that has no counter. */
static bool tally_ways_in(const struct function *function, s32 index, int length,
                          struct tally *tally)
{
    const struct plan *plan = function_plan(function);
    const struct flow *flow = function->flow;

    if (index == flow->entry || flow->nodes[index].flags & NODE_FOREIGN ||
        length > MAX_TALLIED_INSTRUCTIONS)
        return false;
    each_neighbour (vertex, flow->predecessors, index) {
        const struct node *from = &flow->nodes[*vertex];
        const struct site *site = &plan->tables.sites[from->site];
        bool taken = from->instruction.kind == INSTRUCTION_BRANCH && from->jump == index;

        if (node_is_call(from)) {
            if (!tally_returns(function, *vertex, length + 1, tally))
                return false;
            continue;
        }
        if (!from->site &&
            (!node_is_straight(from) || !tally_ways_in(function, *vertex, length + 1, tally)))
            return false;
        tally->useful += site->hits[taken];
        if (is_only_a_branch_origin(plan, from) && site->stretch[taken]) {
            tally->wasted += site->hits[!taken];
            arrput(tally->removable, *vertex);
        }
    }
    return true;
}

static bool step_instead(struct function *function, const struct node *branch, u32 step_cost)
{
    const struct site *site = &function_plan(function)->tables.sites[branch->site];
    struct node *nodes = function->flow->nodes;
    s32 index = site->stretch[1] ? branch->jump : branch->next;
    struct tally tally = {};
    bool pays;

    while (!node_can_be_probed(&nodes[index]) && !nodes[index].point)
        index = nodes[index].next;
    pays = node_can_be_probed(&nodes[index]) && tally_ways_in(function, index, 0, &tally) &&
           tally.wasted > tally.useful * (node_is_cheap(&nodes[index]) ? 1 : step_cost);
    if (pays) {
        place_site(function, index);
        each (origin, tally.removable) {
            if (nodes[*origin].site)
                retire_site(function, &nodes[*origin]);
        }
        mark_changed(function);
    }
    arrfree(tally.removable);
    return pays;
}

static bool drop_if_needless(struct function *function, struct node *closer, u32 cheap_ns)
{
    const struct site *site = &function_plan(function)->tables.sites[closer->site];

    if (site->stretch[0] || site->stretch[1] || site->enters ||
        site->flags & (SITE_AFTER_ROOT | SITE_IS_WATCHED) ||
        site->ns_after > (s64)(site_hits(site) * cheap_ns / 2))
        return false;
    hmput(function->module->needless_closers, site->address, true);
    retire_site(function, closer);
    mark_changed(function);
    return true;
}

static bool is_table_point(const struct plan *plan, u32 point)
{
    return plan->tables.points[point].kind == POINT_TABLE;
}

static bool tables_waste_hits(const struct function *function, u32 step_cost)
{
    const struct plan *plan = function_plan(function);
    u64 passes = 0, cases_taken = 0;

    each (node, function->flow->nodes) {
        if (!is_table_point(plan, node->point))
            continue;
        passes += plan->tables.points[node->point].passes;
        cases_taken += plan->tables.points[node->point].cases_taken;
    }
    return passes > MIN_WASTED_HITS + cases_taken * step_cost;
}

static void step_labels_instead(struct function *function)
{
    struct plan *plan = function_plan(function);

    function->steps_its_labels = true;
    each (node, function->flow->nodes) {
        const struct site *site = &plan->tables.sites[node->site];

        if (is_table_point(plan, node->point)) {
            node->point = 0;
            (void)hmdel(function->module->point_at, node->instruction.address);
        }
        if (is_only_an_origin(plan, node) &&
            is_table_point(plan, stretch_point(site->stretch[0] | site->stretch[1])))
            retire_site(function, node);
    }
    mark_changed(function);
}

static bool tune_tables(struct plan *plan, u32 step_cost)
{
    bool changed = false;

    for (u32 id = 1; id < arrlen(plan->points); id++) {
        const struct point *point = &plan->tables.points[id];
        struct function *function = plan->functions[point->function];

        if (point->kind != POINT_TABLE || function->steps_its_labels ||
            point->passes < MIN_WASTED_HITS || !tables_waste_hits(function, step_cost))
            continue;
        step_labels_instead(function);
        changed = true;
    }
    return changed;
}

bool plan_tune(struct plan *plan, u32 cheap_ns, u32 stepped_ns)
{
    u32 step_cost = stepped_ns / MAX(cheap_ns, 1);
    bool changed = tune_tables(plan, step_cost);

    for (u32 id = 1; id < arrlen(plan->sites); id++) {
        const struct site *site = &plan->tables.sites[id];
        u64 wasted =
            (site->stretch[0] ? 0 : site->hits[0]) + (site->stretch[1] ? 0 : site->hits[1]);
        struct function *function = plan->sites[id].function;
        struct node *node;
        s32 index;

        if (!function || plan->sites[id].is_retired ||
            wasted < MIN_WASTED_HITS + plan->sites[id].wasted_when_judged * 2)
            continue;
        plan->sites[id].wasted_when_judged = wasted;
        index = flow_node_at(function->flow, site->address);
        node = index == NO_NODE ? nullptr : &function->flow->nodes[index];
        if (node && site->flags & SITE_CLOSES)
            changed |= drop_if_needless(function, node, cheap_ns);
        else if (node && is_only_a_branch_origin(plan, node))
            changed |= step_instead(function, node, step_cost);
    }
    return changed;
}
