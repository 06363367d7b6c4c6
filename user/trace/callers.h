/* Who called the roots, in which threads, and who started those. */
#pragma once

#include "user/trace/unwinder.h"

/* For the stack of a root's caller or of a thread's creator. */
void callers_take_stack(struct session *session, const struct sample_event *sample,
                        const struct stack_copy *stack, struct stack_frame **frames);
/* The process of a thread that has called a root; 0 if none is known to. */
u32 callers_pid_of(struct session *session, u32 tid);
void callers_reset(struct session *session);
/* Once the tree is whole. */
void callers_collect(struct session *session);
void callers_destroy(struct session *session);
