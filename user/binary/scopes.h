/* Which function DWARF has at an address, and which calls are inlined there. */
#pragma once

#include "user/binary/lines.h"

struct inlined_call {
    const char *name;
    struct source_line from;
};

/* `address` comes back as DWARF counts it. */
bool binary_function_entry(struct binary *binary, u64 *address, Dwarf_Die *function);
/* A vector, outermost first. */
struct inlined_call *binary_calls_inlined_at(struct binary *binary, u64 address);
bool inlined_call_line(Dwarf_Die *call, struct source_line *line);

void scope_index_destroy(struct scope_index *index);
