/* DWARF's types. One can contain itself or a billion fields, so the work on one is limited. */
#pragma once

#include "user/binary/binary.h"

#define MAX_TYPE_ENTRIES 8192
#define MAX_TYPE_NESTING 16
#define MAX_TYPE_SIZE (1UL << 40)

/* A member as it is declared, with those of base classes and unnamed structs in their place. */
struct declared {
    u64 start, end;
    size_t order;
    const char *name;
    Dwarf_Die type;
    bool is_bit_field;
    u64 first_bit, bits;
};

/* Without typedefs and qualifiers. False for void. */
bool type_of(Dwarf_Die *die, Dwarf_Die *type);
/* 0 if it is not known. */
u64 type_size(Dwarf_Die *type);
bool type_is_record(Dwarf_Die *type);
/* Appends them, and counts in `entries` what it looks at. */
void type_members(int *entries, Dwarf_Die *record, u64 offset, int nesting,
                  struct declared **members);
/* A DW_ATE_ constant; 0 unless it is a base type. */
u32 type_encoding(Dwarf_Die *type);
