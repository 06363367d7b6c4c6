/* One instruction while it is translated, and the ways to get at its operands. */
#pragma once

#include "user/base/containers.h"
#include "user/plan/x86.h"
#include "user/plan/x86_zydis.h"

#include <string.h>

#define WORD 8
#define CONDITION_ZERO 4 /* the next is its opposite */

struct translation {
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    u64 next_address;
    struct recipe_op **ops;
};

/* A register plus a constant. */
struct value {
    u8 reg;
    s64 imm;
};

static inline struct value in_register(u8 reg)
{
    return (struct value){reg, 0};
}

static inline struct value constant(s64 imm)
{
    return (struct value){R_ZERO, imm};
}

static inline void emit(struct translation *t, u8 code, u8 dst, u8 left, struct value right,
                        u8 size)
{
    arrput(*t->ops, ((struct recipe_op){code, dst, left, right.reg, size, 0, right.imm}));
}

static inline void move(struct translation *t, u8 dst, struct value value, u8 size)
{
    emit(t, OP_ADD, dst, value.reg, constant(value.imm), size);
}

static inline void forget(struct translation *t, u8 reg)
{
    move(t, reg, in_register(R_UNKNOWN), WORD);
}

static inline void forget_memory(struct translation *t)
{
    emit(t, OP_FORGET_MEMORY, R_ZERO, R_ZERO, constant(0), WORD);
}

static inline u8 general_register(ZydisRegister reg)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);

    if (reg == ZYDIS_REGISTER_NONE)
        return R_ZERO;
    return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15 ? whole - ZYDIS_REGISTER_RAX
                                                                      : R_UNKNOWN;
}

static inline bool is_high_byte(ZydisRegister reg)
{
    return reg >= ZYDIS_REGISTER_AH && reg <= ZYDIS_REGISTER_BH;
}

static inline u8 size_of(const ZydisDecodedOperand *operand)
{
    return operand->size / 8;
}

static inline bool is_segmented(const ZydisDecodedOperand *operand)
{
    return operand->mem.segment == ZYDIS_REGISTER_FS || operand->mem.segment == ZYDIS_REGISTER_GS;
}

/* Emits `code` with the operand's address as left + right. */
static inline void emit_at(struct translation *t, u8 code, u8 dst,
                           const ZydisDecodedOperand *operand, u8 size)
{
    const ZydisDecodedOperandMem *memory = &operand->mem;
    bool relative = memory->base == ZYDIS_REGISTER_RIP;
    bool segmented = code != OP_ADD && is_segmented(operand);
    struct recipe_op op = {
        .code = code,
        .dst = dst,
        .a = relative ? R_BIAS : general_register(memory->base),
        .b = general_register(memory->index),
        .size = size,
        .shift = memory->scale ? ffs(memory->scale) - 1 : 0,
        .imm = (s64)((u64)memory->disp.value + (relative ? t->next_address : 0)),
    };
    bool is_64_bit = t->decoded.stack_width == 64;
    u8 segment =
        memory->segment == (is_64_bit ? ZYDIS_REGISTER_FS : ZYDIS_REGISTER_GS) ? R_TLS : R_UNKNOWN;

    if (!segmented && t->decoded.address_width == 64) {
        arrput(*t->ops, op);
        return;
    }
    op.code = OP_ADD;
    op.dst = R_ADDRESS;
    op.size = t->decoded.address_width / 8;
    arrput(*t->ops, op);
    if (segmented && !is_64_bit)
        emit(t, OP_SIGN_EXTEND, R_ADDRESS, R_ADDRESS, constant(sizeof(u32)), WORD);
    emit(t, code, dst, segmented ? segment : R_ZERO, in_register(R_ADDRESS), size);
}

