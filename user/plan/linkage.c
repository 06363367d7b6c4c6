#include "user/plan/linkage.h"

#include "user/base/containers.h"

#define LONGEST_THUNK 32
#define MAX_STUB_INSTRUCTIONS 3

static const struct relocation *slot_of(struct binary *binary,
                                        const struct instruction *instruction)
{
    bool is_absolute = binary->word < sizeof(u64) && binary_in_plt(binary, instruction->address);
    /* A 32-bit stub in position-independent code has the table's address in a register. */
    u64 address = instruction->target +
                  (is_absolute && binary->position_independent ? binary->global_offset_table : 0);
    const struct relocation *slot = instruction->flags & INSTRUCTION_RELATIVE || is_absolute
                                        ? binary_relocation_at(binary, address)
                                        : nullptr;

    return slot && (slot->kind == RELOCATION_IMPORT || slot->kind == RELOCATION_IFUNC) ? slot
                                                                                       : nullptr;
}

const struct relocation *stub_slot(struct binary *binary, u64 address)
{
    struct instruction instruction;

    if (!binary_in_plt(binary, address))
        return nullptr;
    for (int i = 0; i < MAX_STUB_INSTRUCTIONS; i++, address += instruction.length) {
        if (!x86_decode(binary_cursor(binary, address), &instruction))
            return nullptr;
        if (instruction.kind != INSTRUCTION_PLAIN)
            break;
    }
    return instruction.kind == INSTRUCTION_INDIRECT_JUMP ? slot_of(binary, &instruction) : nullptr;
}

const struct relocation *linkage_slot(struct binary *binary, const struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_INDIRECT_CALL ||
        instruction->kind == INSTRUCTION_INDIRECT_JUMP)
        return slot_of(binary, instruction);
    return stub_slot(binary, instruction->target);
}

static bool is_followed_by_return(const struct binary *binary,
                                  const struct instruction *instruction)
{
    struct instruction next;

    return x86_decode(binary_cursor(binary, instruction->address + instruction->length), &next) &&
           next.kind == INSTRUCTION_RETURN;
}

/* The one operation of the instruction at `address`, if a return is all that follows it. */
static bool is_one_operation(const struct binary *binary, u64 address, struct recipe_op *op)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    struct instruction instruction;

    if (!x86_decode(binary_cursor(binary, address), &instruction) ||
        instruction.kind != INSTRUCTION_PLAIN || !is_followed_by_return(binary, &instruction))
        return false;
    x86_translate(binary_cursor(binary, address), &ops);
    if (!ops)
        return false;
    *op = arrlast(ops);
    op->dst = op->code == OP_STORE ? ops[0].a : op->dst;
    return op->code == OP_STORE ? arrlen(ops) > 1 && !ops[0].imm &&
                                      (op->a == R_SP || ops[arrlen(ops) - 2].a == R_SP) && !op->imm
                                : ops[0].a == R_SP && ops[0].b == R_ZERO;
}

struct thunk thunk_at(const struct binary *binary, u64 address)
{
    enum {
        OPCODE_CALL = 0xe8,
        OPCODE_LOAD = 0x8b
    };
    struct cursor code = binary_cursor(binary, address);
    u8 opcode = code.left ? *code.data : 0;
    struct instruction first;
    struct recipe_op op;

    if (opcode == OPCODE_LOAD && code.is_32_bit && code.left > 3 && (code.data[1] & 0xc7) == 4 &&
        code.data[2] == 0x24 && is_one_operation(binary, address, &op))
        return (struct thunk){THUNK_OWN_ADDRESS, op.dst};
    if (opcode != OPCODE_CALL || !x86_decode(code, &first) ||
        first.target - address > LONGEST_THUNK || !is_one_operation(binary, first.target, &op))
        return (struct thunk){THUNK_NONE, 0};
    if (op.code == OP_STORE)
        return (struct thunk){THUNK_INDIRECT, op.dst};
    return (struct thunk){op.code == OP_ADD && op.dst == R_SP ? THUNK_RETURN : THUNK_NONE, 0};
}
