/*
 * A point that is not cheap itself is announced from its *origins*: the places from which a
 * straight run leads to it. An origin is a branch or push that gets a site, the function's entry
 * (the caller's site goes on into it), or the return from a call (the callee's last site goes on
 * past its return). A label's origins are those of the jumps that lead to it through a table. A way
 * in that has no usable origin gets a single-stepped site, as early as possible so that the other
 * ways in stay cheap.
 */
#include "user/plan/cover.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/brief_calls.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"
#include "user/plan/sites.h"

#define MAX_STRETCH_INSTRUCTIONS 48
#define MAX_RIDE_INSTRUCTIONS 24
#define MAX_WATCHED_JUMPS 8

u32 point_wants(const struct function *function, const struct node *node)
{
    const struct point *point = &function_plan(function)->tables.points[node->point];

    if (node->instruction.kind == INSTRUCTION_RETURN)
        return function->needs & NEED_RESULT ? REGISTER_BIT(R_AX) : 0;
    return REGISTER_BIT(R_SP) | (point_needs_target(point) ? REGISTER_BIT(R_TARGET) : 0);
}

static bool recipe_works(const struct function *function, s32 first, s32 point)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    u32 wanted = point_wants(function, &function->flow->nodes[point]);

    if (wanted)
        flow_translate(function->flow, first, point, &ops);
    return recipe_gives(ops, wanted);
}

static bool callers_run_entry_stretch(const struct function *function)
{
    return !function_is_runtime(function) && !(function->needs & NEED_STANDALONE);
}

static bool is_jump_to(const struct flow *flow, s32 vertex, s32 index)
{
    return flow_is_node(flow, vertex) && flow->nodes[vertex].jump == index;
}

/* Whether something that traps anyway leads straight to this cheap node, so it needs no site. */
static bool rides_along(struct function *function, s32 index, s32 point)
{
    const struct flow *flow = function->flow;

    for (int length = 0; length < MAX_RIDE_INSTRUCTIONS; length++) {
        const struct node *node = &flow->nodes[index], *previous;

        if (node->flags & NODE_FOREIGN ||
            (index == flow->entry && !callers_run_entry_stretch(function)))
            return false;
        each_neighbour (from, flow->predecessors, index) {
            if (is_jump_to(flow, *from, index) && !flow->nodes[*from].site)
                return false;
        }
        if (node->previous == NO_NODE)
            return recipe_works(function, index, point);
        previous = &flow->nodes[node->previous];
        if (previous->instruction.kind == INSTRUCTION_BRANCH)
            return previous->site && recipe_works(function, index, point);
        if (!node_is_straight(previous))
            return node_is_call(previous) && flow->nodes[point].point &&
                   !point_needs_target(
                       &function_plan(function)->tables.points[flow->nodes[point].point]) &&
                   node_is_cheap(&flow->nodes[point]) && call_runs_on(function, previous);
        index = node->previous;
        if (previous->site)
            return recipe_works(function, index, point);
    }
    return false;
}

static bool exit_is_cheap(struct function *function, int lookahead);

struct covering {
    struct function *function;
    s32 point;
    int lookahead; /* above 0: only asks whether it would be cheap, and changes nothing */
};

static bool can_continue_after(const struct covering *covering, const struct node *call)
{
    struct function *function = covering->function, *callee;

    if (function->needs & NEED_OWN_EXIT && !node_is_call(&function->flow->nodes[covering->point]))
        return false;
    if (function_is_runtime(function) ||
        hmget(function->module->unchained_calls, call->instruction.address))
        return false;
    callee = callee_of(function, call).function;
    return !callee || exit_is_cheap(callee, covering->lookahead + 1);
}

static bool jumps_through_table(const struct node *node)
{
    return node->instruction.kind == INSTRUCTION_INDIRECT_JUMP && !(node->flags & NODE_LEAVES);
}

