#include "user/plan/closing_sites.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/sites.h"

static bool may_end_slowly(struct function *function, int lookahead);

/* Looks back from the exits, as far as the last call. */
static bool has_slow_ending(struct function *function, int lookahead)
{
    const struct flow *flow = function_flow(function);
    AUTO_FREE bool *seen = NEW_ARRAY(bool, flow->vertex_count);
    AUTO_ARRFREE s32 *pending = nullptr;

    each (node, flow->nodes) {
        if (node->instruction.kind == INSTRUCTION_RETURN || node->flags & NODE_LEAVES)
            arrput(pending, (s32)(node - flow->nodes));
    }
    while (arrlen(pending)) {
        s32 vertex = arrpop(pending);
        const struct node *node = flow_is_node(flow, vertex) ? &flow->nodes[vertex] : nullptr;

        if (seen[vertex])
            continue;
        seen[vertex] = true;
        if (node && (node_is_call(node) || node->flags & NODE_LEAVES) &&
            may_end_slowly(callee_of(function, node).function, lookahead + 1))
            return true;
        if (node && node_is_slow(node) && !node->site)
            return true;
        if (node && (node_is_call(node) || node->site))
            continue;
        each_neighbour (from, flow->predecessors, vertex)
            arrput(pending, *from);
    }
    return false;
}

static bool may_end_slowly(struct function *function, int lookahead)
{
    if (function && function->module && function->needs & NEED_EXIT)
        return false;
    if (!function || function_is_runtime(function) || function->is_dispatcher ||
        function->flags & FUNCTION_LEAF || lookahead > MAX_CALLEE_LOOKAHEAD)
        return true;
    if (function->slow_exit == MEMO_UNKNOWN) {
        function->slow_exit = MEMO_YES; /* the answer for a recursive call */
        function->slow_exit = has_slow_ending(function, lookahead) ? MEMO_YES : MEMO_NO;
    }
    return function->slow_exit == MEMO_YES;
}

void place_closing_sites(struct function *function)
{
    struct flow *flow = function->flow;

    flow_mark_slow_ahead(flow);
    each (call, flow->nodes) {
        s32 index = call->next;

        if (!node_is_call(call) || !call->point || index == NO_NODE ||
            !(flow->nodes[index].flags & NODE_SLOW_AHEAD))
            continue;
        while (index != NO_NODE && node_is_straight(&flow->nodes[index]) &&
               !node_is_cheap(&flow->nodes[index]) && !node_is_slow(&flow->nodes[index]))
            index = flow->nodes[index].next;
        if (index != NO_NODE && node_is_cheap(&flow->nodes[index]) &&
            !node_is_slow(&flow->nodes[index]) &&
            !hmget(function->module->needless_closers, flow->nodes[index].instruction.address) &&
            may_end_slowly(callee_of(function, call).function, 0)) {
            u32 site = place_site(function, index);

            function_plan(function)->tables.sites[site].flags |= SITE_CLOSES;
        }
    }
}
