/* The contexts that allocate: a few frames of stack each, and a name. */
#pragma once

#include "user/trace/allocations.h"

struct origins {
    struct origin **all; /* by number less one */
    struct origin_by_frames *by_frames;
    struct known_caller *callers;
    struct library_role *libraries;
    struct name_count *name_counts;
    size_t described;
};

struct allocation_source {
    u32 origin;            /* 0 for memory that an allocator or the runtime maps for itself */
    bool is_for_one_block; /* a mapping that malloc has made to hold one large block */
};

struct allocation_source source_of(struct session *session, struct origins *origins,
                                   const struct allocation_record *record, size_t stack_bytes);
void origin_count_block(struct origins *origins, u32 origin, u64 bytes);
const struct heap_origin *origin_named(struct session *session, struct origins *origins,
                                       u32 origin);
void origins_destroy(struct origins *origins);
