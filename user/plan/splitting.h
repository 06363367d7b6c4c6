/* Where an exact trace needs a site because a recipe has no answer. */
#pragma once

#include "user/plan/exact.h"
#include "user/plan/flow.h"

/* Whether its own block gives no reason for a site. BPF has the last word. */
bool branch_can_be_predicted(const struct flow *flow, s32 branch);
/* Puts a site into a run, from which the values that have a bit in `unknown` can be told. */
void split_run(struct plan *plan, u32 run, u64 unknown);
/* Makes the runs stale that have got a site in their middle. */
void retire_split_runs(struct plan *plan);
