#include "user/base/cursor.h"

#include <string.h>

void cursor_skip(struct cursor *cursor, size_t bytes)
{
    if (bytes > cursor->left) {
        cursor->failed = true;
        cursor->left = 0;
    } else if (bytes) {
        cursor->data += bytes;
        cursor->left -= bytes;
        cursor->address += bytes;
    }
}

u64 cursor_unsigned(struct cursor *cursor, size_t bytes)
{
    u64 value = 0;

    if (bytes <= cursor->left)
        memcpy(&value, cursor->data, bytes);
    cursor_skip(cursor, bytes);
    return value;
}

u64 cursor_pointer(struct cursor *cursor)
{
    return cursor_unsigned(cursor, cursor->is_32_bit ? sizeof(u32) : sizeof(u64));
}

static s64 extend_sign(u64 value, size_t bits)
{
    return bits >= 64 ? (s64)value : (s64)(value << (64 - bits)) >> (64 - bits);
}

s64 cursor_signed(struct cursor *cursor, size_t bytes)
{
    return extend_sign(cursor_unsigned(cursor, bytes), bytes * 8);
}

static u64 read_leb128(struct cursor *cursor, size_t *bits)
{
    u64 value = 0, byte;

    do {
        byte = cursor_unsigned(cursor, 1);
        if (*bits < 64)
            value |= (byte & 0x7f) << *bits;
        *bits += 7;
    } while (byte & 0x80);
    return value;
}

u64 cursor_uleb128(struct cursor *cursor)
{
    size_t bits = 0;

    return read_leb128(cursor, &bits);
}

s64 cursor_sleb128(struct cursor *cursor)
{
    size_t bits = 0;
    u64 value = read_leb128(cursor, &bits);

    return extend_sign(value, bits);
}
