#include "user/plan/brief_calls.h"

#include "user/base/containers.h"
#include "user/plan/flow_analysis.h"

#define MAX_BRIEF_INSTRUCTIONS 64
#define MAX_BLIND_INSTRUCTIONS 256

static bool is_brief_code(struct flow *flow)
{
    if (flow->entry == NO_NODE || arrlen(flow->nodes) > MAX_BRIEF_INSTRUCTIONS)
        return false;
    each (node, flow->nodes) {
        u8 kind = node->instruction.kind;

        if ((kind > INSTRUCTION_JUMP && kind != INSTRUCTION_RETURN) || node_is_slow(node) ||
            node->flags & NODE_LEAVES || node->instruction.popped_bytes ||
            node->instruction.flags & INSTRUCTION_LOADS_STACK_POINTER ||
            (kind <= INSTRUCTION_BRANCH && node->next == NO_NODE) ||
            !flow_frame_place(flow, (s32)(node - flow->nodes)).known)
            return false;
    }
    return true;
}

static bool is_brief(struct function *function)
{
    if (!function || !function->module || function->is_dispatcher || function->lock_operation ||
        function->flags & (FUNCTION_ROOT | FUNCTION_RUNTIME | FUNCTION_HANDLER))
        return false;
    if (function->brief == MEMO_UNKNOWN)
        function->brief = is_brief_code(function_flow(function)) ? MEMO_YES : MEMO_NO;
    return function->brief == MEMO_YES;
}

/* Where a prediction gets to that knows no register but the stack pointer. */
enum blind_end {
    BLIND_STOPS,
    BLIND_RETURNS,
    BLIND_FAILS
};

static enum blind_end walk_blindly(struct function *function, s32 index, int *steps_left);

static enum blind_end enter_blindly(struct function *callee, int *steps_left)
{
    if (!callee || callee->lock_operation)
        return BLIND_FAILS;
    if (function_is_runtime(callee) || callee->is_dispatcher || !callee->module)
        return BLIND_STOPS;
    return walk_blindly(callee, function_flow(callee)->entry, steps_left);
}

static enum blind_end walk_blindly(struct function *function, s32 index, int *steps_left)
{
    for (; index != NO_NODE; index = function->flow->nodes[index].next) {
        const struct node *node = &function->flow->nodes[index];
        u8 kind = node->instruction.kind;
        enum blind_end end;

        if (--*steps_left < 0 || node->instruction.flags & INSTRUCTION_LOADS_STACK_POINTER)
            return BLIND_FAILS;
        if (node_is_straight(node))
            continue;
        if (kind == INSTRUCTION_RETURN)
            return BLIND_RETURNS;
        if (kind == INSTRUCTION_BRANCH || kind == INSTRUCTION_PLAIN || kind == INSTRUCTION_STOP ||
            node->jump != NO_NODE)
            return BLIND_STOPS;
        end = node_is_call(node) || node->flags & NODE_LEAVES
                  ? enter_blindly(callee_of(function, node).function, steps_left)
                  : BLIND_FAILS;
        if (end != BLIND_RETURNS || !node_is_call(node))
            return end;
    }
    return BLIND_STOPS;
}

bool call_runs_on(struct function *function, const struct node *call)
{
    const struct plan_settings *settings = &function_plan(function)->settings;
    int steps_left = MAX_BLIND_INSTRUCTIONS;

    return !settings->is_governed && !settings->is_exact && call->point &&
           !function_is_runtime(function) &&
           !hmget(function->module->unchained_calls, call->instruction.address) &&
           is_brief(callee_of(function, call).function) &&
           walk_blindly(function, call->next, &steps_left) == BLIND_STOPS;
}
