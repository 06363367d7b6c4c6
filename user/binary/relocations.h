/* The words that the dynamic loader fills in. */
#pragma once

#include "user/binary/binary.h"

enum relocation_kind {
    RELOCATION_LOCAL,  /* an address in this file: `value` */
    RELOCATION_IFUNC,  /* what the resolver at `value` returns */
    RELOCATION_IMPORT, /* a slot of the global offset table, for `name` */
    RELOCATION_DATA,   /* a variable that starts as a pointer to `name` */
};

struct relocation {
    u64 address;
    u64 value;
    const char *name;
    enum relocation_kind kind;
};

/* A vector sorted by address. */
const struct relocation *binary_relocations(struct binary *binary);
const struct relocation *binary_relocation_at(struct binary *binary, u64 address);
/* The address in this file that the word at `address` holds once loaded, or 0. */
u64 binary_pointer_at(struct binary *binary, u64 address);
bool binary_in_plt(struct binary *binary, u64 address);
/* Whether it imports any of a list of names that are separated by spaces. */
bool binary_imports_any(struct binary *binary, const char *names);

void relocation_table_destroy(struct relocation_table *table);
