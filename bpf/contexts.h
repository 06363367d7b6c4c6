/* The calling-context tree. */
#pragma once

#include "bpf/shared/histogram.h"
#include "state.h"

struct ancestor_search {
    u64 callee;
    u32 at, found;
};

static long check_ancestor(u32 index, struct ancestor_search *search)
{
    struct context *context = entry_at(&contexts, search->at);

    if (!context || !search->at)
        return 1;
    if (context->key.callee == search->callee) {
        search->found = search->at;
        return 1;
    }
    search->at = context->key.parent;
    return 0;
}

/* Returns the context's id, or 0 if the tree is full. */
VERIFIED_ONCE int context_create(struct context_key *key, u32 process)
{
    struct ancestor_search search = {};
    struct context *context, *parent;
    u32 id, *winner;

    if (!key || last_context >= MAX_CONTEXTS - 1)
        return 0;
    id = COUNT(last_context) + 1;
    context = entry_at(&contexts, id);
    parent = entry_at(&contexts, key->parent);
    if (!context || !parent)
        return 0;
    search = (struct ancestor_search){key->callee, key->parent, id};
    bpf_loop(MAX_LOOP, check_ancestor, &search, 0);
    context->key = *key;
    context->folds_to = search.found;
    context->process = process;
    context->depth = key->parent ? parent->depth + 1 : 0;
    if (!bpf_map_update_elem(&context_ids, key, &id, BPF_NOEXIST))
        return id;
    winner = bpf_map_lookup_elem(&context_ids, key);
    return winner ? *winner : 0;
}

static __always_inline u32 context_find(struct context_key *key, u32 process)
{
    u32 *id = bpf_map_lookup_elem(&context_ids, key);

    return id ? *id : context_create(key, process);
}

VERIFIED_ONCE int record_latency(u32 id, s64 duration)
{
    u64 ns = duration > 0 ? duration : 0, zero = 0, *count;
    struct latency_key key = {id, histogram_bucket(ns)};
    struct context *context = entry_at(&contexts, id);

    count = bpf_map_lookup_elem(&latencies, &key);
    if (!count) {
        bpf_map_update_elem(&latencies, &key, &zero, BPF_NOEXIST);
        count = bpf_map_lookup_elem(&latencies, &key);
    }
    if (!count || !context)
        return COUNT(counters.untimed_roots);
    COUNT(*count);
    for (int attempt = 0; attempt < 8; attempt++) {
        u64 max = context->max_ns;

        if (max >= ns || __sync_val_compare_and_swap(&context->max_ns, max, ns) == max)
            break;
    }
    return 0;
}
