/* The stacks of lock operations. Each is kept once, and named only when it is needed. */
#pragma once

#include "user/trace/unwinder.h"

struct lock_stack {
    struct location *frames; /* vector, from the caller of the lock function outwards */
    u64 context_and_point;   /* in their place, in a call trace */
    u8 operation;            /* of the lock function that it was in, if any */
    bool has_root;
    const char *site; /* once an event has defined it as a context */
};

struct lock_stacks {
    struct lock_stack *all; /* 0 is the empty one */
    struct stack_by_hash *by_raw_frames, *by_frames;
    struct keyed_stack *by_slot;
    struct thread_pieces *pieces;
};

void lock_stacks_destroy(struct lock_stacks *stacks);
void lock_stacks_take_piece(struct lock_stacks *stacks, const struct stack_piece *piece);
void lock_stacks_take(struct session *session, struct lock_stacks *stacks,
                      const struct sample_event *sample);

/* These three return a stack's number. */
u32 lock_stack_with_key(const struct lock_stacks *stacks, u64 key);
u32 lock_stack_of_context(struct lock_stacks *stacks, u64 context_and_point);
u32 lock_stack_of_sleeper(struct session *session, struct lock_stacks *stacks,
                          const struct lock_record *record);

/* Returns a vector, with the strings of the session's profile. */
struct named_frame *lock_stack_names(struct session *session, const struct lock_stack *stack);
