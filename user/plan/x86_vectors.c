/* Compilers copy, clear and pair up pointers with SSE moves. These are followed within a run. */
#include "user/plan/x86_translation.h"

#include "user/base/text.h"

#define MAX_VECTOR_STORES 3 /* each takes two places among the pending stores */

struct halves {
    u8 low, high;
};

static bool is_vector(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_XMM;
}

static int place_of(const struct vector_context *context, const ZydisDecodedOperand *operand)
{
    int whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

    for (int place = 0; place < FOLLOWED_VECTORS; place++) {
        if (whole && context->held[place] == whole)
            return place;
    }
    return -1;
}

static struct halves halves_at(int place)
{
    return place < 0 ? (struct halves){R_UNKNOWN, R_UNKNOWN}
                     : (struct halves){R_VECTOR + 2 * place, R_VECTOR + 2 * place + 1};
}

static void emit_at_half(struct translation *t, u8 code, u8 reg, ZydisDecodedOperand operand,
                         int half)
{
    operand.mem.disp.value += (s64)half * WORD;
    emit_at(t, code, reg, &operand, MIN(size_of(&operand), WORD));
}

static struct halves read_halves(struct translation *t, const struct vector_context *context,
                                 int index)
{
    const ZydisDecodedOperand *operand = &t->operands[index];

    if (is_vector(operand))
        return halves_at(place_of(context, operand));
    if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY)
        return (struct halves){general_register(operand->reg.value), R_ZERO};
    emit_at_half(t, OP_LOAD, R_LEFT, *operand, 0);
    if (size_of(operand) > WORD)
        emit_at_half(t, OP_LOAD, R_RIGHT, *operand, 1);
    return (struct halves){R_LEFT, size_of(operand) > WORD ? R_RIGHT : R_ZERO};
}

static void write_halves(struct translation *t, struct vector_context *context, struct halves value,
                         u8 low_size)
{
    const ZydisDecodedOperand *operand = t->operands;
    int place;

    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        emit_at_half(t, OP_STORE, value.low, *operand, 0);
        if (size_of(operand) > WORD)
            emit_at_half(t, OP_STORE, value.high, *operand, 1);
        return;
    }
    if (!is_vector(operand)) {
        move(t, general_register(operand->reg.value), in_register(value.low), low_size);
        return;
    }
    place = place_of(context, operand);
    context->latest = place = place < 0 ? (context->latest + 1) % FOLLOWED_VECTORS : place;
    context->held[place] =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
    move(t, R_SPARE, in_register(value.high), WORD);
    move(t, halves_at(place).low, in_register(value.low), low_size);
    move(t, halves_at(place).high, in_register(R_SPARE), WORD);
}

static bool has_only_plain_operands(const struct translation *t)
{
    bool has_vector = false;

    for (int i = 0; i < t->decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &t->operands[i];

        has_vector |= is_vector(operand);
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && !is_vector(operand) &&
            general_register(operand->reg.value) >= R_GENERAL_COUNT)
            return false;
    }
    return has_vector;
}

static bool translate_vector_move(struct translation *t, struct vector_context *context)
{
    const char *name = ZydisMnemonicGetString(t->decoded.mnemonic);
    int last = t->decoded.operand_count - 1;
    bool stores = t->operands->type == ZYDIS_OPERAND_TYPE_MEMORY;
    struct halves value = {R_ZERO, R_ZERO};

    if (!has_only_plain_operands(t) || !last)
        return false;
    name += *name == 'v';
    if (text_in_list(name, "movups movaps movupd movapd movdqu movdqa")) {
        if (stores &&
            (place_of(context, &t->operands[1]) < 0 || ++context->stores > MAX_VECTOR_STORES))
            return false;
        value = read_halves(t, context, 1);
    } else if (text_in_list(name, "movq movd")) {
        value.low = read_halves(t, context, 1).low;
    } else if (!stores && text_in_list(name, "punpcklqdq movlhps movhps")) {
        value.low = read_halves(t, context, last - 1).low;
        value.high = read_halves(t, context, last).low;
    } else if (!text_in_list(name, "pxor xorps xorpd") || !is_vector(&t->operands[last]) ||
               t->operands[last].reg.value != t->operands[last - 1].reg.value) {
        return false;
    }
    write_halves(t, context, value, strcmp(name, "movd") != 0 ? WORD : sizeof(u32));
    return true;
}

void x86_translate_with_vectors(struct cursor code, struct vector_context *context,
                                struct recipe_op **ops)
{
    struct translation t;
    const char *name;

    if (!begin_translation(&t, code, ops) || translate_vector_move(&t, context))
        return;
    x86_translate(code, ops);
    name = ZydisMnemonicGetString(t.decoded.mnemonic);
    /* These write registers that are not among their operands. */
    if (strstr(name, "rstor") || strstr(name, "wide") || strstr(name, "encodekey") ||
        !strcmp(name, "vzeroall"))
        memset(context->held, 0, sizeof context->held);
    for (int i = 0; i < t.decoded.operand_count; i++) {
        const ZydisDecodedOperand *operand = &t.operands[i];
        int place = operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? place_of(context, operand) : -1;

        if (place >= 0 && operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
            context->held[place] = 0;
    }
}
