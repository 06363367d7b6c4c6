/* Writes the stretches of changed functions into BPF's tables, while the target runs. */
#include "user/base/containers.h"
#include "user/plan/brief_calls.h"
#include "user/plan/cover.h"
#include "user/plan/entry_sites.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"

#include <string.h>

#define MAX_STRETCH_SEARCH 256

#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

static bool same_op(const struct recipe_op *a, const struct recipe_op *b)
{
    return a->code == b->code && a->dst == b->dst && a->a == b->a && a->b == b->b &&
           a->size == b->size && a->shift == b->shift && a->imm == b->imm;
}

/* Most epilogues are alike, and a function is published many times, so recipes are shared. */
u32 store_ops(struct plan *plan, const struct recipe_op *ops)
{
    u64 hash = arrlen(ops);
    u32 first;
    bool same = true;

    each (op, ops)
        hash = (hash * 1000003 + op->imm) * 1000003 +
               (op->code << 24 | op->dst << 16 | op->a << 8 | op->b);
    first = hmget(plan->recipes_by_hash, hash);
    for (ptrdiff_t i = 0; i < arrlen(ops) && same; i++)
        same =
            first && first + i < plan->op_count && same_op(&plan->tables.ops[first + i], &ops[i]);
    if (same)
        return first;
    if (plan->op_count + arrlen(ops) > plan->tables.op_capacity) {
        plan->overflow = "recipe steps";
        return 0;
    }
    first = plan->op_count;
    memcpy(&plan->tables.ops[first], ops, arrlen(ops) * sizeof *ops);
    plan->op_count += arrlen(ops);
    hmput(plan->recipes_by_hash, hash, first);
    return first;
}

/* A recipe that is too long is replaced by one that knows nothing; BPF then asks for a site. */
static u32 append_recipe(const struct recipe_op *ops, u64 wanted, struct recipe_op **recipes)
{
    size_t before = arrlenu(*recipes);

    recipe_slice(ops, wanted, recipes);
    if (arrlenu(*recipes) - before > MAX_RECIPE_LENGTH) {
        arrsetlen(*recipes, before);
        arrput(*recipes, ((struct recipe_op){.code = OP_FORGET_MEMORY}));
        for (int r = 0; r < R_GENERAL_COUNT; r++)
            arrput(*recipes, ((struct recipe_op){OP_ADD, r, R_UNKNOWN, R_ZERO, sizeof(u64), 0, 0}));
    }
    return arrlenu(*recipes) - before;
}

static stretch_t compile(struct function *function, s32 first, s32 last)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr, *recipes = nullptr;
    struct plan *plan = function_plan(function);
    const struct node *node = &function->flow->nodes[last];
    u8 kind = plan->tables.points[node->point].kind;
    u32 brief = 0, full = 0;

    if (kind == POINT_SWITCH) {
        /* BPF wants the stack pointer from before the switch too. */
        if (first != last)
            flow_translate(function->flow, first, node->previous, &ops);
        arrput(ops, ((struct recipe_op){OP_ADD, R_TARGET, R_SP, R_ZERO, sizeof(u64), 0, 0}));
        flow_translate(function->flow, last, last, &ops);
    } else if (first != last || !node_is_cheap(node) || node->thunk.kind) {
        flow_translate(function->flow, first, last, &ops);
    }
    if (kind != POINT_RETURN && kind != POINT_LOOP)
        brief = append_recipe(
            ops, point_wants(function, node) | (kind == POINT_SWITCH ? REGISTER_BIT(R_TARGET) : 0),
            &recipes);
    /* The stack pointer at the next stretch follows from the frame. */
    if (kind <= POINT_RETURN || kind == POINT_TABLE)
        full =
            append_recipe(ops, (GENERAL_REGISTERS & ~REGISTER_BIT(R_SP)) | WANT_MEMORY, &recipes);
    return stretch_make(
        node->point, node->instruction.address - function->flow->nodes[first].instruction.address,
        recipes ? store_ops(plan, recipes) : 0, brief, full);
}

/* The stretch that begins at `first`. There is none if a site comes first: that will tell. */
static stretch_t stretch_from(struct function *function, s32 first, bool first_is_the_site)
{
    const struct node *nodes = function->flow->nodes;
    s32 index = first;

    for (int length = 0; index != NO_NODE && length < MAX_STRETCH_SEARCH; length++) {
        const struct node *node = &nodes[index];

        if (node->site && (length || !first_is_the_site))
            break;
        if (node->point)
            return compile(function, first, index);
        index = node_is_straight(node) ? node->next : NO_NODE;
    }
    return 0;
}

static bool is_slow_ahead(const struct flow *flow, s32 vertex)
{
    return vertex != NO_NODE &&
           (!flow_is_node(flow, vertex) || flow->nodes[vertex].flags & NODE_SLOW_AHEAD);
}

