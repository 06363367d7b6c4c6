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
#include "user/plan/root_values.h"

#define MAX_STRETCH_INSTRUCTIONS 48
#define MAX_RIDE_INSTRUCTIONS 24
#define MAX_CALLEE_LOOKAHEAD 5
#define MAX_JUMPS_TO_A_LABEL 4

u32 place_site(struct function *function, s32 index)
{
    struct node *node = &function->flow->nodes[index];
    struct module *module = function->module;
    struct plan *plan = function_plan(function);
    struct frame_place place;

    if (!node->site)
        node->site = hmget(module->site_at, node->instruction.address);
    if (node->site)
        return node->site;
    node->site = plan_add_bare_site(plan, node_is_cheap(node) ? 0 : SITE_STEPPED);
    if (!node->site)
        return 0;
    place = flow_frame_place(function->flow, index);
    plan->tables.sites[node->site] = (struct site){
        .address = node->instruction.address,
        .module = module->id,
        .frame_offset = place.known ? place.offset : 0,
        .frame_register = place.known ? place.reg : R_SP,
        .condition = node->instruction.condition,
        .flags = plan->tables.sites[node->site].flags | (place.known ? 0 : SITE_ROUGH_FRAME) |
                 (node->instruction.kind == INSTRUCTION_BRANCH ? SITE_BRANCH : 0) |
                 (function_is_runtime(function) ? SITE_IN_RUNTIME : 0) |
                 (module->binary->word < sizeof(u64) ? SITE_32_BIT : 0),
    };
    plan->sites[node->site].function = function;
    hmput(module->site_at, node->instruction.address, node->site);
    arrput(module->sites, node->site);
    return node->site;
}

u32 point_wants(const struct function *function, const struct node *node)
{
    const struct point *point = &function_plan(function)->tables.points[node->point];

    if (node->instruction.kind == INSTRUCTION_RETURN)
        return function->needs & NEED_RESULT ? REGISTER_BIT(R_AX) : 0;
    return REGISTER_BIT(R_SP) | (point_needs_target(point) ? REGISTER_BIT(R_TARGET) : 0);
}

static bool recipe_works(const struct function *function, s32 first, s32 point)
{
    AUTO_ARRFREE struct recipe_op *ops = NULL;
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
    /* A call may well be made in every round of a loop. If it is not, plan_tune() will see. */
    bool is_tuned = (node_is_call(point) || jumps_through_table(point)) &&
                    !function_plan(covering->function)->settings.is_governed;

    /* A lock function loops only to try again. */
    return node_is_cheap(branch) &&
           (branch->site || !(branch->flags & NODE_IN_LOOP) || is_tuned ||
            covering->function->lock_operation || !node_can_be_probed(reached));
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
               : NULL;
}

/* Each pass through a jump then traps, whatever its label. If that is too many, plan_tune() will
 * see. */
static bool can_start_at_label(const struct covering *covering, s32 index)
{
    struct function *function = covering->function;
    const struct plan_settings *settings = &function_plan(function)->settings;
    const struct flow *flow = function->flow;
    const struct node *label = &flow->nodes[index];
    int jumps = 0;

    if (covering->lookahead || settings->is_governed || settings->is_exact ||
        function_is_runtime(function) || label->flags & NODE_STRAY ||
        !node_is_call(&flow->nodes[covering->point]) ||
        (case_for(function, label)->label && !case_of(function, label)) ||
        hmget(function->module->stepped_labels, label->instruction.address))
        return false;
    each_table_jump (jump, flow, index) {
        if (++jumps > MAX_JUMPS_TO_A_LABEL ||
            !cover_from_origins(&(struct covering){function, *jump, 1}))
            return false;
    }
    return jumps;
}

static void start_at_label(struct function *function, s32 index)
{
    struct table_case *place = case_for(function, &function->flow->nodes[index]);

    place->module = function->module->id;
    place->label = function->flow->nodes[index].instruction.address;
    each_table_jump (jump, function->flow, index) {
        add_point(function, *jump, POINT_TABLE);
        cover_point(function, *jump);
    }
}

