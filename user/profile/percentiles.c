#include "user/profile/percentiles.h"

#include "bpf/shared/histogram.h"
#include "user/base/containers.h"

u64 percentile(const struct latency_bucket *buckets, double fraction, u64 max_ns)
{
    double all = 0, seen = 0;

    each (bucket, buckets)
        all += bucket->count;
    each (bucket, buckets) {
        seen += bucket->count;
        if (seen >= all * fraction)
            return bucket == &arrlast(buckets) && bucket->count <= 1
                       ? max_ns
                       : MIN(histogram_value(bucket->index), max_ns);
    }
    return 0;
}

void find_percentiles(struct call_node *node)
{
    arrsort(node->latencies, compare_keys);
    node->p50_ns = percentile(node->latencies, 0.50, node->max_ns);
    node->p99_ns = percentile(node->latencies, 0.99, node->max_ns);
}
