/* Bit tricks and wide arithmetic. Hash tables and string functions make addresses with these. */
#include "user/plan/x86_translation.h"

/* The operand, zero-extended into `reg`. */
static u8 load_operand(struct translation *t, int index, u8 reg)
{
    move(t, reg, read_operand(t, index, reg), size_of(&t->operands[index]));
    return reg;
}

static void translate_bit_search(struct translation *t)
{
    ZydisMnemonic mnemonic = t->decoded.mnemonic;
    u8 size = size_of(t->operands), source = load_operand(t, 1, R_LEFT);

    if (mnemonic == ZYDIS_MNEMONIC_TZCNT || mnemonic == ZYDIS_MNEMONIC_BSF) {
        emit(t, OP_ADD, R_RIGHT, source, constant(-1), WORD);
        emit(t, OP_OR, R_RIGHT, R_RIGHT, in_register(source), WORD);
        emit(t, OP_XOR, R_RIGHT, R_RIGHT, in_register(source), WORD);
        emit(t, OP_COUNT_BITS, R_RIGHT, R_RIGHT, constant(0), size);
    } else {
        emit(t, OP_BIT_LENGTH, R_RIGHT, source, constant(0), size);
    }
    if (mnemonic == ZYDIS_MNEMONIC_LZCNT) {
        compute(t, OP_SUB, R_ZERO, (struct value){R_RIGHT, -t->operands[0].size});
    } else if (mnemonic == ZYDIS_MNEMONIC_TZCNT) {
        compute(t, OP_ADD, R_RIGHT, constant(0));
    } else {
        /* These two are not defined for 0. */
        emit(t, OP_ADD, R_RIGHT, R_RIGHT, constant(mnemonic == ZYDIS_MNEMONIC_BSR ? -1 : 0), WORD);
        emit(t, OP_FLAGS_OF_AND, R_SPARE, source, constant(-1), size);
        emit(t, OP_CONDITION, R_SPARE, R_SPARE, constant(CONDITION_ZERO), WORD);
        compute(t, OP_IF_ZERO, R_RIGHT, in_register(R_SPARE));
    }
}

static void translate_flagless_shift(struct translation *t, u8 code)
{
    u8 left = load_operand(t, 1, R_LEFT);

    emit(t, OP_AND, R_RIGHT, load_operand(t, 2, R_RIGHT), constant(t->operands[0].size - 1), WORD);
    compute(t, code, left, in_register(R_RIGHT));
}

static void translate_lowest_bit(struct translation *t, u8 code, bool negates)
{
    u8 source = load_operand(t, 1, R_LEFT);

    if (negates)
        emit(t, OP_SUB, R_RIGHT, R_ZERO, in_register(source), WORD);
    compute(t, code, source, negates ? in_register(R_RIGHT) : (struct value){source, -1});
}

static void translate_zero_high_bits(struct translation *t)
{
    u8 source = load_operand(t, 1, R_LEFT), bits = t->operands[0].size;

    emit(t, OP_ADD, R_RIGHT, general_register(t->operands[2].reg.value), constant(0), 1);
    /* An index past the end keeps every bit. */
    emit(t, OP_SUB, R_SPARE, R_RIGHT, constant(bits), WORD);
    emit(t, OP_SAR, R_SPARE, R_SPARE, constant(63), WORD);
    emit(t, OP_SHL, R_SPARE, R_SPARE, in_register(R_RIGHT), WORD);
    emit(t, OP_XOR, R_SPARE, R_SPARE, constant(-1), WORD);
    compute(t, OP_AND, source, in_register(R_SPARE));
}

static void translate_with_carry(struct translation *t, u8 code)
{
    bool cancels = code == OP_SUB && operands_are_same_register(t);
    u8 left = cancels ? R_ZERO : read_operand(t, 0, R_LEFT).reg;

    emit(t, OP_AND, R_SPARE, R_FLAGS, constant(1 << FLAG_CARRY), WORD);
    emit(t, OP_ADD, R_SPARE, R_SPARE, cancels ? constant(0) : read_operand(t, 1, R_RIGHT), WORD);
    compute(t, code, left, in_register(R_SPARE));
}

