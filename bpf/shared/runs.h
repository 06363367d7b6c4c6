/*
 * The exact trace. Every call and backward branch that the extent reaches has a site, and so has
 * any other branch that a recipe cannot safely decide. A *run* is the code from a site, or from
 * wherever a call, jump or return leads, up to the next of these. Its recipe reports a few values,
 * from which user space gets the address of each access.
 */
#pragma once

#include "evaluator.h"
#include "run_tables.h"

SHARED_INLINE void run_begin(struct run_event *event, const struct registers *registers)
{
    event->values[VALUE_SP] = registers->value[R_SP];
    event->values[VALUE_BIAS] = registers->value[R_BIAS];
    event->values[VALUE_THREAD_POINTER] = registers->value[R_TLS];
    event->value_count = FIRST_REPORTED_VALUE;
    event->unknown = 0;
}

SHARED_INLINE void run_report(struct run_event *event, u64 value, bool known)
{
    u32 index = event->value_count++ % MAX_RUN_VALUES;

    event->values[index] = value;
    event->unknown |= (u64)!known << index;
}

SHARED_INLINE void run_step(struct machine *machine, struct run_event *event,
                            const struct recipe_op *op)
{
    u64 left, right;
    bool known;

    if (op->code != OP_REPORT) {
        recipe_step(machine, op);
        return;
    }
    known = recipe_operands(&machine->now, op, &left, &right);
    run_report(event, left + right, known);
}
