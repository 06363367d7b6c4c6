/* Feeds BPF's records to the lock model, in a call trace and in an audit alike. */
#pragma once

#include "user/analysis/lock_model.h"
#include "user/trace/lock_stacks.h"

/* What a lock is known by, beside its state in the model. */
struct known_lock {
    struct lock_state *state;
    struct process *process; /* the first that used it */
    u64 address;
    u32 heap_origin;
    u64 born_ns, heap_generation; /* of its block, when last looked at */
    u32 init_span;
    bool is_static, is_in_known_block;
};

struct locks {
    struct lock_profile seen; /* the model's own; a profile gets a copy */
    struct lock_model model;
    struct lock_stacks stacks;
    struct known_lock **known; /* in the order of the model's locks */
    struct lock_by_place *by_place, *by_origin;
    struct thread_by_id *threads; /* the live ones */
    u64 lost, left_out;
};

struct thread_by_id {
    u64 key; /* the tid */
    struct lock_thread *value;
    struct process *process;
    u32 inner_tid;
    u64 probe_ns;
    u64 awaited_address; /* as its own process sees that */
};

void locks_take_record(struct session *session, const struct lock_record *record);
void locks_take_piece(struct session *session, const struct stack_piece *piece);
void locks_take_stack(struct session *session, const struct sample_event *sample);
/* Among waits of at least that length. Returns whether it found a new one. */
bool locks_find_deadlocks(struct session *session, u64 least_wait_ns);
/* The process's operations are no longer seen; nullptr stands for all. */
void locks_lose_sight(struct session *session, const struct process *process);
/* Forgets everything. */
void locks_reset(struct session *session);

/* Gives the profile the locks so far, with the strings of the session's. */
void collect_locks(struct session *session, struct profile *profile);
