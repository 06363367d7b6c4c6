#include "user/plan/needs.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/plan/closing_sites.h"
#include "user/plan/cover.h"
#include "user/plan/entry_sites.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/runtime.h"
#include "user/plan/sites.h"
#include "user/plan/splitting.h"

#include <stdarg.h>
#include <string.h>

/*
 * Callees are planned ahead of need up to these numbers of sites, and after that when they are
 * first called. That loses nothing if the target waits for it.
 */
#define SITES_AHEAD_IF_WAITING 1000
#define SITES_AHEAD_AT_A_TIME 20000
#define SITES_AHEAD_IF_SHORT_OF_CPU 3000
#define SITES_AHEAD_IF_GOVERNED 500 /* after the first plan, which goes in bit by bit */

void plan_note(struct plan *plan, const char *format, ...)
{
    AUTO_FREE char *note = nullptr;
    va_list arguments;

    va_start(arguments, format);
    note = xvasprintf(format, arguments);
    va_end(arguments);
    each (earlier, plan->notes) {
        if (!strcmp(*earlier, note))
            return;
    }
    arrput(plan->notes, TAKE(note));
}

static void enqueue(struct plan *plan, struct function *function)
{
    if (!function->is_queued)
        arrput(plan->queue, function);
    function->is_queued = true;
}

void mark_changed(struct function *function)
{
    enqueue(function_plan(function), function);
}

void require(struct function *function, u8 needs, u32 depth)
{
    function->is_speculative = false;
    if (function->lock_operation)
        needs |= NEED_EXIT | NEED_RESULT;
    if (function->flags & FUNCTION_LEAF)
        needs &= ~NEED_CALLS;
    if (needs)
        function->depth = MIN(function->depth, depth);
    if (!function->module || !(needs & ~function->needs))
        return;
    function->needs |= needs;
    mark_changed(function);
}

void add_point(struct function *function, s32 index, enum point_kind kind)
{
    struct node *node = &function->flow->nodes[index];
    struct module *module = function->module;
    struct plan *plan = function_plan(function);
    u64 address = node->instruction.address;
    struct callee callee = {};

    if (!node->point)
        node->point = hmget(module->point_at, address);
    if (node->point)
        return;
    if (arrlen(plan->points) >= MAX_POINTS) {
        plan->overflow = "calls";
        return;
    }
    if (kind == POINT_CALL || kind == POINT_JUMP)
        callee = callee_of(function, node);
    node->point = arrlen(plan->points);
    arrput(plan->points, ((struct point_origin){{module, address}, callee.name}));
    hmput(module->point_at, address, node->point);
    if (kind == POINT_JUMP)
        arrput(function->tail_calls, node->point);
    plan->tables.points[node->point] = (struct point){
        .return_address = kind == POINT_TABLE ? 0 : address + node->instruction.length,
        .callee = callee.function ? callee.function->id : 0,
        .function = function->id,
        .popped_bytes = node->instruction.popped_bytes,
        .kind = kind,
        .flags =
            (function_is_runtime(function) ? POINT_IN_RUNTIME : 0) |
            (kind == POINT_ESCAPE && text_starts_with(function->name, "_Unwind_") ? POINT_THEN_POPS
                                                                                  : 0),
    };
}

void require_continuation(struct function *function, s32 call)
{
    struct function *callee = callee_of(function, &function->flow->nodes[call]).function;

    if (!function->flow->nodes[call].point) {
        add_point(function, call, POINT_CALL);
        cover_point(function, call);
    }
    if (callee)
        require(callee, NEED_EXIT, function->depth + 1);
}

/* A frame with a frame pointer also loads the stack pointer, to free a variable-length array. */
bool changes_stacks(struct function *function, s32 index)
{
    struct flow *flow = function->flow;

    if (!(flow->nodes[index].instruction.flags & INSTRUCTION_LOADS_STACK_POINTER))
        return false;
    return function->needs & NEED_ESCAPES || flow_frame_place(flow, index).reg != R_BP;
}

