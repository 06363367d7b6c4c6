/* Turns what is asked of a function into its points, and passes needs on to its callees. */
#pragma once

#include "user/plan/functions.h"

#define MAX_ESCAPE_DEPTH 2 /* calls from longjmp to the function that really jumps */

void require(struct function *function, u8 needs, u32 depth);
void add_point(struct function *function, s32 node, enum point_kind kind);
/* The call's return must be announced, for the sake of what follows it. */
void require_continuation(struct function *function, s32 call);
bool changes_stacks(struct function *function, s32 node);
/* In an exact trace: the node's point, or 0 if the tree need not know of it. */
u32 point_for_run(struct function *function, s32 node);
/* Has the function's sites chosen and published again. */
void mark_changed(struct function *function);

[[gnu::format(printf, 2, 3)]] void plan_note(struct plan *plan, const char *format, ...);
bool plan_fits(const struct plan *plan, struct error *error);
/* Returns where in the table they start. */
u32 store_ops(struct plan *plan, const struct recipe_op *ops);
