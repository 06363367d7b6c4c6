/* Which memory an instruction touches, and where control goes after it. */
#include "user/plan/x86_translation.h"

#include "user/base/text.h"

#define OPCODE_JRCXZ 0xe3
#define OPCODE_LOOP 0xe2

static bool touches_no_data(const struct translation *t)
{
    ZydisInstructionCategory category = t->decoded.meta.category;

    return has_no_effect(t) || category == ZYDIS_CATEGORY_CLFLUSHOPT ||
           category == ZYDIS_CATEGORY_CLWB || category == ZYDIS_CATEGORY_CLDEMOTE ||
           t->decoded.mnemonic == ZYDIS_MNEMONIC_CLFLUSH;
}

/* Whether each bit of the mask stands for the element of memory in the same place. */
static bool masks_memory_in_order(const struct translation *t)
{
    const char *name = ZydisMnemonicGetString(t->decoded.mnemonic);

    return text_starts_with(name, "vmovdq") || text_starts_with(name, "vmovup") ||
           text_starts_with(name, "vmovap") || text_starts_with(name, "vpcmp") ||
           text_starts_with(name, "vptest");
}

static enum access_shape shape_of(const struct translation *t, const ZydisDecodedOperand *operand,
                                  const struct access_context *context)
{
    if (operand->mem.type != ZYDIS_MEMOP_TYPE_MEM || !operand->size ||
        t->decoded.mnemonic == ZYDIS_MNEMONIC_XLAT || t->decoded.mnemonic == ZYDIS_MNEMONIC_ENTER)
        return ACCESS_WITHOUT_ADDRESS;
    if (t->decoded.attributes & REPEAT_PREFIXES)
        return t->decoded.attributes & ZYDIS_ATTRIB_HAS_REP ? ACCESS_REPEATED
                                                            : ACCESS_REPEATED_UNTIL;
    if (!is_masked(t))
        return ACCESS_PLAIN;
    return context->known_mask && context->known_mask == (int)t->decoded.avx.mask.reg &&
                   masks_memory_in_order(t) && operand->element_count > 1
               ? ACCESS_MASKED
               : ACCESS_AT_MOST;
}

static void report_address(struct translation *t, ZydisDecodedOperand operand, bool is_write)
{
    ZydisInstructionCategory category = t->decoded.meta.category;
    bool is_on_stack = general_register(operand.mem.base) == R_SP;
    bool is_implied = operand.visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN;
    u8 size = size_of(&operand);

    /* No prefix changes the width of the stack pointer, and Zydis gives it as it is before a push.
     */
    if (is_implied && (is_on_stack || t->decoded.mnemonic == ZYDIS_MNEMONIC_LEAVE)) {
        emit(t, OP_REPORT, R_ZERO, is_on_stack ? R_SP : R_BP, constant(is_write ? -size : 0), WORD);
        return;
    }
    if (is_on_stack && category == ZYDIS_CATEGORY_POP)
        operand.mem.disp.value += size;
    if (category != ZYDIS_CATEGORY_BITBYTE || t->operands[1].type != ZYDIS_OPERAND_TYPE_REGISTER ||
        t->decoded.mnemonic == ZYDIS_MNEMONIC_BSF || t->decoded.mnemonic == ZYDIS_MNEMONIC_BSR) {
        emit_at(t, OP_REPORT, R_ZERO, &operand, WORD);
        return;
    }
    /* The number of a bit may lie far outside the operand. */
    emit(t, OP_SIGN_EXTEND, R_SPARE, general_register(t->operands[1].reg.value), constant(size),
         WORD);
    emit(t, OP_SAR, R_SPARE, R_SPARE, constant(3), WORD);
    emit(t, OP_AND, R_SPARE, R_SPARE, constant(-size), WORD);
    emit_at(t, OP_REPORT, R_ZERO, &operand, WORD);
    arrlast(*t->ops).code = OP_ADD;
    arrlast(*t->ops).dst = R_ADDRESS;
    emit(t, OP_ADD, R_ADDRESS, R_ADDRESS, in_register(R_SPARE),
         is_segmented(&operand) ? WORD : t->decoded.address_width / 8);
    emit(t, OP_REPORT, R_ZERO, R_ADDRESS, constant(0), WORD);
}

static struct memory_access report_access(struct translation *t, const ZydisDecodedOperand *operand,
                                          bool is_write, const struct access_context *context)
{
    struct memory_access access = {
        .size = operand->size / 8,
        .element_size = operand->element_size / 8,
        .shape = shape_of(t, operand, context),
        .is_write = is_write,
        .is_thread_local = is_segmented(operand),
        .goes_down = context->strings_go_down,
    };

    if (access.shape != ACCESS_WITHOUT_ADDRESS)
        report_address(t, *operand, is_write);
    if (access.shape == ACCESS_MASKED) {
        emit(t, OP_REPORT, R_ZERO, R_MASK, constant(0), WORD);
    } else if (access.shape == ACCESS_REPEATED || access.shape == ACCESS_REPEATED_UNTIL) {
        move(t, R_SPARE, in_register(R_CX), t->decoded.address_width / 8);
        emit(t, OP_REPORT, R_ZERO, R_SPARE, constant(0), WORD);
    }
    return access;
}

