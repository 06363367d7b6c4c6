#pragma once

#include "user/profile/profile.h"

/* Sorts a root's latencies, and sets its p50 and p99 from them and its max. */
void find_percentiles(struct call_node *node);