static enum point_kind stack_change_kind(const struct function *function)
{
    return (function->needs & NEED_ESCAPES || function_is_runtime(function)) &&
                   !text_in_list(function->name, runtime_switches)
               ? POINT_ESCAPE
               : POINT_SWITCH;
}

static bool shows_calls(const struct function *function)
{
    return function->needs & NEED_CALLS &&
           (!function_is_runtime(function) || function->flags & FUNCTION_CALLS_BACK);
}

/* For a call, or a jump that leaves the function. */
static void plan_departure(struct function *function, s32 index)
{
    const struct node *node = &function->flow->nodes[index];
    bool is_tail = !node_is_call(node), passes_exit = is_tail && function->needs & NEED_EXIT;
    bool seeks_escapes = function->needs & NEED_ESCAPES && function->depth < MAX_ESCAPE_DEPTH;
    u8 needs = passes_exit ? function->needs & (NEED_EXIT | NEED_RESULT | NEED_OWN_EXIT) : 0;
    struct function *callee;
    bool hidden, is_speculative;

    if (!shows_calls(function) && !passes_exit && !seeks_escapes)
        return;
    callee = callee_of(function, node).function;
    hidden = callee && function_is_runtime(function) && function_is_runtime(callee);
    if (!hidden && (shows_calls(function) || passes_exit))
        add_point(function, index, is_tail ? POINT_JUMP : POINT_CALL);
    if (!callee || (hidden && !passes_exit && callee->lock_operation))
        return;
    if (seeks_escapes && callee->module == function->module)
        needs |= NEED_ESCAPES;
    /* A handler may never run in the extent, so its callees wait until it does. */
    if (shows_calls(function) &&
        (hidden || (function->flags & (FUNCTION_HANDLER | FUNCTION_ROOT)) != FUNCTION_HANDLER) &&
        (hidden ? callee->flags & FUNCTION_CALLS_BACK
                : function->depth + 1 < function_plan(function)->settings.max_depth))
        needs |= NEED_CALLS;
    is_speculative = !hidden && (!callee->needs || callee->is_speculative);
    require(callee, needs, function->depth + (!hidden || seeks_escapes));
    callee->is_speculative = is_speculative;
}

static bool has_stack_change(struct function *function)
{
    for (s32 index = 0; index < arrlen(function->flow->nodes); index++) {
        if (changes_stacks(function, index))
            return true;
    }
    return false;
}

u32 point_for_run(struct function *function, s32 index)
{
    const struct node *node = &function->flow->nodes[index];
    bool is_tail = !node_is_call(node);
    struct function *callee;

    if (changes_stacks(function, index)) {
        add_point(function, index, stack_change_kind(function));
        mark_changed(function);
        return node->point;
    }
    if ((is_tail && !(node->flags & NODE_LEAVES)) ||
        binary_in_plt(function->module->binary, node->instruction.address) ||
        thunk_at(function->module->binary, function->address).kind)
        return 0;
    callee = callee_of(function, node).function;
    /* After a change of stacks, a jump leads into the middle of a call that is under way. */
    if (callee ? function_is_runtime(function) && function_is_runtime(callee)
               : is_tail && has_stack_change(function))
        return 0;
    add_point(function, index, is_tail ? POINT_JUMP : POINT_CALL);
    return node->point;
}

static void add_points(struct function *function)
{
    const struct flow *flow = function->flow;

    for (s32 index = 0; index < arrlen(flow->nodes); index++) {
        const struct node *node = &flow->nodes[index];

        if (changes_stacks(function, index)) {
            /* It also resumes the extent, and then its caller is not probed. */
            function->needs |= NEED_STANDALONE;
            add_point(function, index, stack_change_kind(function));
            continue;
        }
        if (node_is_call(node) || node->flags & NODE_LEAVES)
            plan_departure(function, index);
        else if (node->instruction.kind == INSTRUCTION_RETURN && function->needs & NEED_EXIT)
            add_point(function, index, POINT_RETURN);
        else if (node->jump == flow->entry && function->needs & NEED_ENTRY)
            add_point(function, index, POINT_LOOP);
    }
}

