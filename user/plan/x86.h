/* All that the planner knows of the instruction set. */
#pragma once

#include "bpf/shared/recipe.h"
#include "user/base/cursor.h"

enum instruction_kind : u8 {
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
    INSTRUCTION_SYSTEM_CALL = 1 << 7,
    INSTRUCTION_RELATIVE = 1 << 5, /* `target` is relative to the instruction pointer */
};

struct instruction {
    u64 address;
    u64 target;       /* of a direct branch; else an address that it may mention, or 0 */
    u16 popped_bytes; /* by a return, after its address */
    u8 length;
    enum instruction_kind kind;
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

enum access_shape : u8 {
    ACCESS_PLAIN,
    ACCESS_MASKED,          /* a second value has a bit for each element */
    ACCESS_REPEATED,        /* a second value counts the elements */
    ACCESS_REPEATED_UNTIL,  /* likewise, less what is left of the count afterwards */
    ACCESS_AT_MOST,         /* its mask is in a vector register */
    ACCESS_WITHOUT_ADDRESS, /* no value at all, as for a gather */
};

struct memory_access {
    u16 size;
    u8 element_size; /* with ACCESS_MASKED */
    enum access_shape shape;
    bool is_write, is_thread_local;
    bool goes_down;
};

static inline bool access_has_extent(const struct memory_access *access)
{
    return access->shape >= ACCESS_MASKED && access->shape <= ACCESS_REPEATED_UNTIL;
}

/* What the instructions before have set up. It starts as zeros. */
struct access_context {
    int known_mask; /* the register that R_MASK stands for */
    bool strings_go_down;
};

/*
 * Appends the instruction's accesses, reads first, and an OP_REPORT for each of their values.
 * These operations go before the instruction's own.
 */
void x86_accesses(struct cursor code, bool with_writes, struct access_context *context,
                  struct recipe_op **ops, struct memory_access **accesses);
/* In place of x86_translate() for a call, jump, branch or return: all that it does. */
void x86_translate_transfer(struct cursor code, struct recipe_op **ops);

#define FOLLOWED_VECTORS ((R_COUNT - R_VECTOR) / 2)

/* Which vector registers a recipe has so far. It starts as zeros. */
struct vector_context {
    int held[FOLLOWED_VECTORS];
    int latest, stores;
};

/* As x86_translate(), but it also follows values that only pass through vector registers. */
void x86_translate_with_vectors(struct cursor code, struct vector_context *context,
                                struct recipe_op **ops);
