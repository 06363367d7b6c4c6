/*
 * A stack shows return addresses, and each names a call in the plan. What it does not show is the
 * functions that have left by a tail call; those are filled in from the jumps that the plan knows.
 */
#include "user/trace/sampled_tree.h"
#include "user/trace/accesses.h"

#include "user/base/containers.h"
#include "user/plan/functions.h"
#include "user/plan/rivals.h"
#include "user/trace/callers.h"
#include "user/trace/governing.h"
#include "user/trace/long_runs.h"
#include "user/trace/naming.h"
#include "user/trace/reads.h"
#include "user/trace/requests.h"
#include "user/trace/unwinder.h"

#include <string.h>

#define MAX_TAIL_CALLS 4

struct node_by_key {
    struct sampled_key {
        u32 parent, point; /* for a root, the thread in place of the point */
        const struct function *function;
    } key;
    u32 value;
};

struct thread_stack {
    u32 key;
    struct stack_copy copy;
    u32 blocked_in;
};

struct known_function {
    struct location key;
    struct function *value;
};

struct seen_callees {
    u32 key; /* an indirect call or jump */
    struct function **value;
};

/* A walk down the tree. */
struct descent {
    struct session *session;
    struct sampled_tree *tree;
    u32 node;
    u32 edge;                  /* the node that counts the last call; differs in a recursive one */
    struct function *function; /* the one that `node` stands for */
    bool has_stopped;          /* at a leaf, or at the depth limit */
};

static u32 child_of(struct sampled_tree *tree, u32 parent, u32 point, struct function *function)
{
    struct sampled_key key = {parent, point, function};
    u32 id = hmget(tree->by_key, key);
    struct sampled_node node = {.parent = parent, .function = function};

    if (id)
        return id;
    if (!tree->nodes)
        arrput(tree->nodes, (struct sampled_node){0});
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

u32 sampled_root(struct session *session, const struct context *context)
{
    return child_of(session->sampled, 0, context_thread(context),
                    session->plan->functions[(u32)context->key.callee]);
}

static void arrive_at(struct descent *descent, u32 id)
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

/* Returns the node that counts the call; 0 if it is not shown. */
static u32 descend(struct descent *descent, u32 point, struct function *callee)
{
    u32 id = descent->has_stopped ? 0 : child_of(descent->tree, descent->node, point, callee);

    if (id)
        arrive_at(descent, id);
    return id;
}

static struct function *function_running_at(struct sampled_tree *tree, struct location code)
{
    ptrdiff_t known = code.module ? hmgeti(tree->functions, code) : -1;

    if (!code.module || known >= 0)
        return code.module ? tree->functions[known].value : NULL;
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
    each (jump, allowed ? from->tail_calls : NULL) {
        if (find_way_through(descent, *jump, to, hops, allowed - 1))
            return true;
    }
    return false;
}

/* Goes from the current function, through its call `point` if that is not 0, to `running`. */
static void descend_to(struct descent *descent, u32 point, struct function *running)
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
        return caller ? descent->tree->root_returns[known].value : NULL;
    callee = function_called_at(caller, call.address);
    callee = callee && callee->flags & FUNCTION_ROOT ? callee : NULL;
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
                    : NULL;
        if (*root && find_tail_calls(descent, *root, running, hops, MAX_TAIL_CALLS))
            return i;
    }
    return -1;
}

