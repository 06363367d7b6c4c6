#include "user/plan/flow.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/flow_walk.h"
#include "user/plan/linkage.h"
#include "user/plan/recipes.h"
#include "user/plan/runtime.h"

#define LONG_RUN_INSTRUCTIONS 128
#define LEAD_UP_INSTRUCTIONS 8
#define MAX_PARTS 64

struct edge {
    s32 from, to;
};

ptrdiff_t flow_part_of(const struct flow *flow, u64 address)
{
    each (part, flow->parts) {
        if (address >= part->start && address < part->end)
            return part - flow->parts;
    }
    return -1;
}

bool flow_owns(const struct flow *flow, u64 address)
{
    return flow_part_of(flow, address) >= 0;
}

s32 flow_node_at(const struct flow *flow, u64 address)
{
    ptrdiff_t index = arrfloor(flow->nodes, address);

    return index >= 0 && flow->nodes[index].instruction.address == address ? (s32)index : NO_NODE;
}

void flow_translate(const struct flow *flow, s32 first, s32 last, struct recipe_op **ops)
{
    for (s32 at = first; at != NO_NODE; at = at == last ? NO_NODE : flow->nodes[at].next) {
        const struct node *node = &flow->nodes[at];
        u64 address = node->instruction.address;
        u8 word = flow->binary->word;

        if (node->thunk.kind == THUNK_INDIRECT)
            arrput(*ops,
                   ((struct recipe_op){OP_ADD, R_TARGET, node->thunk.reg, R_ZERO, word, 0, 0}));
        else if (node->thunk.kind == THUNK_OWN_ADDRESS)
            arrput(*ops, ((struct recipe_op){OP_ADD, node->thunk.reg, R_BIAS, R_ZERO, word, 0,
                                             (s64)(address + node->instruction.length)}));
        else
            x86_translate(binary_cursor(flow->binary, address), ops);
    }
}

static void walk_add_stray(struct walk *walk, u64 address)
{
    arrput(walk->pending, address);
    arrput(walk->strays, address);
}

void walk_adopt(struct walk *walk, struct region region)
{
    AUTO_ARRFREE u64 *pads = nullptr;

    if (arrlen(walk->flow->parts) >= MAX_PARTS)
        return;
    arrput(walk->flow->parts, region);
    arrput(walk->marks,
           ((struct part_marks){.visited = NEW_ARRAY(bool, region.end - region.start)}));
    binary_landing_pads(walk->flow->binary, region.start, &pads);
    each (pad, pads)
        walk_add_stray(walk, *pad);
}

/* For a jump out of the known parts: does it stay in the function, or is it a tail call? */
static bool continues_elsewhere(struct binary *binary, const struct instruction *jump,
                                struct region *region)
{
    if (binary_in_plt(binary, jump->target) || !binary_region(binary, jump->target, region))
        return false;
    if (region->start != jump->target || binary_has_frame_at(binary, jump->address))
        return true;
    if (region->symbol)
        return symbol_is_cold_part(region->symbol);
    return jump->kind == INSTRUCTION_BRANCH;
}

static bool never_returns(struct binary *binary, const struct instruction *call)
{
    const struct relocation *slot = linkage_slot(binary, call);
    const struct symbol *symbol = slot || call->kind != INSTRUCTION_CALL
                                      ? nullptr
                                      : symbol_starting_at(binary_functions(binary), call->target);
    const char *name = slot ? slot->name : symbol && !symbol->is_local ? symbol->name : nullptr;

    return name && runtime_never_returns(name);
}

/* Makes a call or jump to a thunk into the instruction that it stands for. It stays cheap. */
static void see_through_thunk(const struct binary *binary, struct node *node)
{
    struct instruction *instruction = &node->instruction;
    bool is_call = instruction->kind == INSTRUCTION_CALL;
    struct thunk thunk = thunk_at(binary, instruction->target);

    if (thunk.kind == THUNK_INDIRECT)
        instruction->kind = is_call ? INSTRUCTION_INDIRECT_CALL : INSTRUCTION_INDIRECT_JUMP;
    else if (thunk.kind == (is_call ? THUNK_OWN_ADDRESS : THUNK_RETURN))
        instruction->kind = is_call ? INSTRUCTION_PLAIN : INSTRUCTION_RETURN;
    else
        return;
    node->thunk = thunk;
    instruction->target = 0;
}