static bool can_start_at_branch(const struct covering *covering, const struct node *branch,
                                const struct node *reached)
{
    const struct node *point = &covering->function->flow->nodes[covering->point];
    /*
     * A call may well be made in every round of a loop, and a lock function loops only to try
     * again. If it is not so, plan_tune() will see.
     */
    bool is_tuned =
        (node_is_call(point) || jumps_through_table(point) || covering->function->lock_operation) &&
        !function_plan(covering->function)->settings.is_governed;

    return node_is_cheap(branch) && (branch->site || !(branch->flags & NODE_IN_LOOP) || is_tuned ||
                                     !node_can_be_probed(reached));
}

static bool cover_from_origins(const struct covering *covering);

static struct table_case *case_for(const struct function *function, const struct node *label)
{
    return &function_plan(function)->tables.cases[case_place(label->instruction.address)];
}

struct table_case *case_of(const struct function *function, const struct node *label)
{
    struct table_case *place = case_for(function, label);

    return place->label == label->instruction.address && place->module == function->module->id
               ? place
               : nullptr;
}

/*
 * Which jump uses which table is a guess, so all of the function's are watched. Each pass through
 * one then traps, whatever its label. If that is too many, plan_tune() will see.
 */
static bool can_start_at_label(const struct covering *covering, const struct node *label)
{
    struct function *function = covering->function;
    const struct plan_settings *settings = &function_plan(function)->settings;
    const struct node *nodes = function->flow->nodes;
    int jumps = 0;

    if (covering->lookahead || settings->is_governed || settings->is_exact ||
        function_is_runtime(function) || function->steps_its_labels || label->flags & NODE_STRAY ||
        !node_is_call(&nodes[covering->point]) ||
        (case_for(function, label)->label && !case_of(function, label)))
        return false;
    each (node, nodes) {
        if (jumps_through_table(node) &&
            (++jumps > MAX_WATCHED_JUMPS ||
             !cover_from_origins(&(struct covering){function, (s32)(node - nodes), 1})))
            return false;
    }
    return jumps;
}

static void start_at_label(struct function *function, const struct node *label)
{
    struct table_case *place = case_for(function, label);
    const struct node *nodes = function->flow->nodes;

    place->module = function->module->id;
    place->label = label->instruction.address;
    each (node, nodes) {
        if (!jumps_through_table(node))
            continue;
        add_point(function, (s32)(node - nodes), POINT_TABLE);
        cover_point(function, (s32)(node - nodes));
    }
}

/* Whether each way into the node has an origin, leaving aside a straight instruction before it. */
static bool has_origins(const struct covering *covering, s32 index, int length)
{
    const struct flow *flow = covering->function->flow;
    const struct node *node = &flow->nodes[index];

    if ((node->flags & NODE_FOREIGN && !can_start_at_label(covering, node)) ||
        (index == flow->entry && !callers_run_entry_stretch(covering->function)))
        return false;
    each_neighbour (vertex, flow->predecessors, index) {
        const struct node *from = &flow->nodes[*vertex];

        if (!flow_is_node(flow, *vertex))
            continue;
        if (node_is_straight(from)) {
            if (length >= MAX_STRETCH_INSTRUCTIONS ||
                !recipe_works(covering->function, *vertex, covering->point))
                return false;
        } else if (node_is_call(from) ? !can_continue_after(covering, from)
                                      : !can_start_at_branch(covering, from, node)) {
            return false;
        }
    }
    return true;
}

static void use_origins(const struct covering *covering, s32 index)
{
    struct function *function = covering->function;

    if (function->flow->nodes[index].flags & NODE_FOREIGN)
        start_at_label(function, &function->flow->nodes[index]);
    each_neighbour (vertex, function->flow->predecessors, index) {
        const struct node *from = &function->flow->nodes[*vertex];

        if (!flow_is_node(function->flow, *vertex))
            continue;
        if (node_is_call(from))
            require_continuation(function, *vertex);
        else if (!node_is_straight(from))
            place_site(function, *vertex);
    }
}

