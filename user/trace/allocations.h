/* Heap blocks, by the context that allocated them. */
#pragma once

#include "bpf/shared/allocators.h"
#include "user/trace/session.h"

struct heap_place {
    u64 start, end; /* the answer holds for all of this range */
    u32 origin;     /* 0: in no known block; else start and end are the block's */
    u64 born_ns;    /* tells it from other blocks that have been there */
};

struct heap_origin {
    const char *name;
    const char **stack; /* vector of "function file:line", innermost first */
    u64 blocks, bytes, largest;
};

/* The answer holds until the process's heap_generation changes. */
struct heap_place heap_place_of(struct session *session, const struct process *process,
                                u64 address);
/* The names are profile strings, made on first use. */
const struct heap_origin *heap_origin(struct session *session, u32 origin);
/* For heap memory in no known block. Says why it is in none. */
const char *heap_unknown_name(const struct session *session, const struct process *process);

/* Begins to track, if the options want it. An attached process should have its other probes in. */
void allocations_start(struct session *session);
/* Gives the allocators in the process's new modules their sites, at the next commit_plan(). */
void allocations_watch(struct session *session, struct process *process);
void allocations_follow_child(struct session *session, struct process *child,
                              const struct process *parent);
/* Once a turn, after its events. */
void allocations_turn(struct session *session);
/* Gives up the sites that BPF no longer wants, at the next commit_plan(). */
void allocations_back_off(struct session *session);
/* Before each event. */
void allocations_check_losses(struct session *session);
void allocations_take_record(struct session *session, const struct allocation_record *record,
                             size_t size);
void allocations_destroy(struct session *session);
