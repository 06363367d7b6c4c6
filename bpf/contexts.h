/*
 * The calling-context tree. Contexts are chained into their own hash buckets: a BPF hash map of the
 * largest tree's size would take 32 MB before its first entry.
 */
#pragma once

#include "bpf/shared/histogram.h"
#include "requests.h"
#include "state.h"

#define BUCKET_BITS 18
#define CONTEXTS_AHEAD 1024

u32 context_buckets[1 << BUCKET_BITS];

struct ancestor_search {
    u64 callee;
    u32 at, found;
};

static long check_ancestor(u32 index, struct ancestor_search *search)
{
    struct context *context = context_at(search->at);

    if (!context || !search->at)
        return 1;
    if ((context->key.callee & ~(context->key.parent ? 0 : CALLEE_THREAD_MASK)) == search->callee) {
        search->found = search->at;
        return 1;
    }
    search->at = context->key.parent;
    return 0;
}

struct bucket_search {
    struct context_key key;
    u32 at;
};

static __always_inline long check_bucket_entry(u32 index, struct bucket_search *search)
{
    struct context *context = context_at(search->at);

    if (!context || !search->at ||
        (context->key.callee == search->key.callee && context->key.point == search->key.point &&
         context->key.parent == search->key.parent))
        return 1;
    search->at = context->next_in_bucket;
    return 0;
}

/* User space stays well ahead of the tree, unless it is kept from running. */
VERIFIED_ONCE int wait_for_context_room()
{
    u32 ahead = last_context + CONTEXTS_AHEAD;

    if (ahead < MAX_CONTEXTS && !context_at(ahead))
        ask(&(struct request){.subject = ahead / CONTEXTS_PER_CHUNK, .kind = REQUEST_CONTEXTS});
    return 0;
}

static __always_inline void make_room_for_contexts()
{
    if (settings.hold && last_context % CONTEXTS_PER_CHUNK >= CONTEXTS_PER_CHUNK - CONTEXTS_AHEAD)
        wait_for_context_room();
}

static __always_inline u32 *bucket_of(const struct context_key *key)
{
    u64 mixed = ((u64)key->parent << 32 | key->point) + key->callee * 0x10001001;

    return &context_buckets[mixed * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

/* Two threads may both add the same context; user space merges such twins. */
VERIFIED_ONCE int context_create(struct context_key *key, u32 process)
{
    struct ancestor_search ancestors = {};
    struct context *context, *parent;
    u32 id, *bucket;

    if (!key)
        return 0;
    bucket = bucket_of(key);
    id = last_context < MAX_CONTEXTS ? COUNT(last_context) + 1 : MAX_CONTEXTS;
    context = context_at(id);
    parent = context_at(key->parent);
    if (!context || !parent)
        return 0;
    ancestors = (struct ancestor_search){key->callee, key->parent, id};
    bpf_loop(MAX_LOOP, check_ancestor, &ancestors, 0);
    context->key = *key;
    context->folds_to = ancestors.found;
    context->process = process;
    context->depth = key->parent ? parent->depth + 1 : 0;
    context->next_in_bucket = *bucket;
    __sync_val_compare_and_swap(bucket, context->next_in_bucket, id);
    return id;
}

/* Returns the context's id, or 0 if the tree is full. */
static __always_inline u32 context_find(struct context_key key, u32 process)
{
    struct bucket_search search = {key, *bucket_of(&key)};

    REPEAT(1, MAX_LOOP, check_bucket_entry, &search);
    return search.at ?: context_create(&search.key, process);
}

VERIFIED_ONCE int record_latency(u32 id, s64 duration)
{
    u64 ns = duration > 0 ? duration : 0, zero = 0, *count;
    struct latency_key key = {id, histogram_bucket(ns)};
    struct context *context = context_at(id);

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
