/*
 * One site can stand for a run of calls. A *brief* function has no call and no loop, so it is sure
 * to return at once, and what follows it in a straight line is counted along with it.
 */
#pragma once

#include "user/plan/functions.h"

/* Whether the call is to a brief function, and the next one can be told without its result. */
bool call_runs_on(struct function *function, const struct node *call);
