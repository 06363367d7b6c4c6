#include "user/plan/flow_analysis.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/recipes.h"

/* Appends, in post-order, the vertices that `start` reaches and that are not `seen` yet. */
static void depth_first(const struct adjacency *adjacency, s32 start, bool *seen, s32 **order)
{
    AUTO_ARRFREE struct visit {
        s32 vertex, next_edge;
    } *stack = nullptr;

    if (seen[start])
        return;
    seen[start] = true;
    arrput(stack, ((struct visit){start, adjacency->first[start]}));
    while (arrlen(stack)) {
        struct visit *visit = &arrlast(stack);
        s32 neighbour;

        if (visit->next_edge == adjacency->first[visit->vertex + 1]) {
            arrput(*order, arrpop(stack).vertex);
            continue;
        }
        neighbour = adjacency->list[visit->next_edge++];
        if (!seen[neighbour])
            arrput(stack, ((struct visit){neighbour, adjacency->first[neighbour]}));
        seen[neighbour] = true;
    }
}

static bool *traced_call_marks(const struct flow *flow, enum traced_calls traced)
{
    bool *marks = NEW_ARRAY(bool, flow->vertex_count);

    each (node, flow->nodes) {
        marks[node - flow->nodes] =
            traced == ALL_CALLS_TRACED
                ? node_is_call(node)
                : traced && node->instruction.kind == INSTRUCTION_INDIRECT_CALL;
    }
    return marks;
}

/* Kosaraju's strongly connected components, with the traced calls taken out. */
void flow_mark_loops(struct flow *flow, enum traced_calls traced)
{
    AUTO_FREE bool *ordered = traced_call_marks(flow, traced);
    AUTO_FREE bool *placed = traced_call_marks(flow, traced);
    AUTO_ARRFREE s32 *order = nullptr, *component = nullptr;

    each (node, flow->nodes)
        node->flags &= ~NODE_IN_LOOP;
    for (s32 vertex = 0; vertex < flow->vertex_count; vertex++)
        depth_first(&flow->successors, vertex, ordered, &order);
    while (arrlen(order)) {
        arrclear(component);
        depth_first(&flow->predecessors, arrpop(order), placed, &component);
        each (vertex, component) {
            if (flow_is_node(flow, *vertex) &&
                (arrlen(component) > 1 || flow->nodes[*vertex].jump == *vertex))
                flow->nodes[*vertex].flags |= NODE_IN_LOOP;
        }
    }
}

void flow_mark_slow_ahead(struct flow *flow)
{
    AUTO_FREE bool *seen = NEW_ARRAY(bool, flow->vertex_count);
    AUTO_ARRFREE s32 *ahead = nullptr;

    each (node, flow->nodes) {
        node->flags &= ~NODE_SLOW_AHEAD;
        seen[node - flow->nodes] = node->site || (node_is_call(node) && node->point);
    }
    each (node, flow->nodes) {
        if (node_is_slow(node) || node_is_call(node))
            depth_first(&flow->predecessors, (s32)(node - flow->nodes), seen, &ahead);
    }
    each (vertex, ahead) {
        if (flow_is_node(flow, *vertex))
            flow->nodes[*vertex].flags |= NODE_SLOW_AHEAD;
    }
}

/* The stack and frame pointers before an instruction, with the return address at 0. */
struct tracked {
    s32 vertex;
    u64 sp, bp;
    u32 known;
};

static struct tracked track_past(const struct flow *flow, struct tracked state)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    struct machine machine = {
        .now = {.value = {[R_SP] = state.sp, [R_BP] = state.bp},
                .known = state.known | REGISTER_BIT(R_ZERO)},
    };

    if (!(flow->nodes[state.vertex].instruction.flags & INSTRUCTION_SLOW))
        flow_translate(flow, state.vertex, state.vertex, &ops);
    each (op, ops)
        recipe_step_without_memory(&machine, op);
    /* Only a sum keeps its distance from the return address; aligning or a constant does not. */
    each (op, ops) {
        if (op->code != OP_STORE && op->dst == R_SP && op->code != OP_ADD && op->code != OP_SUB)
            machine.now.known &= ~REGISTER_BIT(R_SP);
        if (op->code != OP_STORE && op->dst == R_BP && op->a != R_SP)
            machine.now.known &= ~REGISTER_BIT(R_BP);
    }
    return (struct tracked){state.vertex, machine.now.value[R_SP], machine.now.value[R_BP],
                            machine.now.known & (REGISTER_BIT(R_SP) | REGISTER_BIT(R_BP))};
}

static struct frame_place place_from(const struct tracked *state)
{
    u8 reg = state->known & REGISTER_BIT(R_SP) ? R_SP : R_BP;

    return (struct frame_place){(s32) - (reg == R_SP ? state->sp : state->bp), reg, state->known};
}

static void track_frames(struct flow *flow)
{
    AUTO_FREE bool *seen = NEW_ARRAY(bool, flow->vertex_count);
    AUTO_ARRFREE struct tracked *sure = nullptr, *after_calls = nullptr;

    flow->tracked_frames = NEW_ARRAY(struct frame_place, flow->vertex_count);
    arrput(sure, ((struct tracked){.vertex = flow->entry, .known = REGISTER_BIT(R_SP)}));
    /* A call may never return, so any other way to an instruction is believed first. */
    while (arrlen(sure) || arrlen(after_calls)) {
        struct tracked state = arrlen(sure) ? arrpop(sure) : arrpop(after_calls);
        s32 vertex = state.vertex;

        if (seen[vertex])
            continue;
        seen[vertex] = true;
        flow->tracked_frames[vertex] = place_from(&state);
        if (flow_is_node(flow, vertex))
            state = track_past(flow, state);
        each_neighbour (successor, flow->successors, vertex) {
            state.vertex = *successor;
            if (flow_is_node(flow, vertex) && node_is_call(&flow->nodes[vertex]))
                arrput(after_calls, state);
            else
                arrput(sure, state);
        }
    }
}

struct frame_place flow_frame_place(struct flow *flow, s32 node)
{
    struct unwind_step step =
        binary_unwind_step(flow->binary, flow->nodes[node].instruction.address);

    if (step.kind == STEP_FROM_SP || step.kind == STEP_FROM_BP)
        return (struct frame_place){(s32)(step.offset - flow->binary->word),
                                    step.kind == STEP_FROM_SP ? R_SP : R_BP, true};
    if (!flow->tracked_frames)
        track_frames(flow);
    return flow->tracked_frames[node];
}
