#pragma once

#include "user/profile/profile.h"

/* Of a sorted vector. */
u64 percentile(const struct latency_bucket *buckets, double fraction, u64 max_ns);
/* Sorts a root's latencies, and sets its p50 and p99 from them and its max. */
void find_percentiles(struct call_node *node);
