/*
 * The exact trace. Every call that the extent reaches has a site, and so has any branch that a
 * recipe cannot safely decide. A *run* is the code from a site, or from wherever a call, jump or
 * return leads, up to the next of these. Its recipe reports a few values, from which user space
 * gets the address of each access. A *chain* is the runs that one hit works out.
 */
#pragma once

#include "evaluator.h"
#include "run_tables.h"

SHARED_INLINE void run_begin(struct run_record *record, const struct registers *registers)
{
    record->values[VALUE_SP] = registers->value[R_SP];
    record->values[VALUE_BIAS] = registers->value[R_BIAS];
    record->values[VALUE_THREAD_POINTER] = registers->value[R_TLS];
    record->value_count = FIRST_REPORTED_VALUE;
    record->unknown = 0;
}

SHARED_INLINE void run_report(struct run_record *record, u64 value, bool known)
{
    u32 index = record->value_count++ % MAX_RUN_VALUES;

    record->values[index] = value;
    record->unknown |= (u64)!known << index;
}
