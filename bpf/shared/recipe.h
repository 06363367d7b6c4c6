/*
 * Recipes: short programs that predict what a straight run of instructions is about to do.
 *
 * A recipe runs on a copy of the registers. Every register is either known or not, and what is
 * computed from an unknown value is unknown, so a recipe gives the right answer or none. Stores
 * never reach the target: they wait in a small buffer from which later loads are served.
 */
#pragma once

#include "types.h"

enum recipe_register {
    /* The first sixteen are in the order of their x86 encoding. */
    R_AX,
    R_CX,
    R_DX,
    R_BX,
    R_SP,
    R_BP,
    R_SI,
    R_DI,
    R_8,
    R_GENERAL_COUNT = 16,
    R_FLAGS = R_GENERAL_COUNT,
    R_TLS,     /* the thread pointer */
    R_BIAS,    /* what to add to an address in the file to get the address in the process */
    R_ZERO,    /* always 0 */
    R_UNKNOWN, /* never known */
    R_TARGET,  /* where an indirect call or jump goes */
    R_ADDRESS, /* this and the rest are scratch for one instruction */
    R_LEFT,
    R_RIGHT,
    R_RESULT,
    R_SPARE,
    R_MASK,   /* what was last moved into a vector mask register */
    R_VECTOR, /* the rest are the halves of two vector registers, within one run */
    R_COUNT = 32,
};

#define REGISTER_BIT(r) (1U << ((r) & (R_COUNT - 1)))
#define GENERAL_REGISTERS 0xffffU
#define REGISTERS_KNOWN_AT_A_SITE (REGISTER_BIT(R_UNKNOWN) - 1)

/* With left = a and right = (b << shift) + imm. Results are cut to `size` bytes. */
enum recipe_code {
    OP_ADD,
    OP_SUB,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_MUL,
    OP_SHL,
    OP_SHR,
    OP_SAR,
    OP_ROR,
    OP_SIGN_EXTEND, /* the low imm bytes of left */
    OP_COUNT_BITS,  /* of left, as are the next two */
    OP_BIT_LENGTH,
    OP_SWAP_BYTES,
    OP_MUL_HIGH,      /* the upper half of the unsigned 128-bit product */
    OP_DIVIDE,        /* all 64 bits of both */
    OP_SIGNED_DIVIDE, /* likewise */
    OP_FLAGS_OF_ADD,  /* the flags that left + right would set */
    OP_FLAGS_OF_SUB,  /* likewise */
    OP_FLAGS_OF_AND,  /* likewise */
    OP_CONDITION,     /* all ones if condition code imm holds for the flags in left, else 0 */
    OP_IF_ZERO,       /* left, but unknown unless right is 0 */
    OP_LOAD,          /* dst = memory at left + right */
    OP_STORE,         /* memory at left + right = dst */
    OP_FORGET_MEMORY, /* anything may have been written */
    OP_REPORT,        /* left + right is the next value of a run; see runs.h */
};

struct recipe_op {
    u8 code, dst, a, b;
    u8 size, shift;
    s64 imm;
};

#define MAX_PENDING_STORES 16

struct pending_store {
    u64 address, value;
    u32 size;
    bool known;
};

struct registers {
    u32 known;
    u32 store_count;    /* above MAX_PENDING_STORES once memory is forgotten */
    u32 stored_words;   /* a filter: the bits of words_of() for all the stores */
    u32 unknown_stores; /* how many of them have no value */
    u64 value[R_COUNT];
};

struct machine {
    struct registers now;
    struct pending_store stores[MAX_PENDING_STORES];
};

enum {
    FLAG_CARRY = 0,
    FLAG_PARITY = 2,
    FLAG_ZERO = 6,
    FLAG_SIGN = 7,
    FLAG_OVERFLOW = 11
};

/* Leaves out the constants and the scratch registers. */
SHARED_INLINE void registers_copy(struct registers *to, const struct registers *from)
{
    __builtin_memcpy(to, from, __builtin_offsetof(struct registers, value[R_ZERO]));
}

SHARED_INLINE void clear_stores(struct registers *registers)
{
    registers->store_count = registers->stored_words = registers->unknown_stores = 0;
}

/* Anything may have been written. */
SHARED_INLINE void forget_stores(struct registers *registers)
{
    registers->store_count = MAX_PENDING_STORES + 1;
    registers->stored_words = ~0U;
}

SHARED_INLINE bool register_known(const struct registers *registers, u32 r)
{
    return registers->known & REGISTER_BIT(r);
}

SHARED_INLINE void register_set(struct registers *registers, u32 r, u64 value, bool known)
{
    registers->value[r & (R_COUNT - 1)] = value;
    registers->known = (registers->known & ~REGISTER_BIT(r)) | (known ? REGISTER_BIT(r) : 0);
}

/* `condition` is the low four bits of a jcc's opcode. */
SHARED_INLINE bool condition_holds(u32 condition, u64 flags)
{
    u32 carry = flags >> FLAG_CARRY & 1, parity = flags >> FLAG_PARITY & 1;
    u32 zero = flags >> FLAG_ZERO & 1, sign = flags >> FLAG_SIGN & 1;
    u32 overflow = flags >> FLAG_OVERFLOW & 1, less = sign ^ overflow;
    u32 table = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
                less << 6 | (less | zero) << 7;

    return ((table >> (condition >> 1 & 7)) ^ condition) & 1;
}

SHARED_INLINE u32 unused_bits(u32 size)
{
    return (64 - size * 8) & 63;
}

SHARED_INLINE u64 cut_to_size(u64 value, u32 size)
{
    return value << unused_bits(size) >> unused_bits(size);
}

SHARED_INLINE s64 sign_extend(u64 value, u32 size)
{
    return (s64)(value << unused_bits(size)) >> unused_bits(size);
}

/* False if either operand is unknown. */
SHARED_INLINE bool recipe_operands(const struct registers *registers, const struct recipe_op *op,
                                   u64 *left, u64 *right)
{
    *left = registers->value[op->a & (R_COUNT - 1)];
    *right = (registers->value[op->b & (R_COUNT - 1)] << (op->shift & 63)) + op->imm;
    return !((REGISTER_BIT(op->a) | REGISTER_BIT(op->b)) & ~registers->known);
}
