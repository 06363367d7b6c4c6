/* Where a site sees each entry of a function, or each return to its caller, exactly once. */
#pragma once

#include "user/plan/functions.h"

/* The node that can announce the function's entry, or NO_NODE. */
s32 entry_node(struct function *function, bool reads_arguments);
/* A cheap node that runs soon after each return to the address and at no other time, or NO_NODE. */
s32 node_only_after_return(struct function *function, u64 return_address);
