/* Slow calls of a root whose sites are out. */
#pragma once

#include "user/trace/slow_calls.h"

/* A sample or a hit, in the sampled tree's `node`; 0 if it is outside the extent. */
void long_runs_take_stack(struct session *session, const struct sample_event *sample, u32 node,
                          bool is_recursive);
void long_runs_take_pause(struct session *session, const struct pause_part *pause);
void long_runs_close(struct session *session, struct calling_thread *thread);
/* Whether the root seems to be called rarely only because a long call is under way. */
bool long_runs_explain_lull(struct session *session);
/* Once a turn: puts in a witness, if one is wanted. */
void long_runs_govern(struct session *session);