static void step_from(struct function *function, s32 index, s32 point)
{
    const struct node *nodes = function->flow->nodes;

    while (index != point && !node_can_be_probed(&nodes[index]))
        index = nodes[index].next;
    if (node_can_be_probed(&nodes[index]))
        place_site(function, index);
    else
        plan_note(function_plan(function), "%s: no safe place for a probe before +0x%lx",
                  function->name, nodes[point].instruction.address - function->address);
}

/* Returns whether it took no new single-stepped site. */
static bool cover_from_origins(const struct covering *covering)
{
    struct function *function = covering->function;
    const struct node *nodes = function->flow->nodes;
    s32 index = covering->point;

    for (int length = 0; !nodes[index].site; length++) {
        const struct node *node = &nodes[index];

        if (node_is_cheap(node)) {
            if (!covering->lookahead &&
                (node->instruction.kind == INSTRUCTION_BRANCH ||
                 (node->point && function_plan(function)->settings.is_governed) ||
                 !rides_along(function, index, covering->point)))
                place_site(function, index);
            return true;
        }
        if (!has_origins(covering, index, length)) {
            if (!covering->lookahead)
                step_from(function, index, covering->point);
            return false;
        }
        if (!covering->lookahead)
            use_origins(covering, index);
        if (node->previous == NO_NODE || !node_is_straight(&nodes[node->previous]))
            break;
        index = node->previous;
    }
    return true;
}

void cover_point(struct function *function, s32 node)
{
    cover_from_origins(&(struct covering){function, node, 0});
}

void cover_point_directly(struct function *function, s32 point)
{
    const struct node *nodes = function->flow->nodes;
    s32 index = point;

    while (!node_can_be_probed(&nodes[index]) && nodes[index].previous != NO_NODE &&
           node_is_straight(&nodes[nodes[index].previous]))
        index = nodes[index].previous;
    step_from(function, index, point);
}

static bool exits_are_cheap(struct function *function, int lookahead)
{
    const struct flow *flow = function_flow(function);

    each (node, flow->nodes) {
        struct covering covering = {function, (s32)(node - flow->nodes), lookahead};
        struct function *callee;

        if (node->instruction.kind == INSTRUCTION_RETURN && !cover_from_origins(&covering))
            return false;
        callee = node->flags & NODE_LEAVES ? callee_of(function, node).function : nullptr;
        if (callee && !exit_is_cheap(callee, lookahead + 1))
            return false;
    }
    return true;
}

static bool exit_is_cheap(struct function *function, int lookahead)
{
    if (function->lock_operation || (function->module && function->needs & NEED_EXIT))
        return true;
    /* Sites in the runtime would slow the rest of the program too. */
    if (function_is_runtime(function) || function->is_dispatcher ||
        lookahead > MAX_CALLEE_LOOKAHEAD)
        return false;
    if (function->cheap_exit == MEMO_UNKNOWN) {
        function->cheap_exit = MEMO_NO; /* the answer for a recursive call */
        function->cheap_exit = exits_are_cheap(function, lookahead) ? MEMO_YES : MEMO_NO;
    }
    return function->cheap_exit == MEMO_YES;
}

bool has_cheap_exit(struct function *function)
{
    return exit_is_cheap(function, 1);
}

bool has_ideal_exit(struct function *function)
{
    struct flow *flow = function_flow(function);
    bool ideal = true;

    flow_mark_loops(flow, NO_CALLS_TRACED);
    each (node, flow->nodes) {
        struct covering covering = {function, (s32)(node - flow->nodes), MAX_CALLEE_LOOKAHEAD};

        if (node->flags & NODE_LEAVES ||
            (node->instruction.kind == INSTRUCTION_RETURN && !cover_from_origins(&covering)))
            ideal = false;
    }
    flow_mark_loops(flow, ALL_CALLS_TRACED);
    return ideal;
}