/* Queues the node's jump target, and returns whether the next instruction can follow it. */
static bool follow(struct walk *walk, struct node *node)
{
    struct instruction *instruction = &node->instruction;
    struct flow *flow = walk->flow;
    const struct region *own = flow->parts;
    struct region region;

    if (instruction->kind == INSTRUCTION_CALL || instruction->kind == INSTRUCTION_JUMP)
        see_through_thunk(flow->binary, node);
    /* Assembly calls a label to learn its address. What follows that call may well be data. */
    if (instruction->kind == INSTRUCTION_CALL && own->symbol && !own->is_guess &&
        instruction->target > own->start && instruction->target < own->end &&
        instruction->target != walk->entry) {
        instruction->kind = INSTRUCTION_JUMP;
        instruction->flags = 0;
    }
    if (node_is_call(node))
        return !never_returns(flow->binary, instruction);
    if (instruction->kind == INSTRUCTION_JUMP || instruction->kind == INSTRUCTION_BRANCH) {
        if (!flow_owns(flow, instruction->target) &&
            continues_elsewhere(flow->binary, instruction, &region))
            walk_adopt(walk, region);
        if (flow_owns(flow, instruction->target))
            arrput(walk->pending, instruction->target);
        else
            node->flags |= NODE_LEAVES;
    }
    return instruction->kind == INSTRUCTION_PLAIN || instruction->kind == INSTRUCTION_BRANCH;
}

static void walk_from(struct walk *walk, u64 address)
{
    struct flow *flow = walk->flow;
    bool surely_reached = true;

    for (;;) {
        struct node node = {.next = NO_NODE, .previous = NO_NODE, .jump = NO_NODE};
        struct region region;
        ptrdiff_t part;
        bool *visited, falls_through;

        /* Assembly may run on into the next function; compiled code only seems to, after a call. */
        if (!flow_owns(flow, address) && surely_reached &&
            binary_region(flow->binary, address, &region) && (region.symbol || !region.is_guess))
            walk_adopt(walk, region);
        part = flow_part_of(flow, address);
        visited =
            part >= 0 ? &walk->marks[part].visited[address - flow->parts[part].start] : nullptr;
        if (!visited || *visited ||
            !x86_decode(binary_cursor(flow->binary, address), &node.instruction))
            return;
        *visited = true;
        falls_through = follow(walk, &node);
        node.next = falls_through ? 0 : NO_NODE; /* a real index once the nodes are sorted */
        arrput(flow->nodes, node);
        if (!falls_through)
            return;
        if (!(node.instruction.flags & INSTRUCTION_PADDING))
            surely_reached = !node_is_call(&node);
        address += node.instruction.length;
    }
}

void flow_translate_lead_up(const struct flow *flow, s32 last, struct recipe_op **ops)
{
    s32 first = last;

    for (int i = 0; i < LEAD_UP_INSTRUCTIONS && flow->nodes[first].previous != NO_NODE &&
                    node_is_straight(&flow->nodes[flow->nodes[first].previous]);
         i++)
        first = flow->nodes[first].previous;
    flow_translate(flow, first, last, ops);
}

static bool ends_epilogue(const struct flow *flow, s32 jump)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;

    flow_translate_lead_up(flow, jump, &ops);
    return recipe_writes(ops, REGISTER_BIT(R_SP));
}

static void link_node(struct flow *flow, s32 index)
{
    struct node *node = &flow->nodes[index];
    struct instruction *instruction = &node->instruction;
    u64 end = instruction->address + instruction->length;
    s32 after = index + 1;

    /* A probe on either of two overlapping instructions could change the other. */
    for (; after < arrlen(flow->nodes) && flow->nodes[after].instruction.address < end; after++)
        flow->nodes[after].instruction.flags = instruction->flags = INSTRUCTION_SLOW;
    if (node->next != NO_NODE && after < arrlen(flow->nodes) &&
        flow->nodes[after].instruction.address == end) {
        node->next = after;
        flow->nodes[after].previous = index;
    } else {
        node->next = NO_NODE;
    }
    /* After an epilogue, a jump to the function's own entry is a call and not a loop. */
    if (instruction->kind == INSTRUCTION_JUMP &&
        flow_node_at(flow, instruction->target) == flow->entry && ends_epilogue(flow, index))
        node->flags |= NODE_LEAVES;
    if ((instruction->kind == INSTRUCTION_JUMP || instruction->kind == INSTRUCTION_BRANCH) &&
        !(node->flags & NODE_LEAVES))
        node->jump = flow_node_at(flow, instruction->target);
}

