#pragma once

#include "user/binary/binary.h"

struct source_line {
    const char *path;
    int number;
    const char *unit; /* the file that was compiled, where `path` may be a header */
};

/* False without debug information for `address`. */
bool binary_source_line(struct binary *binary, u64 address, struct source_line *line);
bool binary_unit_at(struct binary *binary, u64 address, Dwarf_Die *unit);

void line_table_destroy(struct line_table *table);
