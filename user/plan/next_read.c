#include "user/plan/next_read.h"

#include "user/base/containers.h"
#include "user/plan/recipes.h"
#include "user/plan/x86.h"

#define MAX_LOOKAHEAD 64

/* False where the way on is not certain, or leaves the function. */
static bool advance(const struct instruction *instruction, const struct registers *registers,
                    u64 *ip)
{
    *ip = instruction->address + instruction->length;
    if (instruction->kind == INSTRUCTION_PLAIN)
        return !(instruction->flags & INSTRUCTION_SLOW);
    if (instruction->kind == INSTRUCTION_BRANCH) {
        if (!(instruction->flags & INSTRUCTION_CHEAP) || !register_known(registers, R_FLAGS))
            return false;
        if (!condition_holds(instruction->condition, registers->value[R_FLAGS]))
            return true;
    } else if (instruction->kind != INSTRUCTION_JUMP) {
        return false;
    }
    *ip = instruction->target;
    return true;
}

bool next_read(const struct binary *binary, u64 ip, const struct registers *registers,
               struct predicted_read *read)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    struct machine machine = {.now = *registers};
    struct instruction instruction;

    for (int count = 0; count < MAX_LOOKAHEAD; count++) {
        struct cursor code = binary_cursor(binary, ip);

        arrclear(ops);
        if (!x86_decode(code, &instruction))
            return false;
        if (!x86_first_repeated_read(code, &machine.now, &ops))
            x86_translate(code, &ops);
        each (op, ops) {
            u64 left, right;
            bool known = recipe_operands(&machine.now, op, &left, &right);

            if (op->code == OP_LOAD) {
                *read = (struct predicted_read){ip, left + right, op->size, op->a == R_TLS};
                return known;
            }
            recipe_step_without_memory(&machine, op);
        }
        if (!advance(&instruction, &machine.now, &ip))
            return false;
    }
    return false;
}