static struct adjacency adjacency_from(const struct edge *edges, s32 vertex_count, bool reversed)
{
    struct adjacency adjacency = {NEW_ARRAY(s32, vertex_count + 2), NEW_ARRAY(s32, arrlen(edges))};

    each (edge, edges)
        adjacency.first[(reversed ? edge->to : edge->from) + 2]++;
    for (s32 vertex = 0; vertex < vertex_count; vertex++)
        adjacency.first[vertex + 2] += adjacency.first[vertex + 1];
    each (edge, edges)
        adjacency.list[adjacency.first[(reversed ? edge->to : edge->from) + 1]++] =
            reversed ? edge->from : edge->to;
    return adjacency;
}

static void add_edge(struct edge **edges, s32 from, s32 to)
{
    if (to != NO_NODE)
        arrput(*edges, ((struct edge){from, to}));
}

static void connect(struct walk *walk)
{
    AUTO_ARRFREE struct edge *edges = nullptr;
    struct flow *flow = walk->flow;
    s32 count = (s32)arrlen(flow->nodes);

    for (s32 index = 0; index < count; index++) {
        AUTO_ARRFREE s32 *tables = nullptr;
        struct node *node = &flow->nodes[index];

        link_node(flow, index);
        add_edge(&edges, index, node->next);
        add_edge(&edges, index, node->jump);
        if (node->instruction.kind != INSTRUCTION_INDIRECT_JUMP)
            continue;
        tables_of_jump(walk, index, &tables);
        each (table, tables)
            add_edge(&edges, index, count + *table);
        if (!tables)
            node->flags |= NODE_LEAVES;
    }
    each (table, walk->tables) {
        each (target, table->targets)
            add_edge(&edges, count + (s32)(table - walk->tables), flow_node_at(flow, *target));
    }
    flow->vertex_count = count + (s32)arrlen(walk->tables);
    flow->successors = adjacency_from(edges, flow->vertex_count, false);
    flow->predecessors = adjacency_from(edges, flow->vertex_count, true);
}

static void flag_addresses(struct flow *flow, const u64 *addresses, u16 flags)
{
    each (address, addresses) {
        s32 index = flow_node_at(flow, *address);

        if (index != NO_NODE)
            flow->nodes[index].flags |= flags;
    }
}

static void mark_nodes(struct walk *walk)
{
    struct flow *flow = walk->flow;
    int run = 0;

    flag_addresses(flow, walk->strays, NODE_FOREIGN | NODE_STRAY);
    each (table, walk->tables)
        flag_addresses(flow, table->targets, NODE_FOREIGN);
    each (node, flow->nodes) {
        run = node_is_call(node) || node->previous == NO_NODE ? 0 : run + 1;
        if (run >= LONG_RUN_INSTRUCTIONS)
            node->flags |= NODE_LONG_RUN;
    }
}

static void walk_destroy(struct walk *walk)
{
    each (marks, walk->marks) {
        free(marks->visited);
        free(marks->boundary);
    }
    each (table, walk->tables)
        arrfree(table->targets);
    arrfree(walk->marks);
    arrfree(walk->pending);
    arrfree(walk->strays);
    arrfree(walk->tables);
    hmfree(walk->examined);
}

struct flow *flow_create(struct binary *binary, u64 entry, const u64 *labels)
{
    struct flow *flow = NEW(struct flow);
    struct walk walk = {.flow = flow, .entry = entry};
    struct region region;

    flow->binary = binary;
    if (binary_region(binary, entry, &region))
        walk_adopt(&walk, region);
    each (label, labels)
        walk_add_stray(&walk, *label);
    arrput(walk.pending, entry);
    do {
        while (arrlen(walk.pending))
            walk_from(&walk, arrpop(walk.pending));
    } while (find_jump_tables(&walk));
    arrsort(flow->nodes, compare_keys);
    flow->entry = flow_node_at(flow, entry);
    connect(&walk);
    mark_nodes(&walk);
    walk_destroy(&walk);
    return flow;
}

void flow_destroy(struct flow *flow)
{
    if (!flow)
        return;
    arrfree(flow->parts);
    arrfree(flow->nodes);
    free(flow->successors.first);
    free(flow->successors.list);
    free(flow->predecessors.first);
    free(flow->predecessors.list);
    free(flow->tracked_frames);
    free(flow);
}
