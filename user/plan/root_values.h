/* What reading a root's arguments and result asks of its sites. */
#pragma once

#include "user/plan/plan.h"

/*
 * Keeps the entry site ahead of whatever changes `wanted`: register bits and WANT_MEMORY. Returns
 * those that change before the first instruction that can be probed.
 */
u64 plan_keep_arguments(struct function *root, u64 wanted);
void plan_show_result(struct function *root);
/* As `wanted` above. */
u64 changes_of(const struct flow *flow, s32 node);
