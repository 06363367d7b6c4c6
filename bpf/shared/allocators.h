/* The sites in allocators, and what they report. */
#pragma once

#include "watched.h"

#define MAX_ALLOCATOR_SITES (1 << 14)
#define ALLOCATION_STACK_PIECE 256
#define BLOCK_STACK_BYTES (5 * ALLOCATION_STACK_PIECE)
#define MAPPING_STACK_BYTES (16 * ALLOCATION_STACK_PIECE) /* an allocator may lie between */

/* It only ever goes down. */
enum tracking {
    TRACK_NOTHING,
    TRACK_MAPPINGS,
    TRACK_BLOCKS /* as well */
};

enum allocator_operation {
    ALLOCATOR_NONE,
    ALLOCATOR_FREE,
    ALLOCATOR_MALLOC,
    ALLOCATOR_CALLOC,
    ALLOCATOR_MEMALIGN,
    ALLOCATOR_POSIX_MEMALIGN,
    ALLOCATOR_REALLOC,
    ALLOCATOR_REALLOCARRAY,
    ALLOCATOR_XALLOCX,
    ALLOCATOR_MUNMAP,
    ALLOCATOR_MMAP,
    ALLOCATOR_MREMAP,
    /* These two are only in records. */
    ALLOCATOR_FORK,    /* `address` is the child's pid */
    ALLOCATOR_GIVE_UP, /* `size` is the tracking that goes on */
};

SHARED_INLINE enum tracking tracking_for(u32 operation)
{
    return operation >= ALLOCATOR_MUNMAP ? TRACK_MAPPINGS : TRACK_BLOCKS;
}

SHARED_INLINE bool only_releases(u32 operation)
{
    return operation == ALLOCATOR_FREE || operation == ALLOCATOR_MUNMAP;
}

SHARED_INLINE bool resizes(u32 operation)
{
    return (operation >= ALLOCATOR_REALLOC && operation <= ALLOCATOR_XALLOCX) ||
           operation == ALLOCATOR_MREMAP;
}

struct allocator_call {
    u64 arguments[WATCHED_ARGUMENTS];
    u64 slot, return_address, frame_pointer;
    u64 began_ns;
    u32 operation; /* 0 once it is over */
    bool is_nested;
};

/* What a thread carries. */
struct allocating {
    struct allocator_call entering, block, mapping;
    u32 site, generation, process;
};

struct allocation_record {
    u8 kind; /* EVENT_ALLOCATION */
    u8 operation;
    bool is_nested; /* a mapping that a tracked call of an allocator makes */
    u8 protection;
    u32 map_flags;
    u32 process;
    u32 losses; /* records lost before this one, over all threads */
    u64 began_ns, ended_ns;
    u64 released, released_size;
    u64 address, size;

    /* With a new block: the caller as it was at the call. */
    u64 slot, return_address, frame_pointer;
    u8 stack[]; /* from the start of the piece that holds `slot` */
};
