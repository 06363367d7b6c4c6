/*
 * A hot indirect call cannot keep its site, so its rare targets would be estimates too. Their own
 * entries are cold, though. The *rivals* of a target are the functions whose addresses are taken
 * near where its own is: its neighbours in a table, or in the code that fills one.
 */
#pragma once

#include "user/plan/plan.h"

/* Gives the rivals of `target` a site that announces their entry, up to a limit for the plan. */
void plan_rivals(struct function *target, u32 depth);
/* Gives one function a rival's site, to show when it is entered. Returns the site, or 0. */
u32 plan_witness(struct function *function, u32 depth);
/* 0 if its entry has none. */
u32 plan_entry_site(struct function *function);
