/* What .eh_frame knows: where functions begin and end, their frames, and their landing pads. */
#pragma once

#include "user/binary/symbols.h"

/* A run of code that belongs to one function. */
struct region {
    u64 start, end;
    const struct symbol *symbol; /* or NULL */
    bool is_guess;               /* it merely reaches to the next known thing */
};

/* False if `address` is not code. */
bool binary_region(struct binary *binary, u64 address, struct region *region);

enum {
    DWARF_RBP = 6,
    DWARF_RSP = 7
};

/* The canonical frame address is dwarf_register + offset. */
struct frame_rule {
    int dwarf_register;
    s64 offset;
};

/* False if there is no rule, or none of that simple form. */
bool binary_frame_rule(struct binary *binary, u64 address, struct frame_rule *rule);
/* Whether more than the return address is known to be on the stack there. */
bool binary_has_frame_at(struct binary *binary, u64 address);

/* Appends the addresses at which the unwinder may resume the region that starts at `start`. */
void binary_landing_pads(struct binary *binary, u64 start, u64 **pads);

void unwind_table_destroy(struct unwind_table *table);
