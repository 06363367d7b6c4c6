/* From what each context touched itself to what it touched with its callees. */
#pragma once

#include "user/analysis/byte_set.h"
#include "user/profile/profile.h"

/* What one thread, or several, did in one context. */
struct footprint_part {
    struct call_node *node;
    u32 pid, tid; /* 0 unless threads are kept apart */
    struct byte_set touched;
    u64 accessed_bytes, read_after_write_bytes, stack_bytes;
};

/* `written` is what the thread has written so far, in any context. */
static inline void footprint_add(struct footprint_part *part, struct byte_set *written, u32 process,
                                 u64 address, u64 size, bool is_write)
{
    byte_set_add(&part->touched, process, address, size);
    part->accessed_bytes += size;
    if (is_write)
        byte_set_add(written, process, address, size);
    else
        part->read_after_write_bytes += byte_set_overlap(written, process, address, size);
}

/*
 * Fills in every node's footprint and the profile's ranking, and empties the parts' sets. A part
 * without a node is left out.
 */
void footprints_sum(struct profile *profile, struct footprint_part *parts);
/* Fills in which offsets of the object were touched. Its size must be final. */
void summarize_offsets(struct data_object *object, const struct byte_set *offsets);
