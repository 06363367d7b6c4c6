#include "user/profile/percentiles.h"

#include "bpf/shared/histogram.h"
#include "user/base/containers.h"

static u64 percentile(const struct call_node *node, double fraction)
{
    double all = 0, seen = 0;

    each (bucket, node->latencies)
        all += bucket->count;
    each (bucket, node->latencies) {
        seen += bucket->count;
        if (seen >= all * fraction)
            return bucket == &arrlast(node->latencies) && bucket->count <= 1
                       ? node->max_ns
                       : MIN(histogram_value(bucket->index), node->max_ns);
    }
    return 0;
}

void find_percentiles(struct call_node *node)
{
    arrsort(node->latencies, compare_keys);
    node->p50_ns = percentile(node, 0.50);
    node->p99_ns = percentile(node, 0.99);
}
