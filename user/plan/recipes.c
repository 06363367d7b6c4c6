#include "user/plan/recipes.h"

#include "bpf/shared/evaluator.h"
#include "user/base/containers.h"

static bool recipe_read_memory(u64, u32, u64 *value)
{
    *value = 0;
    return false;
}

void recipe_step_without_memory(struct machine *machine, const struct recipe_op *op)
{
    recipe_step(machine, op);
}

static bool writes_memory(const struct recipe_op *op)
{
    return op->code == OP_STORE || op->code == OP_FORGET_MEMORY;
}

static u32 operand_registers(const struct recipe_op *op)
{
    return REGISTER_BIT(op->a) | REGISTER_BIT(op->b);
}

static bool adjusts_in_place(const struct recipe_op *op)
{
    return (op->code == OP_ADD || op->code == OP_SUB) && op->a == op->dst && op->b == R_ZERO &&
           op->size == sizeof(u64);
}

static u64 adjustment(const struct recipe_op *op)
{
    return op->code == OP_ADD ? (u64)op->imm : -(u64)op->imm;
}

void recipe_slice(const struct recipe_op *ops, u64 wanted, struct recipe_op **recipe)
{
    AUTO_ARRFREE struct recipe_op *reversed = nullptr;

    for (ptrdiff_t i = arrlen(ops) - 1; i >= 0; i--) {
        const struct recipe_op *op = &ops[i];
        struct recipe_op *later = reversed ? &arrlast(reversed) : nullptr;

        if (op->code != OP_REPORT) {
            if (!(wanted & (writes_memory(op) ? WANT_MEMORY : REGISTER_BIT(op->dst))))
                continue;
            wanted = writes_memory(op) ? wanted | REGISTER_BIT(op->dst)
                                       : wanted & ~(u64)REGISTER_BIT(op->dst);
        }
        wanted |= operand_registers(op) | (op->code == OP_LOAD ? WANT_MEMORY : 0);
        if (later && adjusts_in_place(op) && adjusts_in_place(later) && op->dst == later->dst) {
            later->imm = (s64)(adjustment(later) + adjustment(op));
            later->code = OP_ADD;
        } else {
            arrput(reversed, *op);
        }
    }
    while (arrlen(reversed))
        arrput(*recipe, arrpop(reversed));
}

bool recipe_gives(const struct recipe_op *ops, u64 wanted)
{
    u64 known = REGISTERS_KNOWN_AT_A_SITE | WANT_MEMORY;
    u32 stores = 0;

    each (op, ops) {
        bool has_operands = !(operand_registers(op) & ~known);

        if (op->code == OP_REPORT) {
            if (!has_operands)
                return false;
        } else if (writes_memory(op)) {
            stores += op->code == OP_STORE && has_operands ? 1 : MAX_PENDING_STORES + 1;
            if (stores > MAX_PENDING_STORES || !(known & REGISTER_BIT(op->dst)))
                known &= ~WANT_MEMORY;
        } else if (has_operands && (op->code != OP_LOAD || stores <= MAX_PENDING_STORES)) {
            known |= REGISTER_BIT(op->dst);
        } else {
            known &= ~(u64)REGISTER_BIT(op->dst);
        }
    }
    return !(wanted & ~known);
}

bool recipe_writes(const struct recipe_op *ops, u32 registers)
{
    each (op, ops) {
        if (!writes_memory(op) && REGISTER_BIT(op->dst) & registers)
            return true;
    }
    return false;
}
