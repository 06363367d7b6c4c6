/* Walks a copy of a thread's stack. */
#pragma once

#include "user/trace/session.h"

struct stack_copy {
    u64 address; /* of the first byte */
    u8 *bytes;   /* vector */
};

/* A piece that does not follow the last one begins a new copy. */
void stack_copy_add(struct stack_copy *copy, const struct stack_piece *piece);

struct stack_frame {
    /* Within the instruction that is running: for a caller, the last byte of its call. */
    struct location code;
    u64 slot; /* where its return address is; 0 if the walk ended here */
    bool
        is_signal; /* not a function: the next frame was interrupted, and the previous handles it */
};

/* Appends the frames, innermost first. */
void unwind_stack(struct session *session, const struct process *process,
                  const struct sample_event *sample, const struct stack_copy *stack,
                  struct stack_frame **frames);

/* A thread just after a call instruction, with the top of its stack. */
struct call_snapshot {
    u64 slot, return_address, frame_pointer;
    const u8 *bytes;
    u64 address; /* of the first byte */
    size_t size;
};

/* As above, from the caller on. */
void unwind_from_call(struct session *session, const struct process *process,
                      const struct call_snapshot *call, size_t max_frames,
                      struct stack_frame **frames);
void unwinder_destroy(struct session *session);
