/* The sums for each data object, by offset and by field. */
#pragma once

#include "user/analysis/byte_set.h"
#include "user/binary/symbols.h"
#include "user/trace/accesses.h"

enum object_starts {
    NO_START,    /* so it has no offsets */
    ONE_START,   /* in each process */
    MANY_STARTS, /* heap blocks, and each thread's copy of a variable */
};

struct object {
    struct data_object data;
    enum object_starts starts;
    bool may_have_fields;
    struct byte_set offsets, addresses;
    u32 origin; /* of heap blocks */
    /* Of a variable. */
    struct binary *binary;
    const struct symbol *symbol;
    u64 used_at;
    struct layout *layout;
    struct access_counts *fields;
};

struct objects {
    struct {
        u64 key;
        struct object *value;
    } *all;
    struct waiting_access *waiting;
};

/* `name` is a profile string. */
struct object *object_named(struct objects *objects, enum object_kind kind, const char *name,
                            enum object_starts starts);
struct object *object_of_variable(struct session *session, struct objects *objects,
                                  enum object_kind kind, struct binary *binary,
                                  const struct symbol *symbol);
struct object *object_of_heap_blocks(struct objects *objects, u32 origin);
/* Slow the first time for heap blocks. */
const char *object_name(struct session *session, struct object *object);

/* `access` starts at `offset` in the object, which holds `bytes` of it. */
void count_fields(struct objects *objects, struct object *object, const struct access *access,
                  u64 offset, u64 bytes);

/* Adds those that were accessed to the profile. */
void objects_collect(struct session *session, struct objects *objects);
void objects_destroy(struct objects *objects);

static inline void add_to_counts(struct access_counts *counts, const struct access *access,
                                 u64 times, u64 bytes)
{
    if (access->is_write) {
        counts->writes += times;
        counts->write_bytes += bytes;
        return;
    }
    counts->reads += times;
    counts->read_bytes += bytes;
    if (access->level)
        counts->levels[access->level] += times;
    if (access->latency) {
        counts->timed_reads += times;
        counts->latency_cycles += times * access->latency;
    }
}
