#include "user/plan/x86_read.h"

#include "user/plan/x86_zydis.h"

#include <sys/param.h>

/* An instruction that restores the vector registers does so in loads of at most this size. */
#define WIDEST_LOAD 64

static bool only_names_an_address(const ZydisDecodedInstruction *decoded)
{
    ZydisInstructionCategory category = decoded->meta.category;

    return category == ZYDIS_CATEGORY_WIDENOP || category == ZYDIS_CATEGORY_NOP ||
           category == ZYDIS_CATEGORY_PREFETCH || category == ZYDIS_CATEGORY_PREFETCHWT1 ||
           category == ZYDIS_CATEGORY_CLFLUSHOPT || category == ZYDIS_CATEGORY_CLWB ||
           decoded->mnemonic == ZYDIS_MNEMONIC_CLFLUSH;
}

bool x86_read_operand(struct cursor code, struct read_operand *read)
{
    ZydisRegister thread_segment = code.is_32_bit ? ZYDIS_REGISTER_GS : ZYDIS_REGISTER_FS;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecodedInstruction decoded;

    if (!code.left ||
        ZYAN_FAILED(ZydisDecoderDecodeFull(x86_decoder(code.is_32_bit), code.data, code.left,
                                           &decoded, operands)) ||
        only_names_an_address(&decoded))
        return false;
    for (const ZydisDecodedOperand *operand = operands; operand < operands + decoded.operand_count;
         operand++) {
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->size >= 8 &&
            operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ) {
            *read = (struct read_operand){MIN(operand->size / 8, WIDEST_LOAD),
                                          operand->mem.segment == thread_segment};
            return true;
        }
    }
    return false;
}
