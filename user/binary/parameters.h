/* Where a function's arguments are at its entry, and its result at its return. */
#pragma once

#include "user/binary/binary.h"

enum parameter_place {
    PLACE_NONE,
    PLACE_REGISTERS,
    PLACE_STACK,
    PLACE_CONSTANT,
    PLACE_ADDRESS /* a constant that moves with the file */
};

struct parameter {
    const char *name; /* or nullptr */
    bool has_type;
    Dwarf_Die type;
    enum parameter_place place;
    u8 registers[2];     /* for each word; R_UNKNOWN if it is in none that BPF can see */
    s64 number;          /* the constant, or the offset from the return address */
    const char *why_not; /* it, or a word of it, cannot be read */
};

struct signature {
    bool is_known;                /* from DWARF */
    struct parameter *parameters; /* vector, as declared */
    struct parameter result;      /* without a type if there is none */
};

/* The caller frees the vector. */
struct signature binary_signature(struct binary *binary, u64 function);
/* Where the calling convention has an argument, if all before it are words. */
struct parameter conventional_argument(const struct binary *binary, u32 index);
struct parameter conventional_result();
