/*
 * A stack shows return addresses, and each names a call in the plan. What it does not show is the
 * functions that have left by a tail call; those are filled in from the jumps that the plan knows.
 */
#include "user/trace/descent.h"

#include "user/base/containers.h"
#include "user/plan/functions.h"

#define MAX_TAIL_CALLS 4

struct node_by_key {
    struct sampled_key {
        u32 parent, point; /* for a root, the thread in place of the point */
        const struct function *function;
    } key;
    u32 value;
};

struct known_function {
    struct location key;
    struct function *value;
};

struct seen_callees {
    u32 key; /* an indirect call or jump */
    struct function **value;
};

u32 child_of(struct sampled_tree *tree, u32 parent, u32 point, struct function *function)
{
    struct sampled_key key = {parent, point, function};
    u32 id = hmget(tree->by_key, key);
    struct sampled_node node = {.parent = parent, .function = function};

    if (id)
        return id;
    if (!tree->nodes)
        arrput(tree->nodes, (struct sampled_node){});
    node.folds_to = id = arrlen(tree->nodes);
    *(parent ? &node.point : &node.tid) = point;
    node.depth = parent ? tree->nodes[parent].depth + 1 : 0;
    for (u32 ancestor = parent; ancestor; ancestor = tree->nodes[ancestor].parent) {
        if (tree->nodes[ancestor].function == function)
            node.folds_to = ancestor;
    }
    arrput(tree->nodes, node);
    hmput(tree->by_key, key, id);
    return id;
}

void arrive_at(struct descent *descent, u32 id)
{
    struct sampled_tree *tree = descent->tree;
    struct function *function = tree->nodes[id].function;

    descent->edge = id;
    descent->node = tree->nodes[id].folds_to;
    descent->function = function;
    descent->has_stopped =
        tree->nodes[descent->node].depth >= descent->session->options->max_depth ||
        (function && (function->flags & FUNCTION_LEAF ||
                      (function_is_runtime(function) && !(function->flags & FUNCTION_CALLS_BACK))));
    if (function && !descent->has_stopped && !function->is_running) {
        function->is_running = true;
        function->depth = MIN(function->depth, tree->nodes[id].depth);
        plan_provide(descent->session->plan, function->id, NEED_CALLS, 0);
        descent->session->governing.ranks_have_changed = true;
    }
}

u32 descend(struct descent *descent, u32 point, struct function *callee)
{
    u32 id = descent->has_stopped ? 0 : child_of(descent->tree, descent->node, point, callee);

    if (id)
        arrive_at(descent, id);
    return id;
}

struct function *function_running_at(struct sampled_tree *tree, struct location code)
{
    ptrdiff_t known = code.module ? hmgeti(tree->functions, code) : -1;

    if (!code.module || known >= 0)
        return code.module ? tree->functions[known].value : nullptr;
    hmput(tree->functions, code, function_containing(code));
    return hmget(tree->functions, code);
}

/* Whether `called` may be how a caller knows the code of `running`. */
static bool stands_for(const struct function *called, const struct function *running)
{
    if (called == running ||
        (function_is_runtime(called) && (!running || function_is_runtime(running))))
        return true;
    each (candidate, called->candidates) {
        if (stands_for(*candidate, running))
            return true;
    }
    return false;
}

struct hop {
    u32 point;
    struct function *callee;
};

static bool find_tail_calls(struct descent *descent, const struct function *from,
                            const struct function *to, struct hop *hops, int allowed);

/* Fills `hops`, which ends with a zero point, with a way through `point` to the function. */
static bool find_way_through(struct descent *descent, u32 point, const struct function *to,
                             struct hop *hops, int allowed)
{
    const struct plan *plan = descent->session->plan;
    u32 fixed = plan->tables.points[point].callee;
    struct function **callees =
        fixed ? &plan->functions[fixed] : hmget(descent->tree->callees, point);

    for (ptrdiff_t i = 0; i < (fixed ? 1 : arrlen(callees)); i++) {
        hops[0] = (struct hop){point, callees[i]};
        if (find_tail_calls(descent, callees[i], to, hops + 1, allowed))
            return true;
    }
    return false;
}

static bool find_tail_calls(struct descent *descent, const struct function *from,
                            const struct function *to, struct hop *hops, int allowed)
{
    hops[0].point = 0;
    if (stands_for(from, to))
        return true;
    each (jump, allowed ? from->tail_calls : nullptr) {
        if (find_way_through(descent, *jump, to, hops, allowed - 1))
            return true;
    }
    return false;
}