/* Leaves the halves of left * right in R_RESULT and R_SPARE. */
static void multiply_wide(struct translation *t, u8 left, u8 right, bool is_signed)
{
    u8 size = t->decoded.operand_width / 8, extension = is_signed ? OP_SIGN_EXTEND : OP_ADD;

    emit(t, extension, R_LEFT, left, constant(is_signed ? size : 0), is_signed ? WORD : size);
    emit(t, extension, R_RIGHT, right, constant(is_signed ? size : 0), is_signed ? WORD : size);
    emit(t, OP_MUL, R_RESULT, R_LEFT, in_register(R_RIGHT), WORD);
    if (size < WORD) {
        emit(t, OP_SHR, R_SPARE, R_RESULT, constant(32), WORD);
        return;
    }
    emit(t, OP_MUL_HIGH, R_SPARE, R_LEFT, in_register(R_RIGHT), WORD);
    for (int i = 0; is_signed && i < 2; i++) {
        emit(t, OP_SAR, R_ADDRESS, i ? R_LEFT : R_RIGHT, constant(63), WORD);
        emit(t, OP_AND, R_ADDRESS, R_ADDRESS, in_register(i ? R_RIGHT : R_LEFT), WORD);
        emit(t, OP_SUB, R_SPARE, R_SPARE, in_register(R_ADDRESS), WORD);
    }
}

static void translate_wide_multiply(struct translation *t)
{
    bool names_results = t->decoded.mnemonic == ZYDIS_MNEMONIC_MULX;
    u8 size = t->decoded.operand_width / 8;

    multiply_wide(t, names_results ? R_DX : R_AX, load_operand(t, names_results ? 2 : 0, R_RIGHT),
                  t->decoded.mnemonic == ZYDIS_MNEMONIC_IMUL);
    move(t, names_results ? general_register(t->operands[1].reg.value) : R_AX,
         in_register(R_RESULT), size);
    move(t, names_results ? general_register(t->operands[0].reg.value) : R_DX, in_register(R_SPARE),
         size);
}

static void translate_divide(struct translation *t, bool is_signed)
{
    u8 size = size_of(t->operands), divisor = load_operand(t, 0, R_RIGHT);

    if (size == WORD) {
        /* Compilers never make a dividend that needs both registers. */
        emit(t, OP_SAR, R_SPARE, is_signed ? R_AX : R_ZERO, constant(63), WORD);
        emit(t, OP_XOR, R_SPARE, R_SPARE, in_register(R_DX), WORD);
        emit(t, OP_IF_ZERO, R_LEFT, R_AX, in_register(R_SPARE), WORD);
    } else {
        move(t, R_LEFT, in_register(R_AX), size);
        emit(t, OP_SHL, R_SPARE, R_DX, constant(32), WORD);
        emit(t, OP_OR, R_LEFT, R_LEFT, in_register(R_SPARE), WORD);
    }
    if (is_signed)
        emit(t, OP_SIGN_EXTEND, divisor, divisor, constant(size), WORD);
    emit(t, is_signed ? OP_SIGNED_DIVIDE : OP_DIVIDE, R_AX, R_LEFT, in_register(divisor), size);
    emit(t, OP_MUL, R_SPARE, R_AX, in_register(divisor), WORD);
    emit(t, OP_SUB, R_DX, R_LEFT, in_register(R_SPARE), size);
}

static bool translate_double_shift(struct translation *t, bool leftwards)
{
    u8 bits = t->operands[0].size, count = t->operands[2].imm.value.u & (bits - 1), size = bits / 8;

    if (t->operands[2].type != ZYDIS_OPERAND_TYPE_IMMEDIATE || !count)
        return false;
    emit(t, leftwards ? OP_SHL : OP_SHR, R_LEFT, load_operand(t, 0, R_LEFT), constant(count), size);
    emit(t, leftwards ? OP_SHR : OP_SHL, R_RIGHT, load_operand(t, 1, R_RIGHT),
         constant(bits - count), size);
    compute(t, OP_OR, R_LEFT, in_register(R_RIGHT));
    return true;
}

