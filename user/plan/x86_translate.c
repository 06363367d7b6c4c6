/*
 * Instructions to recipe operations. The common integer ones are computed. For all the rest,
 * Zydis says what they write, and that becomes unknown.
 */
#include "user/plan/x86_translation.h"

#define WIDEST_ACCESS 64

static void translate_move(struct translation *t)
{
    const ZydisDecodedOperand *source = &t->operands[1];
    u8 size = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? size_of(t->operands) : size_of(source);

    if (source->type == ZYDIS_OPERAND_TYPE_MEMORY)
        emit_at(t, OP_LOAD, result_register(t), source, size);
    else
        move(t, result_register(t), read_operand(t, 1, R_RIGHT), size);
    write_result(t);
}

static void translate_arithmetic(struct translation *t, u8 code, bool keeps_result)
{
    bool zeroes = (code == OP_XOR || code == OP_SUB) && operands_are_same_register(t);
    u8 left = zeroes ? R_ZERO : read_operand(t, 0, R_LEFT).reg, size = size_of(t->operands);
    struct value right = zeroes ? constant(0) : read_operand(t, 1, R_RIGHT);

    if (code == OP_ADD || code == OP_SUB) {
        emit(t, code == OP_ADD ? OP_FLAGS_OF_ADD : OP_FLAGS_OF_SUB, R_FLAGS, left, right, size);
    } else {
        emit(t, code, R_SPARE, left, right, size);
        emit(t, OP_FLAGS_OF_AND, R_FLAGS, R_SPARE, constant(-1), size);
    }
    if (keeps_result)
        compute(t, code, left, right);
}

static void translate_increment(struct translation *t, s64 by)
{
    u8 left = read_operand(t, 0, R_LEFT).reg;

    /* The carry flag stays as it was. */
    emit(t, OP_AND, R_SPARE, R_FLAGS, constant(1), WORD);
    emit(t, OP_FLAGS_OF_ADD, R_FLAGS, left, constant(by), size_of(t->operands));
    emit(t, OP_AND, R_FLAGS, R_FLAGS, constant(~1), WORD);
    emit(t, OP_OR, R_FLAGS, R_FLAGS, in_register(R_SPARE), WORD);
    compute(t, OP_ADD, left, constant(by));
}

static void translate_shift(struct translation *t, u8 code, bool leftwards)
{
    u8 left = read_operand(t, 0, R_LEFT).reg, bits = t->operands[0].size;
    s64 mask = code == OP_ROR ? bits - 1 : bits == 64 ? 63 : 31;

    emit(t, leftwards ? OP_SUB : OP_ADD, R_RIGHT, R_ZERO, read_operand(t, 1, R_RIGHT), WORD);
    emit(t, OP_AND, R_RIGHT, R_RIGHT, constant(mask), WORD);
    forget(t, R_FLAGS);
    compute(t, code, left, in_register(R_RIGHT));
}

static void translate_multiply(struct translation *t)
{
    int first = t->decoded.operand_count_visible - 2;
    u8 left = read_operand(t, first, R_LEFT).reg;

    compute(t, OP_MUL, left, read_operand(t, first + 1, R_RIGHT));
    forget(t, R_FLAGS);
}

static void translate_conditional(struct translation *t)
{
    u8 left;

    emit(t, OP_CONDITION, R_SPARE, R_FLAGS, constant(t->decoded.opcode & 0x0f), WORD);
    if (t->decoded.meta.category == ZYDIS_CATEGORY_SETCC) {
        compute(t, OP_AND, R_SPARE, constant(1));
        return;
    }
    left = read_operand(t, 0, R_LEFT).reg;
    emit(t, OP_XOR, R_RIGHT, left, read_operand(t, 1, R_RIGHT), WORD);
    emit(t, OP_AND, R_RIGHT, R_RIGHT, in_register(R_SPARE), WORD);
    compute(t, OP_XOR, left, in_register(R_RIGHT));
}

static void pop_into(struct translation *t, u8 reg)
{
    u8 size = t->decoded.stack_width / 8;

    emit(t, OP_LOAD, reg, R_SP, constant(0), size);
    if (reg != R_SP)
        emit(t, OP_ADD, R_SP, R_SP, constant(size), size);
}