static void update_context(struct translation *t, struct access_context *context)
{
    const ZydisDecodedOperand *first = t->operands;
    ZydisMnemonic mnemonic = t->decoded.mnemonic;

    if (mnemonic == ZYDIS_MNEMONIC_STD || mnemonic == ZYDIS_MNEMONIC_CLD)
        context->strings_go_down = mnemonic == ZYDIS_MNEMONIC_STD;
    if (!t->decoded.operand_count || first->type != ZYDIS_OPERAND_TYPE_REGISTER ||
        ZydisRegisterGetClass(first->reg.value) != ZYDIS_REGCLASS_MASK ||
        !(first->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
        return;
    if (mnemonic >= ZYDIS_MNEMONIC_KMOVB && mnemonic <= ZYDIS_MNEMONIC_KMOVW &&
        first[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
        general_register(first[1].reg.value) < R_GENERAL_COUNT) {
        move(t, R_MASK, in_register(general_register(first[1].reg.value)),
             mnemonic == ZYDIS_MNEMONIC_KMOVB   ? 1
             : mnemonic == ZYDIS_MNEMONIC_KMOVW ? 2
                                                : size_of(&first[1]));
        context->known_mask = first->reg.value;
    } else if (context->known_mask == (int)first->reg.value) {
        context->known_mask = 0;
    }
}

void x86_accesses(struct cursor code, bool with_writes, struct access_context *context,
                  struct recipe_op **ops, struct memory_access **accesses)
{
    struct translation t;

    if (!begin_translation(&t, code, ops) || touches_no_data(&t))
        return;
    for (int is_write = 0; is_write <= with_writes; is_write++) {
        for (int i = 0; i < t.decoded.operand_count; i++) {
            const ZydisDecodedOperand *operand = &t.operands[i];

            if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
                operand->actions &
                    (is_write ? ZYDIS_OPERAND_ACTION_MASK_WRITE : ZYDIS_OPERAND_ACTION_MASK_READ) &&
                !(is_write && x86_is_system_call(&t.decoded)))
                arrput(*accesses, report_access(&t, operand, is_write, context));
        }
    }
    update_context(&t, context);
}

/* Leaves all ones in R_SPARE if it is taken. */
static void translate_condition(struct translation *t)
{
    u8 opcode = t->decoded.opcode, size = t->decoded.address_width / 8;

    if (t->decoded.mnemonic == ZYDIS_MNEMONIC_XBEGIN) {
        forget(t, R_SPARE);
    } else if (t->decoded.opcode_map != ZYDIS_OPCODE_MAP_DEFAULT || opcode < 0xe0) {
        emit(t, OP_CONDITION, R_SPARE, R_FLAGS, constant(opcode & 0x0f), WORD);
    } else {
        if (opcode != OPCODE_JRCXZ)
            emit(t, OP_ADD, R_CX, R_CX, constant(-1), size);
        emit(t, OP_FLAGS_OF_AND, R_SPARE, R_CX, constant(-1), size);
        emit(t, OP_CONDITION, R_SPARE, R_SPARE, constant(CONDITION_ZERO + (opcode != OPCODE_JRCXZ)),
             WORD);
        if (opcode < OPCODE_LOOP) {
            emit(t, OP_CONDITION, R_RIGHT, R_FLAGS, constant(CONDITION_ZERO + !(opcode & 1)), WORD);
            emit(t, OP_AND, R_SPARE, R_SPARE, in_register(R_RIGHT), WORD);
        }
    }
}

void x86_translate_transfer(struct cursor code, struct recipe_op **ops)
{
    struct translation t;
    s64 distance, next;
    u8 word;

    if (!begin_translation(&t, code, ops))
        return;
    word = t.decoded.stack_width / 8;
    distance = t.decoded.raw.imm[0].value.s;
    next = (s64)t.next_address;
    if (!t.decoded.raw.imm[0].is_relative) {
        x86_translate(code, ops);
    } else if (t.decoded.mnemonic == ZYDIS_MNEMONIC_CALL ||
               t.decoded.mnemonic == ZYDIS_MNEMONIC_JMP) {
        move(&t, R_TARGET, (struct value){R_BIAS, next + distance}, word);
    } else {
        translate_condition(&t);
        emit(&t, OP_AND, R_SPARE, R_SPARE, constant(distance), WORD);
        emit(&t, OP_ADD, R_TARGET, R_BIAS, (struct value){R_SPARE, next}, word);
    }
    if (t.decoded.mnemonic == ZYDIS_MNEMONIC_CALL)
        push(&t, (struct value){R_BIAS, next});
    else if (t.decoded.mnemonic == ZYDIS_MNEMONIC_RET)
        emit(&t, OP_ADD, R_SP, R_SP, constant(word + (s64)t.decoded.raw.imm[0].value.u), word);
}