static bool translate_exchange(struct translation *t)
{
    if (t->operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER ||
        t->operands[1].type != ZYDIS_OPERAND_TYPE_REGISTER)
        return false;
    load_operand(t, 0, R_LEFT);
    compute(t, OP_ADD, load_operand(t, 1, R_RIGHT), constant(0));
    move(t, general_register(t->operands[1].reg.value), in_register(R_LEFT), size_of(t->operands));
    return true;
}

static bool translate_result(struct translation *t)
{
    ZydisMnemonic mnemonic = t->decoded.mnemonic;

    switch (mnemonic) {
    case ZYDIS_MNEMONIC_TZCNT:
    case ZYDIS_MNEMONIC_LZCNT:
    case ZYDIS_MNEMONIC_BSF:
    case ZYDIS_MNEMONIC_BSR:
        translate_bit_search(t);
        break;
    case ZYDIS_MNEMONIC_POPCNT:
        compute(t, OP_COUNT_BITS, load_operand(t, 1, R_LEFT), constant(0));
        break;
    case ZYDIS_MNEMONIC_BSWAP:
    case ZYDIS_MNEMONIC_MOVBE:
        compute(t, OP_SWAP_BYTES, load_operand(t, mnemonic == ZYDIS_MNEMONIC_MOVBE, R_LEFT),
                constant(0));
        break;
    case ZYDIS_MNEMONIC_SHLX:
    case ZYDIS_MNEMONIC_SHRX:
        translate_flagless_shift(t, mnemonic == ZYDIS_MNEMONIC_SHLX ? OP_SHL : OP_SHR);
        break;
    case ZYDIS_MNEMONIC_SARX:
    case ZYDIS_MNEMONIC_RORX:
        translate_flagless_shift(t, mnemonic == ZYDIS_MNEMONIC_SARX ? OP_SAR : OP_ROR);
        break;
    case ZYDIS_MNEMONIC_ANDN:
        emit(t, OP_XOR, R_LEFT, load_operand(t, 1, R_LEFT), constant(-1), WORD);
        compute(t, OP_AND, R_LEFT, read_operand(t, 2, R_RIGHT));
        break;
    case ZYDIS_MNEMONIC_BLSI:
    case ZYDIS_MNEMONIC_BLSR:
    case ZYDIS_MNEMONIC_BLSMSK:
        translate_lowest_bit(t, mnemonic == ZYDIS_MNEMONIC_BLSMSK ? OP_XOR : OP_AND,
                             mnemonic == ZYDIS_MNEMONIC_BLSI);
        break;
    case ZYDIS_MNEMONIC_BZHI:
        translate_zero_high_bits(t);
        break;
    case ZYDIS_MNEMONIC_ADC:
    case ZYDIS_MNEMONIC_SBB:
        translate_with_carry(t, mnemonic == ZYDIS_MNEMONIC_ADC ? OP_ADD : OP_SUB);
        break;
    case ZYDIS_MNEMONIC_CDQ:
    case ZYDIS_MNEMONIC_CQO:
        emit(t, OP_SAR, R_DX, R_AX, constant(63), t->decoded.operand_width / 8);
        break;
    case ZYDIS_MNEMONIC_MUL:
    case ZYDIS_MNEMONIC_IMUL:
    case ZYDIS_MNEMONIC_MULX:
        translate_wide_multiply(t);
        break;
    case ZYDIS_MNEMONIC_DIV:
    case ZYDIS_MNEMONIC_IDIV:
        translate_divide(t, mnemonic == ZYDIS_MNEMONIC_IDIV);
        break;
    case ZYDIS_MNEMONIC_SHLD:
    case ZYDIS_MNEMONIC_SHRD:
        return translate_double_shift(t, mnemonic == ZYDIS_MNEMONIC_SHLD);
    case ZYDIS_MNEMONIC_XCHG:
        return translate_exchange(t);
    default:
        return false;
    }
    return true;
}

bool translate_rarer_arithmetic(struct translation *t)
{
    bool any_width_will_do =
        t->decoded.mnemonic == ZYDIS_MNEMONIC_ADC || t->decoded.mnemonic == ZYDIS_MNEMONIC_SBB;

    if ((t->decoded.operand_width < 32 && !any_width_will_do) || !translate_result(t))
        return false;
    if (changes_flags(t))
        forget(t, R_FLAGS);
    return true;
}
