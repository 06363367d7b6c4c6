#include "user/trace/sampled_tree.h"

#include "user/base/containers.h"
#include "user/plan/functions.h"
#include "user/plan/rivals.h"
#include "user/trace/accesses.h"
#include "user/trace/callers.h"
#include "user/trace/descent.h"
#include "user/trace/governing.h"
#include "user/trace/long_runs.h"
#include "user/trace/naming.h"
#include "user/trace/reads.h"
#include "user/trace/requests.h"
#include "user/trace/unwinder.h"

#include <string.h>

struct thread_stack {
    u32 key;
    struct stack_copy copy;
    u32 blocked_in;
};

u32 sampled_root(struct session *session, const struct context *context)
{
    return child_of(session->sampled, 0, context_thread(context),
                    session->plan->functions[(u32)context->key.callee]);
}

static struct function *callee_of_hit(struct session *session, const struct sample_event *hit,
                                      u32 point)
{
    const struct point *call = &session->kernel.tables.points[point];
    u32 id =
        call->callee
            ?: resolve_target(session, session->processes[hit->event.process], point, hit->target);
    struct function *callee = id & TARGET_IS_LABEL ? nullptr : session->plan->functions[id];

    if (callee && call->flags & POINT_IN_RUNTIME && function_is_runtime(callee)) {
        plan_provide(session->plan, id, NEED_CALLS, 0);
        return nullptr;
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
        descent->has_stopped || !point ? nullptr : callee_of_hit(session, hit, point);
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
                                  : nullptr;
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
    struct trace_event unused = {};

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
    AUTO_ARRFREE struct stack_frame *frames = nullptr;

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
    AUTO_ARRFREE u32 *home = nullptr;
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
    arrfree(tree->nodes);
    arrfree(tree->in_this_window);
    hmfree(tree->stacks);
    forget_descents(tree);
}