void descend_to(struct descent *descent, u32 point, struct function *running)
{
    const struct plan *plan = descent->session->plan;
    struct hop hops[MAX_TAIL_CALLS + 2];
    u32 fixed = plan->tables.points[point].callee, guess;

    for (int allowed = 0; allowed <= MAX_TAIL_CALLS; allowed++) {
        if (point ? find_way_through(descent, point, running, hops, allowed)
                  : find_tail_calls(descent, descent->function, running, hops, allowed)) {
            for (const struct hop *hop = hops; hop->point; hop++)
                descend(descent, hop->point, hop->callee);
            return;
        }
    }
    /* By some indirect call or jump that has not been seen yet. */
    if (fixed)
        descend(descent, point, plan->functions[fixed]);
    guess = point && !fixed && running && !function_is_runtime(running)
                ? descend(descent, point, running)
                : 0;
    if (guess)
        descent->tree->nodes[guess].is_guess |= !descent->tree->nodes[guess].site;
    else
        descent->has_stopped = true;
}

static struct function *root_called_from(struct descent *descent, struct location call)
{
    struct function *caller = function_running_at(descent->tree, call), *callee;
    ptrdiff_t known = hmgeti(descent->tree->root_returns, call);

    if (known >= 0 || !caller)
        return caller ? descent->tree->root_returns[known].value : nullptr;
    callee = function_called_at(caller, call.address);
    callee = callee && callee->flags & FUNCTION_ROOT ? callee : nullptr;
    hmput(descent->tree->root_returns, call, callee);
    return callee;
}

/* Returns the index of the outermost frame that is a root's, or that a root has jumped out of. */
static ptrdiff_t find_root(struct descent *descent, const struct sample_event *sample,
                           const struct stack_frame *frames, struct function **root)
{
    for (ptrdiff_t i = arrlen(frames) - 1; i >= 0; i--) {
        struct function *running = function_running_at(descent->tree, frames[i].code);
        bool has_caller = i + 1 < arrlen(frames);
        struct hop hops[MAX_TAIL_CALLS + 1];

        if (sample->root) {
            *root = descent->session->plan->functions[sample->root];
            if (frames[i].slot != sample->root_slot)
                continue;
            if (has_caller && frames[i + 1].code.module)
                hmput(descent->tree->root_returns, frames[i + 1].code, *root);
            return i;
        }
        *root = running;
        if (running && running->flags & FUNCTION_ROOT)
            return i;
        *root = has_caller && descent->session->a_root_jumps
                    ? root_called_from(descent, frames[i + 1].code)
                    : nullptr;
        if (*root && find_tail_calls(descent, *root, running, hops, MAX_TAIL_CALLS))
            return i;
    }
    return -1;
}

bool follow_stack(struct descent *descent, const struct sample_event *sample,
                  const struct stack_frame *frames)
{
    struct function *root = nullptr;
    ptrdiff_t index = find_root(descent, sample, frames, &root);
    u32 point = 0;

    if (index < 0)
        return false;
    arrive_at(descent,
              child_of(descent->tree, 0,
                       descent->session->kernel.slow_calls->splits_threads ? sample->event.tid : 0,
                       root));
    for (; index >= 0 && !descent->has_stopped; index--) {
        struct function *running = function_running_at(descent->tree, frames[index].code);
        bool in_library_call = descent->function && function_is_runtime(descent->function);

        if (frames[index].is_signal)
            descend(descent, 0, nullptr);
        else if (!descent->function ||
                 (in_library_call && running && !function_is_runtime(running)))
            descend(descent, point, running);
        else if (!in_library_call)
            descend_to(descent, point, running);
        if (!index || frames[index].is_signal || frames[index - 1].is_signal) {
            point = 0;
            continue;
        }
        point = running ? function_call_ending_at(running, frames[index].code.address) : 0;
        /* Its calls are not planned yet. */
        descent->has_stopped |=
            !point && descent->function && !function_is_runtime(descent->function);
    }
    return true;
}

void note_callee(struct sampled_tree *tree, u32 point, struct function *callee)
{
    struct function **callees = hmget(tree->callees, point);

    each (known, callees) {
        if (*known == callee)
            return;
    }
    arrput(callees, callee);
    hmput(tree->callees, point, callees);
}

void forget_descents(struct sampled_tree *tree)
{
    for (ptrdiff_t i = 0; i < hmlen(tree->callees); i++)
        arrfree(tree->callees[i].value);
    hmfree(tree->by_key);
    hmfree(tree->functions);
    hmfree(tree->root_returns);
    hmfree(tree->callees);
}
