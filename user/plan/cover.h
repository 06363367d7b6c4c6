/* Chooses the sites that make sure an instruction never runs unseen. */
#pragma once

#include "user/plan/functions.h"

/* Makes every pass through the point be announced exactly once. */
void cover_point(struct function *function, s32 node);
/* As above, without a recipe from further up. */
void cover_point_directly(struct function *function, s32 node);
/* Whether all the function's returns can be announced without single-stepping. */
bool has_cheap_exit(struct function *function);
/* Whether one cheap hit a call announces its return, with no help from other functions. */
bool has_ideal_exit(struct function *function);

/* The registers that the recipe for a point must give. */
u32 point_wants(const struct function *function, const struct node *node);
/* nullptr unless a point is announced from that label. */
struct table_case *case_of(const struct function *function, const struct node *label);
