/* Appends Protocol Buffers fields to a vector of bytes. */
#pragma once

#include "user/base/containers.h"
#include "user/base/cursor.h"

#include <string.h>

#define MAX_VARINT_BYTES 10

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_BYTES = 2
};

static inline void proto_varint(u8 **out, u64 value)
{
    u8 *room = arraddnptr(*out, MAX_VARINT_BYTES);

    stbds_header(*out)->length -= MAX_VARINT_BYTES - encode_uleb128(room, value);
}

static inline void proto_number(u8 **out, u32 field, u64 value)
{
    proto_varint(out, field << 3 | WIRE_VARINT);
    proto_varint(out, value);
}

static inline void proto_string(u8 **out, u32 field, const char *text)
{
    size_t length = strlen(text);

    proto_varint(out, field << 3 | WIRE_BYTES);
    proto_varint(out, length);
    memcpy(arraddnptr(*out, length), text, length);
}

/* Opens a message or a packed list. Returns where its contents start, for proto_end(). */
static inline size_t proto_begin(u8 **out, u32 field)
{
    proto_varint(out, field << 3 | WIRE_BYTES);
    arrput(*out, 0);
    return arrlenu(*out);
}

static inline void proto_end(u8 **out, size_t start)
{
    u8 length[MAX_VARINT_BYTES];
    size_t size = encode_uleb128(length, arrlenu(*out) - start);

    if (size > 1)
        arrinsn(*out, start, size - 1);
    memcpy(*out + start - 1, length, size);
}
