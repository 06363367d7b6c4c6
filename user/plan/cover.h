/* Chooses the sites that make sure an instruction never runs unseen. */
#pragma once

#include "user/plan/functions.h"

/* Returns the site's id. */
u32 place_site(struct function *function, s32 node);
void retire_site(struct function *function, struct node *node);
bool is_join(const struct flow *flow, s32 index);

/* Makes every pass through the point be announced exactly once. */
void cover_point(struct function *function, s32 node);
/* As above, without a recipe from further up. */
void cover_point_directly(struct function *function, s32 node);
/* The node that can announce the function's entry, or NO_NODE. */
s32 entry_node(struct function *function, bool reads_arguments);
/* Whether all the function's returns can be announced without single-stepping. */
bool has_cheap_exit(struct function *function);
/* Whether one cheap hit a call announces its return, with no help from other functions. */
bool has_ideal_exit(struct function *function);
/* A cheap node that runs soon after each return to the address and at no other time, or NO_NODE. */
s32 node_only_after_return(struct function *function, u64 return_address);
/* Adds a site after each call whose time could not be told from its caller's otherwise. */
void place_closing_sites(struct function *function);

/* The registers that the recipe for a point must give. */
u32 point_wants(const struct function *function, const struct node *node);
/* NULL unless a point is announced from that label. */
struct table_case *case_of(const struct function *function, const struct node *label);
