/* Deflates some text and inflates it again. */
#include "workload.h"

#include <zlib.h>

#define MAX_BYTES (1 << 20)

static Bytef text[MAX_BYTES], packed[MAX_BYTES], unpacked[MAX_BYTES];
static uLong length;

static void set_up(int size)
{
    for (unsigned state = 1; length < size * 100UL && length < MAX_BYTES - 32;) {
        state = state * 1103515245 + 12345;
        length += sprintf((char *)text + length, "item%u=%x; ", state >> 27, state >> 22);
    }
}

long root(int round)
{
    uLong packed_length = MAX_BYTES, unpacked_length = MAX_BYTES;

    if (compress2(packed, &packed_length, text, length, 6) ||
        uncompress(unpacked, &unpacked_length, packed, packed_length))
        abort();
    return (long)(packed_length + unpacked_length) + round;
}
