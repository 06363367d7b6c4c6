/*
 * A site on a branch traps whichever way the branch goes. If it nearly always goes the way that
 * leads to no point, single-stepping the other way is cheaper. And a site that parts two times is
 * no use if they are too short to measure. Only the running program can tell.
 */
#include "user/base/containers.h"
#include "user/plan/cover.h"
#include "user/plan/needs.h"

#define MIN_WASTED_HITS 2000

struct tally {
    u64 useful, wasted;
    s32 *removable;
};

static bool is_only_an_origin(const struct plan *plan, const struct node *node)
{
    const struct site *site = &plan->tables.sites[node->site];

    return node->site && (site->flags & ~SITE_SLOW_AFTER) == SITE_BRANCH && !site->enters &&
           !node->point && !site->stretch[0] != !site->stretch[1];
}

/* Counts the passes through a node. False if some come by a way that has no counter. */
static bool tally_ways_in(const struct function *function, s32 index, struct tally *tally)
{
    const struct plan *plan = function_plan(function);
    const struct flow *flow = function->flow;

    if (index == flow->entry || flow->nodes[index].flags & NODE_FOREIGN)
        return false;
    each_neighbour (vertex, flow->predecessors, index) {
        const struct node *from = &flow->nodes[*vertex];
        const struct site *site = &plan->tables.sites[from->site];
        bool taken = from->instruction.kind == INSTRUCTION_BRANCH && from->jump == index;

        if (node_is_call(from) ||
            (!from->site && (!node_is_straight(from) || !tally_ways_in(function, *vertex, tally))))
            return false;
        tally->useful += site->hits[taken];
        if (is_only_an_origin(plan, from) && site->stretch[taken]) {
            tally->wasted += site->hits[!taken];
            arrput(tally->removable, *vertex);
        }
    }
    return true;
}

void retire_site(struct function *function, struct node *node)
{
    struct plan *plan = function_plan(function);

    plan->sites[node->site].is_retired = true;
    arrput(plan->retired_sites, node->site);
    (void)hmdel(function->module->site_at, node->instruction.address);
    node->site = 0;
}

static bool step_instead(struct function *function, const struct node *branch, u32 step_cost)
{
    const struct site *site = &function_plan(function)->tables.sites[branch->site];
    struct node *nodes = function->flow->nodes;
    s32 index = site->stretch[1] ? branch->jump : branch->next;
    struct tally tally = {0};
    bool pays;

    while (!node_can_be_probed(&nodes[index]) && !nodes[index].point)
        index = nodes[index].next;
    pays = node_can_be_probed(&nodes[index]) && tally_ways_in(function, index, &tally) &&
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

bool plan_tune(struct plan *plan, u32 cheap_ns, u32 stepped_ns)
{
    bool changed = false;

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
        node = index == NO_NODE ? NULL : &function->flow->nodes[index];
        if (node && site->flags & SITE_CLOSES)
            changed |= drop_if_needless(function, node, cheap_ns);
        else if (node && is_only_an_origin(plan, node))
            changed |= step_instead(function, node, stepped_ns / MAX(cheap_ns, 1));
    }
    return changed;
}
