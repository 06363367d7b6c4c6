/* A function's control flow. It holds only instructions that are proven to be reachable. */
#pragma once

#include "user/base/containers.h"
#include "user/binary/unwind.h"
#include "user/plan/linkage.h"

#define NO_NODE (-1)

enum node_flag {
    NODE_LEAVES = 1 << 0,     /* a jump or branch that is, or may be, a tail call */
    NODE_FOREIGN = 1 << 1,    /* also reached through a table, or by the unwinder */
    NODE_IN_LOOP = 1 << 2,    /* see flow_mark_loops */
    NODE_LONG_RUN = 1 << 3,   /* far into a run of code without calls */
    NODE_SLOW_AHEAD = 1 << 4, /* see flow_mark_slow_ahead */
    NODE_STRAY = 1 << 5,      /* foreign, and not only through a table */
};

struct node {
    struct instruction instruction;
    s32 next;     /* the one it falls through or returns to */
    s32 previous; /* the one whose `next` this is */
    s32 jump;     /* where it jumps within the function */
    u32 site, point;
    u16 flags;
    struct thunk thunk; /* what it calls or jumps to, if that is one */
};

/* The neighbours of node i are list[first[i]] up to list[first[i + 1]]. */
struct adjacency {
    s32 *first, *list;
};

/* Where the return address is: register + offset. */
struct frame_place {
    s32 offset;
    u8 reg;
    bool known;
};

struct flow {
    struct binary *binary;
    struct region *parts; /* the function's own region, then its cold parts */
    struct node *nodes;   /* sorted by address */
    s32 entry;            /* NO_NODE if there is no valid code */
    /* Jump tables are vertices too. They follow the nodes. */
    s32 vertex_count;
    struct adjacency successors, predecessors;
    struct frame_place *tracked_frames; /* for code without unwind information */
};

#define each_neighbour(neighbour, adjacency, vertex)                                               \
    for (const s32 *neighbour = (adjacency).list + (adjacency).first[vertex];                      \
         neighbour < (adjacency).list + (adjacency).first[(vertex) + 1]; neighbour++)

/* `labels` is a vector of addresses that the function has been seen to jump to. */
struct flow *flow_create(struct binary *binary, u64 entry, const u64 *labels);
void flow_destroy(struct flow *flow);

s32 flow_node_at(const struct flow *flow, u64 address);
bool flow_owns(const struct flow *flow, u64 address);
/* Appends the operations of the straight run from `first` to `last`, both included. */
void flow_translate(const struct flow *flow, s32 first, s32 last, struct recipe_op **ops);
/* As above, for `last` and the few straight instructions before it. */
void flow_translate_lead_up(const struct flow *flow, s32 last, struct recipe_op **ops);

/* As opposed to a jump table. */
static inline bool flow_is_node(const struct flow *flow, s32 vertex)
{
    return vertex < arrlen(flow->nodes);
}

static inline bool node_is_call(const struct node *node)
{
    return node->instruction.kind == INSTRUCTION_CALL ||
           node->instruction.kind == INSTRUCTION_INDIRECT_CALL;
}

/* Plain, and quick enough for a recipe to look past. */
static inline bool node_is_straight(const struct node *node)
{
    return node->instruction.kind == INSTRUCTION_PLAIN &&
           !(node->instruction.flags & INSTRUCTION_SLOW);
}

static inline bool node_is_cheap(const struct node *node)
{
    return node->instruction.flags & INSTRUCTION_CHEAP;
}

static inline bool node_can_be_probed(const struct node *node)
{
    return node->instruction.flags & (INSTRUCTION_CHEAP | INSTRUCTION_STEPPABLE);
}

static inline bool node_is_slow(const struct node *node)
{
    return node->flags & (NODE_IN_LOOP | NODE_LONG_RUN) ||
           node->instruction.flags & INSTRUCTION_SLOW;
}

static inline bool is_join(const struct flow *flow, s32 node)
{
    return flow->predecessors.first[node + 1] - flow->predecessors.first[node] > 1 ||
           flow->nodes[node].flags & NODE_FOREIGN;
}
