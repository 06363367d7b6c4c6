#pragma once

#include "user/binary/binary.h"

struct symbol {
    u64 address, size;
    const char *name;        /* as in the file, less any @version */
    const char *source_file; /* of a static symbol, if the file says */
    bool is_ifunc;           /* the address is that of a resolver */
    bool is_exported;
    bool is_local;
};

/* These are vectors sorted by address, with the best-known of several names first. */
const struct symbol *binary_functions(struct binary *binary);
const struct symbol *binary_variables(struct binary *binary);
/* Their addresses are offsets in the file's block of thread-local storage. */
const struct symbol *binary_thread_locals(struct binary *binary);

/* The best-named of the symbols that start last, at or before `address`. */
const struct symbol *symbol_at_or_before(const struct symbol *symbols, u64 address);
const struct symbol *symbol_starting_at(const struct symbol *symbols, u64 address);
const struct symbol *symbol_containing(const struct symbol *symbols, u64 address);
/* Narrows the range around `address`, which is in no symbol, until none of it is. */
void symbol_gap(const struct symbol *symbols, u64 address, u64 *start, u64 *end);
/* The next name of the same address, or nullptr. */
const struct symbol *symbol_next_alias(const struct symbol *symbols, const struct symbol *symbol);
const struct symbol *symbol_named(const struct symbol *symbols, const char *name);

/* A vector of the exported functions of that name: there is one for each version. */
const struct symbol *const *binary_exports(struct binary *binary, const char *name);

/* Whether it is the rarely run part that the compiler split off a function. */
bool symbol_is_cold_part(const struct symbol *symbol);

void symbol_table_destroy(struct symbol_table *table);
