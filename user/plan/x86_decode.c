/* Which instructions are cheap, refused or safe follows arch/x86/kernel/uprobes.c. */
#include "user/plan/x86.h"
#include "user/plan/x86_zydis.h"

enum {
    PREFIX_BND = 0xf2,
    PREFIX_REX_B = 0x41,
    OPCODE_NOP = 0x90,
    OPCODE_PUSH = 0x50
};

const ZydisDecoder *x86_decoder(bool is_32_bit)
{
    static ZydisDecoder decoders[2];
    static bool ready;

    if (!ready) {
        ZydisDecoderInit(&decoders[false], ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
        ZydisDecoderInit(&decoders[true], ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32);
    }
    ready = true;
    return &decoders[is_32_bit];
}

bool x86_calls_next_instruction(const ZydisDecodedInstruction *decoded)
{
    return decoded->mnemonic == ZYDIS_MNEMONIC_CALL && decoded->raw.imm[0].is_relative &&
           !decoded->raw.imm[0].value.s;
}

bool x86_is_system_call(const ZydisDecodedInstruction *decoded)
{
    /* 32-bit glibc enters the kernel through a pointer in the thread's control block. */
    return decoded->meta.category == ZYDIS_CATEGORY_SYSCALL ||
           decoded->meta.category == ZYDIS_CATEGORY_INTERRUPT ||
           (decoded->mnemonic == ZYDIS_MNEMONIC_CALL && decoded->stack_width == 32 &&
            decoded->attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS);
}

static enum instruction_kind kind_of(const ZydisDecodedInstruction *decoded)
{
    bool direct = decoded->raw.imm[0].is_relative;

    if (decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
        return INSTRUCTION_STOP;
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
        if (x86_calls_next_instruction(decoded) || x86_is_system_call(decoded))
            return INSTRUCTION_PLAIN;
        return direct ? INSTRUCTION_CALL : INSTRUCTION_INDIRECT_CALL;
    case ZYDIS_MNEMONIC_JMP:
        return direct ? INSTRUCTION_JUMP : INSTRUCTION_INDIRECT_JUMP;
    case ZYDIS_MNEMONIC_RET:
        return INSTRUCTION_RETURN;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_IRETQ:
        return INSTRUCTION_STOP;
    default:
        return direct ? INSTRUCTION_BRANCH : INSTRUCTION_PLAIN;
    }
}

static bool has_only_prefix(const ZydisDecodedInstruction *decoded, u8 prefix)
{
    return !decoded->raw.prefix_count ||
           (decoded->raw.prefix_count == 1 && decoded->raw.prefixes[0].value == prefix);
}

static bool is_cheap(const ZydisDecodedInstruction *decoded, enum instruction_kind kind)
{
    bool one_byte_opcode = decoded->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT;

    if (kind == INSTRUCTION_CALL || kind == INSTRUCTION_JUMP || x86_calls_next_instruction(decoded))
        return has_only_prefix(decoded, PREFIX_BND);
    if (kind == INSTRUCTION_BRANCH)
        return (decoded->opcode & 0xf0) == (one_byte_opcode ? 0x70 : 0x80) &&
               has_only_prefix(decoded, PREFIX_BND);
    if (decoded->length == 1 && decoded->opcode == OPCODE_NOP)
        return true;
    return one_byte_opcode && (decoded->opcode & ~7) == OPCODE_PUSH &&
           has_only_prefix(decoded, PREFIX_REX_B);
}

static bool has_refused_prefix(const ZydisDecodedInstruction *decoded, enum instruction_kind kind)
{
    for (int i = 0; i < decoded->raw.prefix_count; i++) {
        u8 prefix = decoded->raw.prefixes[i].value;

        if (prefix == 0xf0 || prefix == 0x26 || prefix == 0x2e || prefix == 0x36 ||
            prefix == 0x3e || (prefix == 0x66 && kind != INSTRUCTION_PLAIN))
            return true;
    }
    return false;
}

/* An allow-list. Stepping VEX or EVEX code gives wrong results on 6.1 and 6.12. */
static bool is_steppable(const ZydisDecodedInstruction *decoded, enum instruction_kind kind)
{
    if (decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY || kind == INSTRUCTION_STOP ||
        x86_is_system_call(decoded) || has_refused_prefix(decoded, kind) ||
        decoded->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED)
        return false;
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        return decoded->opcode != 0x8c && decoded->opcode != 0x8e; /* segment registers */
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_POP:
        return decoded->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && decoded->opcode >= OPCODE_PUSH;
    case ZYDIS_MNEMONIC_CALL:
    case ZYDIS_MNEMONIC_JMP:
    case ZYDIS_MNEMONIC_RET:
    case ZYDIS_MNEMONIC_LEAVE:
    case ZYDIS_MNEMONIC_ENDBR64:
    case ZYDIS_MNEMONIC_LEA:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_SBB:
    case ZYDIS_MNEMONIC_CDQE:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_XOR:
    case ZYDIS_MNEMONIC_NOT:
    case ZYDIS_MNEMONIC_NEG:
    case ZYDIS_MNEMONIC_INC:
    case ZYDIS_MNEMONIC_DEC:
    case ZYDIS_MNEMONIC_IMUL:
    case ZYDIS_MNEMONIC_SHL:
    case ZYDIS_MNEMONIC_SHR:
    case ZYDIS_MNEMONIC_SAR:
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_PXOR:
    case ZYDIS_MNEMONIC_XORPS:
    case ZYDIS_MNEMONIC_MOVAPS:
    case ZYDIS_MNEMONIC_MOVAPD:
    case ZYDIS_MNEMONIC_MOVUPS:
    case ZYDIS_MNEMONIC_MOVD:
    case ZYDIS_MNEMONIC_MOVQ:
    case ZYDIS_MNEMONIC_MOVSS:
    case ZYDIS_MNEMONIC_MOVDQA:
    case ZYDIS_MNEMONIC_MOVDQU:
        return true;
    default:
        return decoded->meta.category == ZYDIS_CATEGORY_SETCC ||
               decoded->meta.category == ZYDIS_CATEGORY_CMOV;
    }
}

