/* All that the planner knows of the instruction set. */
#pragma once

#include "bpf/shared/recipe.h"
#include "user/base/cursor.h"

enum instruction_kind {
    INSTRUCTION_PLAIN,
    INSTRUCTION_BRANCH,
    INSTRUCTION_JUMP,
    INSTRUCTION_CALL,
    INSTRUCTION_INDIRECT_JUMP,
    INSTRUCTION_INDIRECT_CALL,
    INSTRUCTION_RETURN,
    INSTRUCTION_STOP, /* a trap: nothing follows */
};

enum instruction_flag {
    INSTRUCTION_CHEAP = 1 << 0,     /* the kernel emulates it under a probe */
    INSTRUCTION_STEPPABLE = 1 << 1, /* every kernel single-steps it correctly */
    INSTRUCTION_SLOW = 1 << 2,      /* a system call, or repeated: it can take any time */
    INSTRUCTION_PADDING = 1 << 3,
    INSTRUCTION_ADDS_REGISTERS = 1 << 4,
    INSTRUCTION_LOADS_STACK_POINTER = 1 << 6, /* from anything but the frame pointer */
    INSTRUCTION_RELATIVE = 1 << 5,            /* `target` is relative to the instruction pointer */
};

struct instruction {
    u64 address;
    u64 target; /* of a direct branch; else an address that it may mention, or 0 */
    u8 length;
    u8 kind;
    u8 flags;
    u8 condition; /* of a cheap branch */
};

/* Both look at the instruction under the cursor, and return false if there is none. */
bool x86_decode(struct cursor code, struct instruction *instruction);
/*
 * Appends the instruction's effect on general registers, flags and memory. Each read that is sure
 * to happen is one OP_LOAD. A call, jump or return only leaves its destination in R_TARGET.
 */
bool x86_translate(struct cursor code, struct recipe_op **ops);
/* If it is a repeated string instruction that will read, appends the OP_LOAD of its next element.
 */
bool x86_first_repeated_read(struct cursor code, const struct registers *registers,
                             struct recipe_op **ops);
