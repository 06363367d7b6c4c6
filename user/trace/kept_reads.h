/* Keeps an even share of the reads, however many there will be. */
#pragma once

#include "user/trace/objects.h"

struct kept_read {
    u64 time_ns, address;
    struct object *object;
};

struct kept_reads {
    struct kept_read *reads; /* vector */
    u64 to_skip;
    u32 halvings;
    unsigned short random[3];
};

static inline bool is_turn_to_keep(struct kept_reads *kept)
{
    return __builtin_expect(!kept->to_skip--, false);
}

/* Must follow each turn. */
void keep_read(struct kept_reads *kept, struct kept_read read);
void kept_reads_collect(struct session *session, const struct kept_reads *kept);
void kept_reads_clear(struct kept_reads *kept);