/* False where the operand's address or size is not all of the truth. */
static bool access_is_as_written(const struct translation *t, const ZydisDecodedOperand *operand)
{
    ZydisInstructionCategory category = t->decoded.meta.category;

    return operand->mem.type == ZYDIS_MEMOP_TYPE_MEM && operand->size &&
           operand->size <= WIDEST_ACCESS * 8 && !(t->decoded.attributes & REPEAT_PREFIXES) &&
           (operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN ||
            category == ZYDIS_CATEGORY_STRINGOP) &&
           category != ZYDIS_CATEGORY_POP && category != ZYDIS_CATEGORY_CLFLUSHOPT &&
           category != ZYDIS_CATEGORY_CLWB && t->decoded.mnemonic != ZYDIS_MNEMONIC_CLFLUSH &&
           !(category == ZYDIS_CATEGORY_BITBYTE &&
             t->operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER);
}

static void translate_unknown_access(struct translation *t, const ZydisDecodedOperand *operand)
{
    bool as_written = access_is_as_written(t, operand);

    if (operand->actions & ZYDIS_OPERAND_ACTION_READ && as_written && !is_masked(t))
        emit_at(t, OP_LOAD, R_SPARE, operand, size_of(operand));
    if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
        return;
    if (as_written)
        emit_at(t, OP_STORE, R_UNKNOWN, operand, size_of(operand));
    else
        forget_memory(t);
}

static void translate_unknown(struct translation *t)
{
    ZydisInstructionCategory category = t->decoded.meta.category;
    const ZydisDecodedOperand *end = t->operands + t->decoded.operand_count;

    for (const ZydisDecodedOperand *operand = t->operands; operand < end; operand++) {
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
            translate_unknown_access(t, operand);
    }
    for (const ZydisDecodedOperand *operand = t->operands; operand < end; operand++) {
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
            operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE &&
            general_register(operand->reg.value) < R_GENERAL_COUNT)
            forget(t, general_register(operand->reg.value));
    }
    /* Zydis does not list the pointers that every string instruction advances. */
    if (category == ZYDIS_CATEGORY_STRINGOP) {
        forget(t, R_SI);
        forget(t, R_DI);
    }
    if (changes_flags(t))
        forget(t, R_FLAGS);
    if (x86_is_system_call(&t->decoded) || category == ZYDIS_CATEGORY_SYSTEM ||
        category == ZYDIS_CATEGORY_VTX) {
        forget(t, R_AX);
        forget_memory(t);
    }
    if (category == ZYDIS_CATEGORY_CLZERO)
        forget_memory(t);
    if (category == ZYDIS_CATEGORY_RDWRFSGS)
        forget(t, R_TLS);
}

static bool translate_stack_operation(struct translation *t)
{
    u8 reg = result_register(t);

    if (t->decoded.operand_width != t->decoded.stack_width)
        return false;
    if (t->decoded.mnemonic == ZYDIS_MNEMONIC_PUSH) {
        push(t, read_operand(t, 0, R_LEFT));
    } else if (t->decoded.mnemonic == ZYDIS_MNEMONIC_LEAVE) {
        move(t, R_SP, in_register(R_BP), WORD);
        pop_into(t, R_BP);
    } else if (reg != R_RESULT) {
        pop_into(t, reg);
    } else {
        return false;
    }
    return true;
}

