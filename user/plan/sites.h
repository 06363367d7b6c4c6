/* Adds sites to the plan, and takes them away. */
#pragma once

#include "user/plan/functions.h"

/* Returns the site's id. */
u32 place_site(struct function *function, s32 node);
void retire_site(struct function *function, struct node *node);
