/* What --args asks for, such as req->path or arg0:str: how BPF reads it, and how it is shown. */
#pragma once

#include "bpf/shared/root_calls.h"
#include "user/binary/parameters.h"

enum value_format {
    FORMAT_SIGNED,
    FORMAT_UNSIGNED,
    FORMAT_HEXADECIMAL,
    FORMAT_BOOLEAN,
    FORMAT_FLOAT,
    FORMAT_ENUMERATOR,
    FORMAT_POINTER,
    FORMAT_STRING
};

struct expression {
    struct value_recipe recipe;
    const char *why_not; /* nullptr if it can be read */
    enum value_format format;
    u64 constant;        /* to add to what the recipe gives */
    u32 first_bit, bits; /* of that sum */
    u64 longest_string;  /* the size of its array, or 0 */
    Dwarf_Die enumeration;
};

bool expression_compile(struct binary *binary, const struct signature *signature, const char *text,
                        struct expression *expression, struct error *error);
/* The length of the text without its format. */
size_t expression_name_length(const char *text);
/* nullptr if the enumeration has no name for it. */
const char *expression_enumerator(const struct expression *expression, u64 value);