static void place_entry_site(struct function *function)
{
    s32 index = entry_node(function, function->lock_operation);

    if (index != NO_NODE)
        place_site(function, index);
    else
        plan_note(function_plan(function), "%s: no safe place for a probe at its entry",
                  function->name);
}

static void place_sites(struct function *function)
{
    const struct plan *plan = function_plan(function);
    struct flow *flow = function_flow(function);

    if (flow->entry == NO_NODE)
        return;
    if (!function_is_runtime(function) &&
        (!shows_calls(function) || (function->placed && !(function->placed & NEED_CALLS))))
        flow_mark_loops(flow, shows_calls(function) ? ALL_CALLS_TRACED : NO_CALLS_TRACED);
    add_points(function);
    each (node, flow->nodes) {
        u8 kind = plan->tables.points[node->point].kind;

        if (node->point && (plan->is_sampled ? kind <= POINT_JUMP
                                             : plan->settings.is_exact && kind == POINT_SWITCH))
            cover_point_directly(function, (s32)(node - flow->nodes));
    }
    if (function->needs & NEED_ENTRY)
        place_entry_site(function);
    /* The cheap ones last: they may ride along with a site that another point needs. */
    for (int cheap = 0; cheap <= 1; cheap++) {
        each (node, flow->nodes) {
            if (node->point && node_is_cheap(node) == cheap)
                cover_point(function, (s32)(node - flow->nodes));
        }
    }
}

static void meet_needs(struct function *function)
{
    u8 needs;

    /* A site in a root's caller is often cheaper, but the first call must wait for it. */
    if (function->flags & FUNCTION_ROOT && !function->is_dispatcher &&
        !(function->placed & NEED_ENTRY) && !function_plan(function)->settings.is_exact &&
        (!function_plan(function)->settings.target_waits || has_ideal_exit(function)))
        function->needs |= NEED_EXIT;
    if (function->lock_operation && function->needs && function_plan(function)->is_sampled)
        function->needs |= NEED_ENTRY;
    needs = function->needs;
    each (candidate, function->candidates)
        require(*candidate, needs | NEED_STANDALONE, function->depth);
    if (!function->is_dispatcher &&
        (shows_calls(function) || needs & ~(NEED_CALLS | NEED_STANDALONE)))
        place_sites(function);
    function->placed = needs;
}

bool plan_place(struct plan *plan, struct error *error)
{
    bool is_paced = plan->settings.is_governed && !plan->is_sampled && arrlen(plan->points) > 1;
    u32 limit =
        plan->settings.target_waits
            ? SITES_AHEAD_IF_WAITING
            : arrlenu(plan->sites) + (is_paced                         ? SITES_AHEAD_IF_GOVERNED
                                      : plan->settings.is_short_of_cpu ? SITES_AHEAD_IF_SHORT_OF_CPU
                                                                       : SITES_AHEAD_AT_A_TIME);

    for (ptrdiff_t i = 0; i < arrlen(plan->queue) && !plan->overflow; i++) {
        struct function *function = plan->queue[i];

        function->is_queued = false;
        if (!function->is_changed)
            arrput(plan->changed, function);
        function->is_changed = true;
        if (arrlenu(plan->sites) >= limit && function->is_speculative && !function->placed &&
            function->needs == NEED_CALLS)
            function->needs = 0;
        meet_needs(function);
    }
    arrclear(plan->queue);
    each (function, plan->changed) {
        if ((*function)->flow && !plan->is_sampled && shows_calls(*function) &&
            !function_is_runtime(*function))
            place_closing_sites(*function);
    }
    if (plan->settings.is_exact)
        retire_split_runs(plan);
    return plan_fits(plan, error);
}