static bool translate_known(struct translation *t)
{
    ZydisMnemonic mnemonic = t->decoded.mnemonic;

    switch (mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
        translate_move(t);
        break;
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
    case ZYDIS_MNEMONIC_CDQE:
    case ZYDIS_MNEMONIC_CWDE:
        compute(t, OP_SIGN_EXTEND, read_operand(t, 1, R_RIGHT).reg,
                constant(size_of(&t->operands[1])));
        break;
    case ZYDIS_MNEMONIC_LEA:
        emit_at(t, OP_ADD, result_register(t), &t->operands[1], size_of(t->operands));
        write_result(t);
        break;
    case ZYDIS_MNEMONIC_ADD:
        translate_arithmetic(t, OP_ADD, true);
        break;
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_CMP:
        translate_arithmetic(t, OP_SUB, mnemonic == ZYDIS_MNEMONIC_SUB);
        break;
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_TEST:
        translate_arithmetic(t, OP_AND, mnemonic == ZYDIS_MNEMONIC_AND);
        break;
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_XOR:
        translate_arithmetic(t, mnemonic == ZYDIS_MNEMONIC_OR ? OP_OR : OP_XOR, true);
        break;
    case ZYDIS_MNEMONIC_INC:
    case ZYDIS_MNEMONIC_DEC:
        translate_increment(t, mnemonic == ZYDIS_MNEMONIC_INC ? 1 : -1);
        break;
    case ZYDIS_MNEMONIC_NOT:
        compute(t, OP_XOR, read_operand(t, 0, R_LEFT).reg, constant(-1));
        break;
    case ZYDIS_MNEMONIC_NEG:
        move(t, R_RIGHT, read_operand(t, 0, R_RIGHT), WORD);
        emit(t, OP_FLAGS_OF_SUB, R_FLAGS, R_ZERO, in_register(R_RIGHT), size_of(t->operands));
        compute(t, OP_SUB, R_ZERO, in_register(R_RIGHT));
        break;
    case ZYDIS_MNEMONIC_SHL:
        translate_shift(t, OP_SHL, false);
        break;
    case ZYDIS_MNEMONIC_SHR:
    case ZYDIS_MNEMONIC_SAR:
        translate_shift(t, mnemonic == ZYDIS_MNEMONIC_SHR ? OP_SHR : OP_SAR, false);
        break;
    case ZYDIS_MNEMONIC_ROR:
    case ZYDIS_MNEMONIC_ROL:
        translate_shift(t, OP_ROR, mnemonic == ZYDIS_MNEMONIC_ROL);
        break;
    case ZYDIS_MNEMONIC_IMUL:
        if (t->decoded.operand_count_visible < 2)
            return translate_rarer_arithmetic(t);
        translate_multiply(t);
        break;
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_LEAVE:
        return translate_stack_operation(t);
    case ZYDIS_MNEMONIC_RET:
        emit(t, OP_LOAD, R_TARGET, R_SP, constant(0), t->decoded.stack_width / 8);
        break;
    case ZYDIS_MNEMONIC_CALL:
    case ZYDIS_MNEMONIC_JMP:
        if (x86_calls_next_instruction(&t->decoded))
            push(t, (struct value){R_BIAS, (s64)t->next_address});
        else if (x86_is_system_call(&t->decoded))
            return false;
        else if (t->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY)
            emit_at(t, OP_LOAD, R_TARGET, t->operands, size_of(t->operands));
        else if (t->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER)
            move(t, R_TARGET, read_operand(t, 0, R_TARGET), size_of(t->operands));
        break;
    default:
        return translate_rarer_arithmetic(t);
    }
    return true;
}

bool x86_first_repeated_read(struct cursor code, const struct registers *registers,
                             struct recipe_op **ops)
{
    struct translation t;

    if (!begin_translation(&t, code, ops) || !(t.decoded.attributes & REPEAT_PREFIXES) ||
        !register_known(registers, R_CX) ||
        !cut_to_size(registers->value[R_CX], t.decoded.address_width / 8))
        return false;
    for (int i = 0; i < t.decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &t.operands[i];

        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
            operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ) {
            emit_at(&t, OP_LOAD, R_SPARE, operand, size_of(operand));
            return true;
        }
    }
    return false;
}

bool x86_translate(struct cursor code, struct recipe_op **ops)
{
    struct translation t;
    ZydisInstructionCategory category;

    if (!begin_translation(&t, code, ops))
        return false;
    category = t.decoded.meta.category;
    if (has_no_effect(&t))
        return true;
    if (category == ZYDIS_CATEGORY_CMOV || category == ZYDIS_CATEGORY_SETCC)
        translate_conditional(&t);
    else if (t.decoded.attributes & ZYDIS_ATTRIB_HAS_LOCK || !translate_known(&t))
        translate_unknown(&t);
    /* What follows an atomic operation may depend on what other threads wrote up to then. */
    if (category == ZYDIS_CATEGORY_SEMAPHORE || t.decoded.attributes & ZYDIS_ATTRIB_HAS_LOCK ||
        (t.decoded.mnemonic == ZYDIS_MNEMONIC_XCHG && t.decoded.raw.modrm.mod != 3 &&
         t.decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM))
        forget_memory(&t);
    return true;
}
