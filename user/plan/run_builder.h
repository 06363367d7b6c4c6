/* Instructions in, and out the recipe that reports their accesses. */
#pragma once

#include "user/plan/x86.h"

/* One of the run's values, plus a constant. */
struct value_place {
    s64 offset;
    u32 index;
};

struct run_access {
    u64 instruction;                    /* its address in the file */
    struct value_place address, extent; /* the second is the mask or count, if it has one */
    struct memory_access kind;
    u32 name; /* for whoever counts it */
};

/* `unknown` has a bit for each of the run's values. */
static inline bool run_access_is_unknown(const struct run_access *access, u64 unknown)
{
    return (unknown >> access->address.index | unknown >> access->extent.index) & 1;
}

/* What a register holds: the value that it had at some moment, plus a constant. */
struct symbol_value {
    u32 origin;
    s64 offset;
};

struct run_builder {
    struct recipe_op *ops;
    struct run_access *accesses;
    struct reported_value *values;
    struct symbol_value registers[R_COUNT];
    u32 origins;
    struct access_context context;
    struct vector_context vectors;
    bool with_writes;
    bool is_after_system_call; /* which may never return, so nothing can be said in advance */
};

void run_builder_init(struct run_builder *builder, bool with_writes);
void run_builder_destroy(struct run_builder *builder);
/* Whether another instruction is sure to fit. */
bool run_builder_has_room(const struct run_builder *builder);
void run_builder_add(struct run_builder *builder, struct cursor code,
                     const struct instruction *instruction);
/* Keeps only what the instructions so far do to registers and memory. */
void run_builder_forget_reports(struct run_builder *builder);
/* Makes the run go on at an address of the same file. */
void run_builder_go_to(struct run_builder *builder, u64 address);
/* Appends the recipe. One that goes on gives every register, and not only the values. */
void run_builder_finish(const struct run_builder *builder, bool goes_on, struct recipe_op **recipe);
