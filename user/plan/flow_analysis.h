#pragma once

#include "user/plan/flow.h"

enum traced_calls {
    NO_CALLS_TRACED,
    INDIRECT_CALLS_TRACED,
    ALL_CALLS_TRACED
};

/*
 * Sets NODE_IN_LOOP on each node of a cycle that passes no traced call. A site there could trap any
 * number of times for each call that is traced.
 */
void flow_mark_loops(struct flow *flow, enum traced_calls traced);
/* Sets NODE_SLOW_AHEAD where a slow node can come before the next site or call. */
void flow_mark_slow_ahead(struct flow *flow);
/* From unwind information, or else by tracking the stack pointer from the entry. */
struct frame_place flow_frame_place(struct flow *flow, s32 node);
