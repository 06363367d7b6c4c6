/* The result of a trace, as plain data. Every string is printable and belongs to the profile. */
#pragma once

#include "user/profile/locks.h"
#include "user/profile/read_samples.h"
#include "user/profile/root_calls.h"

#include <stddef.h>

#define UNBOUNDED (~0UL)
#define STRIP_CELLS 32

/* Where a sampled read found its data. */
enum cache_level {
    LEVEL_UNKNOWN,
    LEVEL_L1,
    LEVEL_FILL_BUFFER, /* missed L1, but was already on its way */
    LEVEL_L2,
    LEVEL_L3,
    LEVEL_RAM,
    LEVEL_REMOTE, /* another socket's cache or memory */
    LEVEL_OTHER,  /* I/O, uncached or persistent memory */
    CACHE_LEVELS
};

struct access_counts {
    u64 reads, read_bytes;
    u64 writes, write_bytes; /* only with footprints */
    /* Of the reads, where the source says. */
    u64 levels[CACHE_LEVELS];
    u64 timed_reads, latency_cycles;
};

/* Of a context with its callees, and without stack accesses. */
struct footprint {
    u64 bytes, lines, pages; /* distinct ones */
    u64 accessed_bytes, read_after_write_bytes;
    u64 stack_bytes; /* how far below its root's return address the stack went */
};

/* For bpf/shared/histogram.h. */
struct latency_bucket {
    u64 index;
    double count; /* scaled, if the calls are */
};

/* One calling context: a callee, reached from one line of one context of its caller. */
struct call_node {
    u32 id; /* its index in the profile's nodes */
    const char *function, *module, *site;
    const char
        *inlined; /* the calls that the site is in, as "outer f.c:9 › inner f.c:3"; or nullptr */
    u64 offset;   /* the function's address in its module's file */
    u32 pid, tid; /* of a root, if the report is split by thread; else 0 */
    struct call_node *parent;
    struct call_node **children; /* vector, longest first */
    u64 calls, unwound;
    u64 total_ns, self_ns;
    u64 total_error_ns, self_error_ns; /* how far the probes' cost and late closing may move them */
    struct access_counts accesses;     /* its own */
    struct footprint footprint;
    u64 blocked_ns, preempted_ns; /* parts of self_ns; of total_ns once finished */
    double sampling_error_ns;     /* adds up in squares */
    bool estimated;
    bool counted;   /* if not, `calls` is only what happened to be seen */
    bool recursive; /* its time and callees are in the ancestor of the same function */
    /* For roots, over the outermost calls that were seen to end. */
    u64 calls_min, calls_max;
    u64 latency_error_ns;
    u64 timed_calls, p50_ns, p99_ns, max_ns;
    struct latency_bucket *latencies; /* sorted vector; an index may come more than once */
};

enum read_source {
    READS_OFF,
    READS_TIMER,
    READS_PEBS,
    READS_IBS,
    READS_EXACT
};

enum object_kind {
    OBJECT_STATIC,
    OBJECT_HEAP,
    OBJECT_STACK,
    OBJECT_TLS,
    OBJECT_MAPPING
};

struct object_field {
    const char *name; /* with the object's: table[].key */
    u64 offset, size; /* in the first element of each array that it is in */
    struct access_counts accesses;
};

struct offset_range {
    u64 start, end;
};

struct touched_offsets {
    struct offset_range *ranges; /* vector, ascending; nullptr for an object without a start */
    u64 closed_gap;              /* gaps up to this long are closed, to keep the ranges few */
    u64 bytes;
    u64 span, cell_size;
    u64 cells[STRIP_CELLS]; /* the bytes touched in each equal part of the span */
};

struct data_object {
    enum object_kind kind;
    const char *name;
    const char *module; /* nullptr unless it has a symbol */
    u64 size;           /* 0 if not known; of heap blocks, the largest */
    struct access_counts accesses;
    u64 footprint_bytes;
    struct touched_offsets touched;
    struct object_field *fields; /* vector of those that were accessed */
    /* For heap blocks. */
    const char **allocated_at; /* vector, innermost first */
    u64 blocks, allocated_bytes;
};

struct reading_instruction {
    const char *function, *module, *site;
    u64 offset; /* its address in the module's file */
    struct access_counts accesses;
};

struct ranked_footprint {
    const struct call_node *node;
    u32 pid, tid; /* 0 for all threads together */
    struct footprint footprint;
};

struct basic_block {
    const char *function, *module, *site;
    u64 offset, last_offset; /* of its first and its last instruction */
    u64 instructions, count;
};

struct line_counts {
    const char *file, *function, *module;
    u32 number;
    u64 count;        /* of its most executed instruction; only from an exact trace */
    u64 instructions; /* executed in all */
    struct access_counts accesses;
};

struct unknown_access {
    const char *function, *module, *site, *reason;
    u64 offset, count;
};

struct process_name {
    u32 pid;
    u32 inner_pid; /* as its own pid namespace sees it */
    const char *name;
};

struct probe_statistics {
    u64 sites, hits, stepped_hits;
    u64 hit_ns, stepped_hit_ns;
    u64 held_ns; /* threads of a launched command waiting for new probes */
    u64 startup_ns;
};

struct profile {
    const char *target_name;
    const char *target_arguments; /* how to name the same target on fnbpf's command line */
    bool launched;
    u32 pid;
    u64 duration_ns;
    u64 cycles_per_second; /* of the time-stamp counter; 0 if not known */
    bool complete;
    u64 lost_events;
    double budget, overhead; /* 0: no budget */
    bool is_sampled, is_lock_audit;
    struct probe_statistics probes;
    enum read_source read_source;
    bool has_footprints, footprints_are_by_thread;
    struct access_counts accesses;

    /* Vectors, each with what matters most first. */
    const char **notes;
    struct call_node **roots;
    struct data_object *objects;
    struct reading_instruction *instructions;
    struct ranked_footprint *footprints;
    struct basic_block *blocks;
    struct line_counts *lines;
    struct unknown_access *unknown_accesses;
    struct process_name *processes;

    struct lock_profile locks;
    struct root_calls root_calls;
    struct read_sample *read_samples; /* vector */

    struct call_node **nodes; /* all of them, parents before children */
    struct {
        char *key;
    } *strings;
};

struct profile *profile_create();
void profile_destroy(struct profile *profile);

/* The profile's own printable copy. Equal strings share one, so they can be compared by address. */
const char *profile_string(struct profile *profile, const char *text);
[[gnu::format(printf, 2, 3)]] const char *profile_format(struct profile *profile,
                                                         const char *format, ...);
void profile_note(struct profile *profile, const char *note);
#define profile_notef(profile, ...) profile_note(profile, profile_format(profile, __VA_ARGS__))
/* "what: count", unless the count is 0. */
void profile_note_count(struct profile *profile, u64 count, const char *what);
struct call_node *profile_add_node(struct profile *profile, struct call_node *parent);
/* Adds up the totals and sorts everything. */
void profile_finish(struct profile *profile);
void profile_sort(struct profile *profile);

void access_counts_add(struct access_counts *sum, const struct access_counts *counts);
/* Reads whose cache level is known. */
u64 access_counts_leveled(const struct access_counts *counts);
const char *cache_level_name(enum cache_level level);
u64 profile_call_count(const struct profile *profile);
const char *object_kind_name(enum object_kind kind);
const char *read_source_name(enum read_source source);
