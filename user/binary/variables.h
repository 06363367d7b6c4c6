/* Finds a variable's entry in the DWARF. */
#pragma once

#include "user/binary/binary.h"
#include "user/binary/symbols.h"

/* See layout_create(). */
bool binary_variable_entry(struct binary *binary, const struct symbol *variable,
                           bool is_thread_local, u64 used_at, Dwarf_Die *entry);

void variable_index_destroy(struct variable_index *index);
