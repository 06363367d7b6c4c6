#include "user/plan/linkage.h"

#define MAX_STUB_INSTRUCTIONS 3

static const struct relocation *slot_of(struct binary *binary,
                                        const struct instruction *instruction)
{
    const struct relocation *slot = instruction->flags & INSTRUCTION_RELATIVE
                                        ? binary_relocation_at(binary, instruction->target)
                                        : NULL;

    return slot && (slot->kind == RELOCATION_IMPORT || slot->kind == RELOCATION_IFUNC) ? slot
                                                                                       : NULL;
}

const struct relocation *stub_slot(struct binary *binary, u64 address)
{
    struct instruction instruction;

    if (!binary_in_plt(binary, address))
        return NULL;
    for (int i = 0; i < MAX_STUB_INSTRUCTIONS; i++, address += instruction.length) {
        if (!x86_decode(binary_cursor(binary, address), &instruction))
            return NULL;
        if (instruction.kind != INSTRUCTION_PLAIN)
            break;
    }
    return instruction.kind == INSTRUCTION_INDIRECT_JUMP ? slot_of(binary, &instruction) : NULL;
}

const struct relocation *linkage_slot(struct binary *binary, const struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_INDIRECT_CALL ||
        instruction->kind == INSTRUCTION_INDIRECT_JUMP)
        return slot_of(binary, instruction);
    return stub_slot(binary, instruction->target);
}
