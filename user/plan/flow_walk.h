/* The state of a walk through a function, shared by flow.c and jump_tables.c. */
#pragma once

#include "user/plan/flow.h"

struct jump_table {
    u64 address;
    u64 *targets;
    bool is_relative;
};

struct part_marks {
    bool *visited;
    bool *boundary; /* where a linear sweep finds instructions; made on first use */
};

struct walk {
    struct flow *flow;
    u64 entry;
    struct part_marks *marks; /* one for each part */
    u64 *pending;
    u64 *strays; /* reached by the unwinder, or by a jump that no table explains */
    struct jump_table *tables;
    struct {
        u64 key;
    } *examined; /* addresses that have been tried as tables */
};

ptrdiff_t flow_part_of(const struct flow *flow, u64 address);
void walk_adopt(struct walk *walk, struct region region);

/* Adds the targets of tables that the nodes so far mention. Returns whether there were any. */
bool find_jump_tables(struct walk *walk);
/* Appends the tables that an indirect jump may use; none if it must be watched as it runs. */
void tables_of_jump(const struct walk *walk, s32 jump, s32 **tables);