/* Goes down to the innermost frame. False if the stack is not in the extent. */
static bool follow_stack(struct descent *descent, const struct sample_event *sample,
                         const struct stack_frame *frames)
{
    struct function *root = NULL;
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
            descend(descent, 0, NULL);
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

static void note_callee(struct sampled_tree *tree, u32 point, struct function *callee)
{
    struct function **callees = hmget(tree->callees, point);

    each (known, callees) {
        if (*known == callee)
            return;
    }
    arrput(callees, callee);
    hmput(tree->callees, point, callees);
}

static struct function *callee_of_hit(struct session *session, const struct sample_event *hit,
                                      u32 point)
{
    const struct point *call = &session->kernel.tables.points[point];
    u32 id =
        call->callee
            ?: resolve_target(session, session->processes[hit->event.process], point, hit->target);
    struct function *callee = id & TARGET_IS_LABEL ? NULL : session->plan->functions[id];

    if (callee && call->flags & POINT_IN_RUNTIME && function_is_runtime(callee)) {
        plan_provide(session->plan, id, NEED_CALLS, 0);
        return NULL;
    }
    if (callee && !call->callee)
        note_callee(session->sampled, point, callee);
    return callee;
}

static void count_hit(struct descent *descent, const struct sample_event *hit)
{
    struct session *session = descent->session;
    const struct site *site = &session->kernel.tables.sites[hit->site];
    u32 point = stretch_point(site->stretch[!!(site->flags & SITE_BRANCH)]), id;
    struct function *callee =
        descent->has_stopped || !point ? NULL : callee_of_hit(session, hit, point);
    struct sampled_node *node;

    id = callee ? descend(descent, point, callee) : 0;
    if (!id)
        return;
    node = &descent->tree->nodes[id];
    node->site = hit->site;
    if (!hit->window) {
        node->steady_calls++;
    } else if (hit->window == session->governing.window) {
        if (!node->calls_in_this_window)
            arrput(descent->tree->in_this_window, id);
        node->calls_in_this_window += hit->weight;
    }
}

/* The indirect call that a hit of a rival's entry site comes from, or 0. */
static u32 call_of_rival(struct session *session, const struct sample_event *hit,
                         const struct stack_frame *frames)
{
    const struct site_origin *site = &session->plan->sites[hit->site];
    struct function *caller = site->rival_of_depth && !hit->window && arrlen(frames) > 1
                                  ? function_running_at(session->sampled, frames[1].code)
                                  : NULL;
    u32 point = caller ? function_call_ending_at(caller, frames[1].code.address) : 0;

    if (!point || session->plan->tables.points[point].callee || site->function->is_jumped_to)
        return 0;
    note_callee(session->sampled, point, site->function);
    return point;
}

static void count_entry(struct descent *descent, const struct sample_event *hit, u32 point)
{
    struct sampled_node *node = &descent->tree->nodes[descent->edge];

    if (node->point != point || node->function != descent->session->plan->sites[hit->site].function)
        return;
    node->entry_site = hit->site;
    node->entries++;
}

void sampled_plan_rivals(struct session *session, u32 max_depth)
{
    each (node, session->sampled->nodes) {
        if (node->site && !node->has_rivals && node->depth <= max_depth &&
            session->plan->tables.points[node->point].kind == POINT_CALL &&
            !session->plan->tables.points[node->point].callee &&
            site_gauge(session, node->site)->state == GAUGE_HOT) {
            node->has_rivals = true;
            plan_rivals(node->function, node->depth);
        }
    }
}

static struct thread_stack *stack_of(struct sampled_tree *tree, u32 tid)
{
    if (hmgeti(tree->stacks, tid) < 0)
        hmputs(tree->stacks, (struct thread_stack){.key = tid});
    return hmgetp(tree->stacks, tid);
}

void sampled_take_piece(struct session *session, const struct stack_piece *piece)
{
    stack_copy_add(&stack_of(session->sampled, piece->tid)->copy, piece);
}

static void count_sample(struct descent *descent, const struct sample_event *sample)
{
    struct sampled_node *node = &descent->tree->nodes[descent->node];
    struct trace_event unused = {0};

    node->samples += !sample->load.ip;
    if (!descent->session->options->reads || sample->in_kernel)
        return;
    describe_call(descent->session, node->point, node->function, !node->parent, &node->details);
    record_read(descent->session, sample, &node->details, &unused);
}

static void sight_call(struct descent *descent, const struct sample_event *sample)
{
    if (sample->event.kind == EVENT_BLOCK ||
        (sample->event.kind == EVENT_SAMPLE && sample->load.ip))
        return;
    if (!sample->root)
        long_runs_take_stack(descent->session, sample, descent->node,
                             descent->edge != descent->node);
    else if (sample->event.kind == EVENT_SAMPLE && descent->node)
        slow_calls_take_sighting(descent->session, &sample->event,
                                 (struct sighting){.node = descent->node});
}

/* Returns the node that the thread is in, or 0. */
static u32 place_stack(struct session *session, const struct sample_event *sample,
                       struct stack_frame *frames)
{
    struct sampled_tree *tree = session->sampled;
    struct descent descent = {.session = session, .tree = tree};
    u32 entered_from;
    bool in_extent;

    rewind_to_load(session, sample, frames);
    entered_from = sample->event.kind == EVENT_HIT ? call_of_rival(session, sample, frames) : 0;
    in_extent = follow_stack(&descent, sample, frames);
    if (in_extent && entered_from)
        count_entry(&descent, sample, entered_from);
    if (sample->event.kind == EVENT_HIT && sample->window == session->governing.window &&
        sample->window)
        session->governing.reported_weight[sample->site] += sample->weight;
    if (!in_extent && sample->event.kind == EVENT_HIT)
        tree->unplaced += !sample->window && (sample->root || sample->stack_is_cut);
    else if (sample->event.kind == EVENT_HIT && sample->makes_call)
        count_hit(&descent, sample);
    else if (in_extent && sample->event.kind == EVENT_SAMPLE)
        count_sample(&descent, sample);
    sight_call(&descent, sample);
    return descent.node;
}

void sampled_take_stack(struct session *session, const struct sample_event *sample)
{
    struct sampled_tree *tree = session->sampled;
    struct process *process = session->processes[sample->event.process];
    struct thread_stack *stack = stack_of(tree, sample->event.tid);
    AUTO_ARRFREE struct stack_frame *frames = NULL;

    if (process->program)
        unwind_stack(session, process, sample, &stack->copy, &frames);
    if (sample->event.kind == EVENT_CALL_STACK && sample->site != STACK_OF_SLEEPER)
        callers_take_stack(session, sample, &stack->copy, &frames);
    else
        stack->blocked_in = place_stack(session, sample, frames);
    arrfree(stack->copy.bytes);
    if (sample->event.kind != EVENT_BLOCK)
        (void)hmdel(tree->stacks, sample->event.tid);
}

void sampled_take_wake(struct session *session, const struct event *event)
{
    struct sampled_tree *tree = session->sampled;
    struct thread_stack *stack = stack_of(tree, event->tid);

    if (stack->blocked_in) {
        tree->nodes[stack->blocked_in].blocked_ns += event->duration_ns;
        slow_calls_take_sighting(session, event,
                                 (struct sighting){.ns = event->duration_ns,
                                                   .kind = SEEN_BLOCKED,
                                                   .node = stack->blocked_in});
    }
    arrfree(stack->copy.bytes);
    (void)hmdel(tree->stacks, event->tid);
}

static void clear_figures(struct sampled_node *node)
{
    node->steady_calls = node->window_calls = 0;
    node->samples = node->blocked_ns = node->entries = 0;
    node->samples_within = node->repeated_samples = 0;
    node->details.tally = 0;
}

static void move_figures(struct session *session, struct sampled_node *from,
                         struct sampled_node *to)
{
    to->site = to->site ?: from->site;
    to->entry_site = to->entry_site ?: from->entry_site;
    to->entries += from->entries;
    to->steady_calls += from->steady_calls;
    to->window_calls += from->window_calls;
    to->samples += from->samples;
    to->blocked_ns += from->blocked_ns;
    move_accesses(session, &from->details, &to->details);
    clear_figures(from);
}

void sampled_revise_guesses(struct session *session)
{
    struct sampled_tree *tree = session->sampled;
    AUTO_ARRFREE u32 *home = NULL;
    u32 count = arrlen(tree->nodes);

    arrput(home, 0);
    for (u32 id = 1; id < count; id++) {
        struct sampled_node node = tree->nodes[id];
        struct descent descent = {.session = session, .tree = tree};
        u32 parent = node.parent ? tree->nodes[home[node.parent]].folds_to : 0;

        if (node.is_guess && !node.site && !node.entry_site) {
            arrive_at(&descent, parent);
            descend_to(&descent, node.point, node.function);
        }
        arrput(home, descent.node ?: child_of(tree, parent, node.point ?: node.tid, node.function));
        tree->nodes[id].moved_to = home[id];
        if (home[id] != id)
            move_figures(session, &tree->nodes[id], &tree->nodes[home[id]]);
    }
}

void sampled_reset(struct sampled_tree *tree)
{
    each (node, tree->nodes)
        clear_figures(node);
    tree->unplaced = 0;
}

void sampled_destroy(struct sampled_tree *tree)
{
    for (ptrdiff_t i = 0; i < hmlen(tree->stacks); i++)
        arrfree(tree->stacks[i].copy.bytes);
    for (ptrdiff_t i = 0; i < hmlen(tree->callees); i++)
        arrfree(tree->callees[i].value);
    arrfree(tree->nodes);
    arrfree(tree->in_this_window);
    hmfree(tree->by_key);
    hmfree(tree->stacks);
    hmfree(tree->functions);
    hmfree(tree->root_returns);
    hmfree(tree->callees);
}
