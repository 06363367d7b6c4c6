/* The sites in allocators, and what they report. */
#pragma once

#include "tables.h"

#define MAX_ALLOCATOR_SITES (1 << 14)
#define ALLOCATOR_ARGUMENTS 4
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

/* Not for an exact trace, which uses every site. */
SHARED_INLINE bool site_serves_only_allocations(const struct site *site)
{
    u16 descriptive = SITE_STEPPED | SITE_BRANCH | SITE_SLOW_AFTER | SITE_IN_RUNTIME |
                      SITE_ROUGH_FRAME | SITE_32_BIT | SITE_IN_ITS_STRETCH;

    return (site->flags & ~descriptive) == SITE_IN_ALLOCATOR && !site->enters &&
           !(site->role & ROLE_ENTRY) && !site->stretch[0] && !site->stretch[1];
}

enum allocator_exit_kind {
    EXIT_NONE,
    EXIT_RETURNS,
    EXIT_RETURNS_ARGUMENT, /* a jump to memset or the like, which returns its first */
    EXIT_UNSEEN,           /* a jump to code that has no sites */
};

struct allocator_exit {
    u32 first_op; /* of the recipe that runs up to it */
    u8 length;
    u8 kind;
};

struct allocator_site {
    struct allocator_exit exits[2]; /* [1] is for a branch that is taken */
    /* If it announces an entry: */
    s32 slot_offset; /* from the stack pointer to the return address */
    u8 argument_registers[ALLOCATOR_ARGUMENTS];
    u8 operation;

    u8 tracking; /* the least that needs it */
};

struct allocator_call {
    u64 arguments[ALLOCATOR_ARGUMENTS];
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
