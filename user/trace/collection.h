/* The call tree while it is put together from the full and the sampled part of a trace. */
#pragma once

#include "user/trace/session.h"

struct node_key {
    const struct call_node *parent;
    const char *function, *module, *site;
    u64 address, tid;
};

/* A node while BPF's contexts are merged into it. */
struct draft {
    struct call_node *node;
    ptrdiff_t parent;
    double self_ns, unprobed_ns;
    double error_ns;
    u64 unprobed_calls;
    double scale; /* what its children's figures are multiplied by */
};

struct latency_count {
    struct latency_key key;
    u64 count;
};

struct collection {
    struct latency_count *latencies;
    struct session *session;
    struct draft *drafts;   /* in the order of profile->nodes */
    double *latency_weight; /* by context: how many calls each timed one stands for */
    ptrdiff_t *draft_of;    /* by context; -1 if it does not count */
    struct {
        struct node_key key;
        ptrdiff_t value;
    } *draft_by_key;
};

/* `parent` is -1 for a root. */
ptrdiff_t find_draft(struct collection *collection, ptrdiff_t parent,
                     const struct context_details *details);
/* Adds its figures to those of the full part, which must be final. */
void collect_sampled_part(struct collection *collection);
