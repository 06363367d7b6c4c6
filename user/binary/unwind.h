/* What .eh_frame knows: where functions begin and end, their frames, and their landing pads. */
#pragma once

#include "user/binary/symbols.h"

/* A run of code that belongs to one function. */
struct region {
    u64 start, end;
    const struct symbol *symbol; /* or nullptr */
    bool is_guess;               /* it merely reaches to the next known thing */
};

/* False if `address` is not code. */
bool binary_region(struct binary *binary, u64 address, struct region *region);

/* Whether more than the return address is known to be on the stack there. */
bool binary_has_frame_at(struct binary *binary, u64 address);

enum step_kind {
    STEP_NONE,
    STEP_FROM_SP,
    STEP_FROM_BP,
    STEP_SIGNAL,
    STEP_UNDESCRIBED
};

/* How to get from a frame to its caller's. */
struct unwind_step {
    enum step_kind kind;
    s64 offset;   /* from that register to the canonical frame address */
    s64 saved_bp; /* from there to the caller's frame pointer; 0 if that is still in place */
};

struct unwind_step binary_unwind_step(struct binary *binary, u64 address);

/* Appends the addresses at which the unwinder may resume the region that starts at `start`. */
void binary_landing_pads(struct binary *binary, u64 start, u64 **pads);

void unwind_table_destroy(struct unwind_table *table);