/* Bits above the operand's size are arbitrary. Uses `scratch` if it must. */
static inline struct value read_operand(struct translation *t, int index, u8 scratch)
{
    const ZydisDecodedOperand *operand = &t->operands[index];

    if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return constant(operand->imm.value.s);
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        emit_at(t, OP_LOAD, scratch, operand, size_of(operand));
    else if (is_high_byte(operand->reg.value))
        emit(t, OP_SHR, scratch, general_register(operand->reg.value), constant(8), 2);
    else
        return in_register(general_register(operand->reg.value));
    return in_register(scratch);
}

/* Where to compute a result for the first operand: in place, unless it must be stored or merged. */
static inline u8 result_register(const struct translation *t)
{
    const ZydisDecodedOperand *operand = t->operands;
    u8 reg = operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->size >= 32
                 ? general_register(operand->reg.value)
                 : R_UNKNOWN;

    return reg == R_UNKNOWN ? R_RESULT : reg;
}

/* Completes what was computed into result_register(). */
static inline void write_result(struct translation *t)
{
    const ZydisDecodedOperand *operand = t->operands;
    s64 mask = (s64)cut_to_size(~0UL, size_of(operand));
    u8 reg;

    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        emit_at(t, OP_STORE, R_RESULT, operand, size_of(operand));
        return;
    }
    reg = general_register(operand->reg.value);
    if (reg == R_UNKNOWN || operand->size >= 32)
        return;
    emit(t, OP_AND, R_RESULT, R_RESULT, constant(mask), WORD);
    if (is_high_byte(operand->reg.value)) {
        emit(t, OP_SHL, R_RESULT, R_RESULT, constant(8), WORD);
        mask <<= 8;
    }
    emit(t, OP_AND, reg, reg, constant(~mask), WORD);
    emit(t, OP_OR, reg, reg, in_register(R_RESULT), WORD);
}

static inline void compute(struct translation *t, u8 code, u8 left, struct value right)
{
    emit(t, code, result_register(t), left, right, size_of(t->operands));
    write_result(t);
}

static inline void push(struct translation *t, struct value value)
{
    u8 size = t->decoded.stack_width / 8;

    if (value.imm)
        move(t, R_LEFT, value, size);
    emit(t, OP_STORE, value.imm ? R_LEFT : value.reg, R_SP, constant(-size), size);
    emit(t, OP_ADD, R_SP, R_SP, constant(-size), size);
}

static inline bool changes_flags(const struct translation *t)
{
    const ZydisAccessedFlags *flags = t->decoded.cpu_flags;

    return flags && (flags->modified | flags->set_0 | flags->set_1 | flags->undefined);
}

static inline bool has_no_effect(const struct translation *t)
{
    ZydisInstructionCategory category = t->decoded.meta.category;

    return category == ZYDIS_CATEGORY_NOP || category == ZYDIS_CATEGORY_WIDENOP ||
           category == ZYDIS_CATEGORY_PREFETCH || category == ZYDIS_CATEGORY_PREFETCHWT1;
}

static inline bool operands_are_same_register(const struct translation *t)
{
    return t->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           t->operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           t->operands[0].reg.value == t->operands[1].reg.value;
}

static inline bool is_masked(const struct translation *t)
{
    ZydisMaskMode mode = t->decoded.avx.mask.mode;
    const char *name = ZydisMnemonicGetString(t->decoded.mnemonic);

    return (mode != ZYDIS_MASK_MODE_INVALID && mode != ZYDIS_MASK_MODE_DISABLED) ||
           strstr(name, "maskmov");
}

static inline bool begin_translation(struct translation *t, struct cursor code,
                                     struct recipe_op **ops)
{
    if (!code.left || ZYAN_FAILED(ZydisDecoderDecodeFull(x86_decoder(code.is_32_bit), code.data,
                                                         code.left, &t->decoded, t->operands)))
        return false;
    t->next_address = code.address + t->decoded.length;
    t->ops = ops;
    return true;
}

/* False if it is none of the instructions in x86_arithmetic.c. */
bool translate_rarer_arithmetic(struct translation *t);
