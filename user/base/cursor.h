/* Reads untrusted binary data. A read past the end gives 0 and sets `failed`. */
#pragma once

#include "bpf/shared/types.h"

#include <stddef.h>

struct cursor {
    const u8 *data;
    size_t left;
    u64 address; /* of the next byte, in the file's address space */
    bool failed;
    bool is_32_bit; /* the width of its pointers, and the mode of its code */
};

void cursor_skip(struct cursor *cursor, size_t bytes);
u64 cursor_unsigned(struct cursor *cursor, size_t bytes);
u64 cursor_pointer(struct cursor *cursor);
s64 cursor_signed(struct cursor *cursor, size_t bytes);
u64 cursor_uleb128(struct cursor *cursor);
s64 cursor_sleb128(struct cursor *cursor);

/* What cursor_uleb128() reads. Returns its length. */
static inline size_t encode_uleb128(u8 *bytes, u64 value)
{
    size_t length = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[length++] = value | 0x80;
    bytes[length] = value;
    return length + 1;
}
