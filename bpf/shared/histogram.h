/* Log-linear buckets: 64 to each power of two, so a bucket's middle is within 0.8% of any value. */
#pragma once

#include "types.h"

#define HISTOGRAM_BITS 6

SHARED_INLINE u32 histogram_bucket(u64 value)
{
    u32 dropped = 0;

    for (u32 step = 32; step; step /= 2) {
        if (value >> (dropped + step) >> HISTOGRAM_BITS)
            dropped += step;
    }
    return (dropped << HISTOGRAM_BITS) + (value >> dropped);
}

SHARED_INLINE u64 histogram_value(u32 bucket)
{
    u32 dropped = bucket >> HISTOGRAM_BITS > 1 ? (bucket >> HISTOGRAM_BITS) - 1 : 0;

    return ((u64)(bucket - (dropped << HISTOGRAM_BITS)) << dropped) + (1UL << dropped) / 2;
}
