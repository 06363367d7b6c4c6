/* Runs recipes. The same code is built into BPF and into the host's tests and analyses. */
#pragma once

#include "recipe.h"

/* Supplied by the file that includes this one. */
static bool recipe_read_memory(u64 address, u32 size, u64 *value);

/* `carries` and `overflows` hold their flag in the operands' top bit. */
SHARED_INLINE u64 flags_of(u64 result, u64 carries, u64 overflows, u32 size)
{
    u32 top = 63 - unused_bits(size);
    u64 even = 0x9669U >> ((result ^ result >> 4) & 15) & 1;

    return (carries >> top & 1) << FLAG_CARRY | even << FLAG_PARITY |
           (u64)(cut_to_size(result, size) == 0) << FLAG_ZERO | (result >> top & 1) << FLAG_SIGN |
           (overflows >> top & 1) << FLAG_OVERFLOW;
}

SHARED_INLINE u64 count_bits(u64 value)
{
    value -= value >> 1 & 0x5555555555555555;
    value = (value & 0x3333333333333333) + (value >> 2 & 0x3333333333333333);
    return ((value + (value >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

SHARED_INLINE u64 bit_length(u64 value)
{
    for (u32 step = 1; step < 64; step *= 2)
        value |= value >> step;
    return count_bits(value);
}

SHARED_INLINE u64 multiply_high(u64 left, u64 right)
{
    u64 middle = (left >> 32) * (u32)right + ((u64)(u32)left * (u32)right >> 32);

    asm("" : "+r"(middle)); /* or clang makes this a 128-bit multiplication, which BPF lacks */
    return (left >> 32) * (right >> 32) + (middle >> 32) +
           (((u32)left * (right >> 32) + (u32)middle) >> 32);
}

/* BPF has no signed division before 6.6. */
SHARED_INLINE u64 divide(u64 left, u64 right, bool is_signed)
{
    u64 left_sign = is_signed ? (s64)left >> 63 : 0, right_sign = is_signed ? (s64)right >> 63 : 0;
    u64 sign = left_sign ^ right_sign;

    return right ? (((left ^ left_sign) - left_sign) / ((right ^ right_sign) - right_sign) ^ sign) -
                       sign
                 : 0;
}

SHARED_INLINE u64 recipe_compute(u32 code, u64 left, u64 right, u32 size)
{
    u64 sum = left + right, difference = left - right, narrow = cut_to_size(left, size);

    switch (code) {
    case OP_ADD:
        return cut_to_size(sum, size);
    case OP_SUB:
        return cut_to_size(difference, size);
    case OP_AND:
        return narrow & right;
    case OP_OR:
        return cut_to_size(left | right, size);
    case OP_XOR:
        return cut_to_size(left ^ right, size);
    case OP_MUL:
        return cut_to_size(left * right, size);
    case OP_SHL:
        return cut_to_size(left << (right & 63), size);
    case OP_SHR:
        return narrow >> (right & 63);
    case OP_SAR:
        return cut_to_size(sign_extend(left, size) >> (right & 63), size);
    case OP_ROR:
        return cut_to_size(narrow >> (right & 63) | narrow << (((u64)size * 8 - right) & 63), size);
    case OP_SIGN_EXTEND:
        return cut_to_size(sign_extend(left, right), size);
    case OP_COUNT_BITS:
        return count_bits(narrow);
    case OP_BIT_LENGTH:
        return bit_length(narrow);
    case OP_SWAP_BYTES:
        return __builtin_bswap64(left) >> unused_bits(size);
    case OP_MUL_HIGH:
        return multiply_high(left, right);
    case OP_DIVIDE:
    case OP_SIGNED_DIVIDE:
        return cut_to_size(divide(left, right, code == OP_SIGNED_DIVIDE), size);
    case OP_FLAGS_OF_ADD:
        return flags_of(sum, (left & right) | ((left | right) & ~sum), (left ^ sum) & (right ^ sum),
                        size);
    case OP_FLAGS_OF_SUB:
        return flags_of(difference, (~left & right) | ((~left | right) & difference),
                        (left ^ right) & (left ^ difference), size);
    case OP_FLAGS_OF_AND:
        return flags_of(left & right, 0, 0, size);
    default:
        return cut_to_size(-(u64)condition_holds(right, left), size);
    }
}

/* A bit for each of the 8-byte words, by the low bits of its number. */
SHARED_INLINE u32 words_of(u64 address, u32 size)
{
    u64 bits = ((2UL << ((address % 8 + size - 1) / 8 & 31)) - 1) << address / 8 % 32;

    return bits | bits >> 32;
}

SHARED_INLINE void machine_store(struct machine *machine, u64 address, u32 size, u64 value,
                                 bool known)
{
    u64 index = machine->now.store_count++;

    machine->now.stored_words |= index < MAX_PENDING_STORES ? words_of(address, size) : ~0U;
    machine->now.unknown_stores += !known;
    if (index < MAX_PENDING_STORES)
        machine->stores[index] = (struct pending_store){address, value, size, known};
}

enum recall {
    RECALL_UNKNOWN,
    RECALL_KNOWN,
    RECALL_NOT_STORED
};

SHARED_INLINE bool machine_may_have_stored(const struct machine *machine, u64 address, u32 size)
{
    return machine->now.stored_words & words_of(address, size);
}

SHARED_INLINE enum recall machine_recall(const struct machine *machine, u64 address, u32 size,
                                         u64 *value)
{
    u32 count = machine_may_have_stored(machine, address, size) ? machine->now.store_count : 0;

    if (count > MAX_PENDING_STORES || size > sizeof *value)
        return RECALL_UNKNOWN;
    for (u32 age = 1; age <= MAX_PENDING_STORES && age <= count; age++) {
        const struct pending_store *store = &machine->stores[(count - age) % MAX_PENDING_STORES];

        if (address >= store->address + store->size || address + size <= store->address)
            continue;
        *value = cut_to_size(store->value >> ((address - store->address) * 8 & 63), size);
        return store->known && address >= store->address &&
                       address + size <= store->address + store->size
                   ? RECALL_KNOWN
                   : RECALL_UNKNOWN;
    }
    return RECALL_NOT_STORED;
}

SHARED_INLINE bool machine_load(const struct machine *machine, u64 address, u32 size, u64 *value)
{
    enum recall recall = machine_recall(machine, address, size, value);

    return recall == RECALL_NOT_STORED ? recipe_read_memory(address, size, value)
                                       : recall == RECALL_KNOWN;
}

/* For any operation but a load or a report. `known` is for both operands. */
SHARED_INLINE void recipe_apply(struct machine *machine, const struct recipe_op *op, u64 left,
                                u64 right, bool known)
{
    struct registers *registers = &machine->now;

    if (op->code < OP_IF_ZERO) {
        register_set(registers, op->dst, recipe_compute(op->code, left, right, op->size), known);
    } else if (op->code == OP_IF_ZERO) {
        register_set(registers, op->dst, cut_to_size(left, op->size), known && !right);
    } else if (op->code == OP_STORE && known) {
        machine_store(machine, left + right, op->size, registers->value[op->dst & (R_COUNT - 1)],
                      register_known(registers, op->dst));
    } else {
        forget_stores(registers);
    }
}

SHARED_INLINE void recipe_step(struct machine *machine, const struct recipe_op *op)
{
    u64 left, right, value = 0;
    bool known = recipe_operands(&machine->now, op, &left, &right);

    if (op->code == OP_LOAD) {
        known = known && machine_load(machine, left + right, op->size, &value);
        register_set(&machine->now, op->dst, value, known);
    } else {
        recipe_apply(machine, op, left, right, known);
    }
}