/* Whether each way into the node has an origin, leaving aside a straight instruction before it. */
static bool has_origins(const struct covering *covering, s32 index, int length)
{
    const struct flow *flow = covering->function->flow;
    const struct node *node = &flow->nodes[index];

    if ((node->flags & NODE_FOREIGN && !can_start_at_label(covering, index)) ||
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
        start_at_label(function, index);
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
        callee = node->flags & NODE_LEAVES ? callee_of(function, node).function : NULL;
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

bool is_join(const struct flow *flow, s32 index)
{
    return flow->predecessors.first[index + 1] - flow->predecessors.first[index] > 1 ||
           flow->nodes[index].flags & NODE_FOREIGN;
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

s32 node_only_after_return(struct function *function, u64 return_address)
{
    const struct flow *flow = function_flow(function);
    s32 index = flow_node_at(flow, return_address);

    for (int length = 0; length < MAX_RIDE_INSTRUCTIONS && index != NO_NODE; length++) {
        const struct node *node = &flow->nodes[index];

        if (node->previous == NO_NODE || is_join(flow, index))
            break;
        if (node_is_cheap(node))
            return index;
        index = node_is_straight(node) ? node->next : NO_NODE;
    }
    return NO_NODE;
}

static bool changes_arguments(const struct flow *flow, s32 index)
{
    AUTO_ARRFREE struct recipe_op *ops = NULL;

    flow_translate(flow, index, index, &ops);
    return recipe_writes(ops, REGISTER_BIT(R_DI) | REGISTER_BIT(R_SI) | REGISTER_BIT(R_CX) |
                                  REGISTER_BIT(R_8));
}

static bool has_traced_accesses(const struct function *function, s32 index)
{
    AUTO_ARRFREE struct memory_access *accesses = NULL;
    AUTO_ARRFREE struct recipe_op *ops = NULL;
    const struct plan_settings *settings = &function_plan(function)->settings;

    if (settings->is_exact && function->flags & (FUNCTION_ROOT | FUNCTION_HANDLER))
        x86_accesses(
            binary_cursor(function->flow->binary, function->flow->nodes[index].instruction.address),
            settings->with_writes, &(struct access_context){0}, &ops, &accesses);
    return accesses;
}

s32 entry_node(struct function *function, bool reads_arguments)
{
    struct flow *flow = function_flow(function);
    s32 index = flow->entry, steppable = NO_NODE;

    for (int length = 0; index != NO_NODE; length++) {
        const struct node *node = &flow->nodes[index];

        if (length && (is_join(flow, index) || ((node_is_cheap(node) || node->site) &&
                                                !flow_frame_place(flow, index).known)))
            break;
        if (node->site || node_is_cheap(node))
            return index;
        if (steppable == NO_NODE && node_can_be_probed(node))
            steppable = index;
        if (has_traced_accesses(function, index)) {
            if (steppable != NO_NODE)
                break;
            plan_note(function_plan(function),
                      "%s: the access at +0x%lx is left out, because no probe is safe before it",
                      function->name, node->instruction.address - function->address);
        }
        if ((steppable != NO_NODE &&
             (!node_is_straight(node) || length > MAX_STRETCH_INSTRUCTIONS ||
              (function->kept_at_entry && changes_of(flow, index) & function->kept_at_entry) ||
              (reads_arguments && changes_arguments(flow, index)))) ||
            node->instruction.kind != INSTRUCTION_PLAIN)
            break;
        index = node->next;
    }
    return steppable;
}

static bool may_end_slowly(struct function *function, int lookahead);

/* Looks back from the exits, as far as the last call. */
static bool has_slow_ending(struct function *function, int lookahead)
{
    const struct flow *flow = function_flow(function);
    AUTO_FREE bool *seen = NEW_ARRAY(bool, flow->vertex_count);
    AUTO_ARRFREE s32 *pending = NULL;

    each (node, flow->nodes) {
        if (node->instruction.kind == INSTRUCTION_RETURN || node->flags & NODE_LEAVES)
            arrput(pending, (s32)(node - flow->nodes));
    }
    while (arrlen(pending)) {
        s32 vertex = arrpop(pending);
        const struct node *node = flow_is_node(flow, vertex) ? &flow->nodes[vertex] : NULL;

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