static void publish_site(struct function *function, s32 index)
{
    const struct flow *flow = function->flow;
    const struct node *node = &flow->nodes[index];
    struct site *site = &function_plan(function)->tables.sites[node->site];
    const struct point *points = function_plan(function)->tables.points;
    stretch_t own = node->point || node->jump == NO_NODE
                        ? stretch_from(function, index, true)
                        : stretch_from(function, node->jump, false);
    u16 flags = site->flags & ~SITE_SLOW_AFTER;

    if (node->instruction.kind == INSTRUCTION_BRANCH) {
        PUBLISH(site->stretch[0], stretch_from(function, node->next, false));
        PUBLISH(site->stretch[1], own);
    } else {
        if (node->point || node->jump == NO_NODE)
            site->flags = flags |= SITE_IN_ITS_STRETCH;
        PUBLISH(site->stretch[0], own);
    }
    for (int taken = 0; taken <= 1; taken++) {
        u8 kind = points[stretch_point(site->stretch[taken])].kind;

        flags |= kind == POINT_ESCAPE ? SITE_ESCAPES : kind == POINT_SWITCH ? SITE_SWITCHES : 0;
    }
    if (node->point && points[node->point].kind <= POINT_JUMP)
        flags |= SITE_STANDS_FOR_CALL;
    each_neighbour (successor, flow->successors, index)
        flags |= is_slow_ahead(flow, *successor) ? SITE_SLOW_AFTER : 0;
    PUBLISH(site->flags, flags);
}

static void publish_call(struct function *function, const struct node *node)
{
    struct point *points = function_plan(function)->tables.points, *point = &points[node->point];
    stretch_t continuation = stretch_from(function, node->next, false);
    u8 flags = point->flags & POINT_IN_RUNTIME;

    if (is_slow_ahead(function->flow, node->next))
        flags |= POINT_SLOW_AFTER;
    if (continuation && points[stretch_point(continuation)].kind == POINT_RETURN)
        flags |= POINT_THEN_RETURNS;
    if (continuation && call_runs_on(function, node))
        flags |= POINT_RUNS_ON;
    PUBLISH(point->flags, flags);
    PUBLISH(point->continuation, continuation);
}

static void publish_stretches(struct function *function)
{
    u32 published = function_plan(function)->published_sites;
    struct flow *flow = function->flow;

    flow_mark_slow_ahead(flow);
    /* New sites first, so that no point is ever without one that announces it. */
    each (node, flow->nodes) {
        if (node->site >= published)
            publish_site(function, (s32)(node - flow->nodes));
    }
    each (node, flow->nodes) {
        if (node->flags & NODE_FOREIGN && case_of(function, node))
            PUBLISH(case_of(function, node)->stretch,
                    stretch_from(function, (s32)(node - flow->nodes), false));
        if (node->site && node->site < published)
            publish_site(function, (s32)(node - flow->nodes));
        if (node->point && node_is_call(node))
            publish_call(function, node);
    }
    if (function_is_runtime(function) || function_plan(function)->settings.is_exact)
        return;
    PUBLISH(function_plan(function)->tables.functions[function->id].entry,
            stretch_from(function, flow->entry, false));
    function->flags &= ~FUNCTION_SLOW_START;
    if (is_slow_ahead(flow, flow->entry))
        function->flags |= FUNCTION_SLOW_START;
}

static void publish_function(struct plan *plan, struct function *function)
{
    struct function_entry *entry = &plan->tables.functions[function->id];
    bool has_no_calls_to_show =
        function->flags & FUNCTION_LEAF ||
        (function->flags & (FUNCTION_RUNTIME | FUNCTION_CALLS_BACK)) == FUNCTION_RUNTIME;

    entry->address = function->address;
    entry->module = function->module ? function->module->id : 0;
    entry->lock_operation = function->lock_operation;
    entry->flags = function->flags;
    PUBLISH(entry->provides, (plan->settings.is_exact ? NEED_CALLS | NEED_EXIT : 0) |
                                 function->placed | (has_no_calls_to_show ? NEED_CALLS : 0));
}

static void publish_entry_site(struct plan *plan, struct function *function)
{
    s32 index = entry_node(function, function->lock_operation);

    if (index != NO_NODE && function->flow->nodes[index].site)
        PUBLISH(plan->tables.sites[function->flow->nodes[index].site].enters, function->id);
}

/* In an order that lets nothing be reached before what it relies on. */
bool plan_publish(struct plan *plan, struct error *error)
{
    if (!plan_fits(plan, error))
        return false;
    for (; plan->published_functions < arrlen(plan->functions); plan->published_functions++) {
        struct function function = *plan->functions[plan->published_functions];

        function.placed = 0;
        publish_function(plan, &function);
    }
    each (function, plan->changed) {
        if ((*function)->flow)
            publish_stretches(*function);
    }
    each (function, plan->changed)
        publish_function(plan, *function);
    each (function, plan->changed) {
        if ((*function)->flow && (*function)->placed & NEED_ENTRY && !(*function)->has_entry_site)
            publish_entry_site(plan, *function);
        (*function)->has_entry_site = (*function)->placed & NEED_ENTRY;
        (*function)->is_changed = false;
    }
    each (site, plan->retired_sites) {
        PUBLISH(plan->tables.sites[*site].stretch[0], 0);
        PUBLISH(plan->tables.sites[*site].stretch[1], 0);
    }
    plan->published_sites = arrlen(plan->sites);
    arrclear(plan->changed);
    return plan_fits(plan, error);
}
