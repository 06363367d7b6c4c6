/*
 * Finds the tables behind `switch` and computed `goto`.
 *
 * Compilers hoist, spill and merge the instructions that index a table, so this does not match
 * them. It takes each piece of constant data that the function mentions and asks whether it reads
 * as a list of the function's own instructions. A linear sweep never adds a target, but it must
 * agree with each. An indirect jump that no table explains is watched at run time instead.
 */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/relocations.h"
#include "user/plan/flow_walk.h"

#define MAX_STRAY_ENTRIES 4
#define INDEXING_INSTRUCTIONS 12

static bool *sweep(const struct binary *binary, const struct region *region)
{
    bool *boundary = NEW_ARRAY(bool, region->end - region->start);
    struct instruction instruction;

    for (u64 at = region->start;
         at < region->end && x86_decode(binary_cursor(binary, at), &instruction);
         at += instruction.length)
        boundary[at - region->start] = true;
    return boundary;
}

static bool is_cold_part_for(struct walk *walk, const struct region *region, u64 target,
                             bool is_relative)
{
    if (region->symbol)
        return symbol_is_cold_part(region->symbol);
    return !region->is_guess && (is_relative || region->start != target) &&
           binary_has_frame_at(walk->flow->binary, region->start);
}

static bool accept_target(struct walk *walk, u64 target, bool is_relative, bool may_adopt)
{
    struct flow *flow = walk->flow;
    struct region region;
    ptrdiff_t part;

    if (may_adopt && !flow_owns(flow, target) && binary_region(flow->binary, target, &region) &&
        is_cold_part_for(walk, &region, target, is_relative))
        walk_adopt(walk, region);
    part = flow_part_of(flow, target);
    if (part < 0 || target == walk->entry)
        return false;
    if (!walk->marks[part].boundary)
        walk->marks[part].boundary = sweep(flow->binary, &flow->parts[part]);
    return walk->marks[part].boundary[target - flow->parts[part].start];
}

/* `limit` is the next thing that the function mentions, so the table ends there at the latest. */
static bool read_table(struct walk *walk, u64 address, u64 limit, u64 base, size_t entry_size)
{
    bool is_relative = base;
    struct binary *binary = walk->flow->binary;
    struct jump_table table = {.address = address, .is_relative = is_relative};
    struct cursor cursor = binary_cursor(binary, address);
    u64 last_stray = 0;
    int strays = 0;

    while (cursor.address < limit && strays < MAX_STRAY_ENTRIES) {
        u64 target = is_relative ? base : binary_pointer_at(binary, cursor.address);
        s64 entry = cursor_signed(&cursor, entry_size);

        target += is_relative ? entry : 0;
        if (cursor.failed || !binary_is_code(binary, target))
            break;
        if (accept_target(walk, target, is_relative, !strays)) {
            arrput(table.targets, target);
            strays = 0;
        } else if (target != last_stray) {
            /* Cases that cannot happen point past the end, or at an empty cold part. */
            strays++;
            last_stray = target;
        }
    }
    /* One entry alone is more likely half of a wider one. */
    if (arrlen(table.targets) < 1 + is_relative) {
        arrfree(table.targets);
        return false;
    }
    each (target, table.targets)
        arrput(walk->pending, *target);
    arrput(walk->tables, table);
    return true;
}

/* A static program has no dynamic section to name it. */
static u64 offset_table_of(const struct binary *binary)
{
    GElf_Shdr header;

    return binary->global_offset_table
               ?: binary_section(binary, ".got.plt", &header) ? header.sh_addr
                                                              : 0;
}

static u64 mentioned_address(const struct flow *flow, const struct node *node)
{
    const struct instruction *instruction = &node->instruction;

    if (instruction->kind != INSTRUCTION_PLAIN && instruction->kind != INSTRUCTION_INDIRECT_JUMP)
        return 0;
    /* Position-independent 32-bit code counts from the global offset table, also in a static
     * program. */
    if (flow->binary->word == sizeof(u32) && (s64)instruction->target < 0)
        return offset_table_of(flow->binary) + instruction->target;
    return instruction->flags & INSTRUCTION_RELATIVE || !flow->binary->position_independent
               ? instruction->target
               : 0;
}

bool find_jump_tables(struct walk *walk)
{
    AUTO_ARRFREE u64 *mentioned = nullptr;
    size_t word = walk->flow->binary->word;
    bool jumps_indirectly = false, found = false;

    each (node, walk->flow->nodes)
        jumps_indirectly |= node->instruction.kind == INSTRUCTION_INDIRECT_JUMP;
    if (!jumps_indirectly)
        return false;
    each (node, walk->flow->nodes) {
        u64 address = mentioned_address(walk->flow, node);

        if (address && binary_cursor(walk->flow->binary, address).left)
            arrput(mentioned, address);
    }
    arrsort(mentioned, compare_keys);
    each (address, mentioned) {
        u64 limit = address < &arrlast(mentioned) ? address[1] : ~0UL;

        if (limit == *address || hmgeti(walk->examined, *address) >= 0)
            continue;
        hmputs(walk->examined, (typeof(*walk->examined)){*address});
        found |=
            read_table(walk, *address, limit, 0, word) ||
            read_table(walk, *address, limit, *address, sizeof(s32)) ||
            read_table(walk, *address, limit,
                       word == sizeof(u32) ? offset_table_of(walk->flow->binary) : *address, word);
    }
    return found;
}

/* Such a function may compute targets from its own address, in ways that no table shows. */
static bool takes_address_of_label(const struct walk *walk)
{
    each (node, walk->flow->nodes) {
        u64 address = mentioned_address(walk->flow, node);

        if (flow_owns(walk->flow, address))
            return true;
    }
    return false;
}

void tables_of_jump(const struct walk *walk, s32 jump, s32 **tables)
{
    const struct node *nodes = walk->flow->nodes;
    bool adds_base = false;
    s32 at = jump;

    for (int count = 0; count < INDEXING_INSTRUCTIONS && at != NO_NODE; count++) {
        if (at != jump && nodes[at].instruction.kind != INSTRUCTION_PLAIN)
            break;
        adds_base |= count <= 2 && nodes[at].instruction.flags & INSTRUCTION_ADDS_REGISTERS;
        each (table, walk->tables) {
            if (table->address == mentioned_address(walk->flow, &nodes[at])) {
                arrput(*tables, (s32)(table - walk->tables));
                return;
            }
        }
        at = nodes[at].previous;
    }
    if (!walk->tables || takes_address_of_label(walk))
        return;
    /* With a frame in place it cannot be a tail call. */
    each (table, walk->tables) {
        if ((adds_base && table->is_relative) ||
            binary_has_frame_at(walk->flow->binary, nodes[jump].instruction.address))
            arrput(*tables, (s32)(table - walk->tables));
    }
}