static void read_constants(const ZydisDecodedInstruction *decoded, struct instruction *instruction)
{
    bool has_modrm = decoded->attributes & ZYDIS_ATTRIB_HAS_MODRM;
    u64 next = instruction->address + instruction->length;

    if (decoded->mnemonic == ZYDIS_MNEMONIC_RET) {
        instruction->popped_bytes = decoded->raw.imm[0].value.u;
    } else if (decoded->raw.imm[0].is_relative) {
        instruction->target =
            cut_to_size(next + decoded->raw.imm[0].value.s, decoded->stack_width / 8);
    } else if (has_modrm && decoded->stack_width == 64 && decoded->raw.modrm.mod == 0 &&
               decoded->raw.modrm.rm == 5) {
        instruction->target = next + decoded->raw.disp.value;
        instruction->flags |= INSTRUCTION_RELATIVE;
    } else if (decoded->raw.imm[0].size >= 32) {
        instruction->target = decoded->raw.imm[0].value.u;
    } else if (decoded->raw.disp.size >= 32) {
        instruction->target = decoded->raw.disp.value;
    }
}

static bool loads_stack_pointer(const ZydisDecodedInstruction *decoded)
{
    int reg = decoded->raw.modrm.reg | decoded->raw.rex.R << 3;
    int other = decoded->raw.modrm.mod == 3 ? decoded->raw.modrm.rm | decoded->raw.rex.B << 3 : -1;

    if (decoded->mnemonic != ZYDIS_MNEMONIC_MOV || decoded->operand_width != decoded->stack_width)
        return false;
    return (decoded->opcode == 0x8b && reg == R_SP && other != R_BP) ||
           (decoded->opcode == 0x89 && other == R_SP && reg != R_BP);
}

bool x86_decode(struct cursor code, struct instruction *instruction)
{
    ZydisDecodedInstruction decoded;
    enum instruction_kind kind;

    if (!code.left || ZYAN_FAILED(ZydisDecoderDecodeInstruction(
                          x86_decoder(code.is_32_bit), nullptr, code.data, code.left, &decoded)))
        return false;
    kind = kind_of(&decoded);
    *instruction = (struct instruction){
        .address = code.address,
        .length = decoded.length,
        .kind = kind,
        .condition = decoded.opcode & 0x0f,
    };
    read_constants(&decoded, instruction);
    if (is_cheap(&decoded, kind))
        instruction->flags |= INSTRUCTION_CHEAP;
    else if (!decoded.raw.imm[0].is_relative && is_steppable(&decoded, kind))
        instruction->flags |= INSTRUCTION_STEPPABLE;
    if (decoded.attributes & REPEAT_PREFIXES || x86_is_system_call(&decoded) ||
        decoded.mnemonic == ZYDIS_MNEMONIC_CPUID)
        instruction->flags |= INSTRUCTION_SLOW;
    if (x86_is_system_call(&decoded))
        instruction->flags |= INSTRUCTION_SYSTEM_CALL;
    if (loads_stack_pointer(&decoded))
        instruction->flags |= INSTRUCTION_LOADS_STACK_POINTER;
    if (decoded.mnemonic == ZYDIS_MNEMONIC_NOP)
        instruction->flags |= INSTRUCTION_PADDING;
    if (decoded.mnemonic == ZYDIS_MNEMONIC_ADD && decoded.raw.modrm.mod == 3 &&
        !decoded.raw.imm[0].size)
        instruction->flags |= INSTRUCTION_ADDS_REGISTERS;
    return true;
}
