/* The result of a trace, as plain data. Every string is printable and belongs to the profile. */
#pragma once

#include "bpf/shared/types.h"

#include <stddef.h>

#define UNBOUNDED (~0UL)

/* One calling context: a callee, reached from one line of one context of its caller. */
struct call_node {
    const char *function, *module, *site;
    u64 offset; /* the function's address in its module's file */
    struct call_node *parent;
    struct call_node **children; /* vector, longest first */
    u64 calls, unwound;
    u64 total_ns, self_ns;
    u64 total_error_ns, self_error_ns; /* how far the probes' cost and late closing may move them */
    u64 reads, read_bytes;
    u64 blocked_ns, preempted_ns; /* parts of self_ns; of total_ns once finished */
    double sampling_error_ns;     /* adds up in squares */
    bool estimated;
    bool counted;   /* if not, `calls` is only what happened to be seen */
    bool recursive; /* its time and callees are in the ancestor of the same function */
    /* For roots, over the outermost calls that were seen to end. */
    u64 calls_min, calls_max;
    u64 latency_error_ns;
    u64 timed_calls, p50_ns, p99_ns, max_ns;
};

enum read_source {
    READS_OFF,
    READS_TIMER,
    READS_PEBS,
    READS_IBS,
    READS_EXACT
};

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

enum object_kind {
    OBJECT_STATIC,
    OBJECT_HEAP,
    OBJECT_STACK,
    OBJECT_TLS,
    OBJECT_MAPPING
};

struct data_object {
    enum object_kind kind;
    const char *name;
    const char *module; /* NULL unless static */
    u64 size;           /* 0 if not known */
    u64 reads, read_bytes;
};

struct reading_instruction {
    const char *function, *module, *site;
    u64 offset; /* its address in the module's file */
    u64 reads, read_bytes;
};

struct mutex {
    u32 pid;
    u64 address;
    const char *name; /* NULL without a symbol */
    u64 acquired, contended, released;
    u64 wait_ns, hold_ns;
    bool estimated;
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
    bool complete;
    u64 lost_events;
    double budget, overhead; /* 0: no budget */
    bool is_sampled;
    struct probe_statistics probes;
    enum read_source read_source;
    bool has_footprints;
    u64 read_count;

    /* Vectors, each with what matters most first. */
    const char **notes;
    struct call_node **roots;
    struct data_object *objects;
    struct reading_instruction *instructions;
    struct mutex *mutexes;

    struct call_node **nodes; /* all of them, parents before children */
    struct {
        char *key;
    } * strings;
};

struct profile *profile_create(void);
void profile_destroy(struct profile *profile);

/* The profile's own printable copy. Equal strings share one, so they can be compared by address. */
const char *profile_string(struct profile *profile, const char *text);
__attribute__((format(printf, 2, 3))) const char *profile_format(struct profile *profile,
                                                                 const char *format, ...);
void profile_note(struct profile *profile, const char *note);
struct call_node *profile_add_node(struct profile *profile, struct call_node *parent);
/* Adds up the totals and sorts everything. */
void profile_finish(struct profile *profile);

u64 profile_call_count(const struct profile *profile);
const char *object_kind_name(enum object_kind kind);
const char *read_source_name(enum read_source source);
