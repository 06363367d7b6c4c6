/* fnbpf's BPF programs and maps, loaded. */
#pragma once

#include "bpf/shared/records.h"
#include "bpf/shared/root_calls.h"
#include "user/plan/plan.h"

#include <sys/types.h>

struct kernel {
    struct tracer_bpf *skeleton;
    struct plan_tables tables;
    const struct context **context_chunks; /* vector */
    /* These are live: BPF reads and writes them as we do. */
    volatile struct settings *settings;
    volatile struct counters *counters;
    volatile struct pmu_state *pmu;
    volatile struct slow_calls *slow_calls;
    int callers, value_recipes;
    int site_program, timer_program, load_program;
    int targets, biases, latencies, lock_sites, asked, followed_pids, requests, events, costs;
    int allocator_sites;
    volatile u64 *audit_spans, *lock_stack_keys;
    bool has_multi_links;
    u32 max_sites, ring_bytes;
};

struct kernel_needs {
    bool many_events, is_exact, audits_locks;
    bool classic_uprobes; /* a multi link finds a process by its main thread, which it may lack */
};

bool kernel_load(struct kernel *kernel, struct kernel_needs needs, struct error *error);
void kernel_unload(struct kernel *kernel);
/* Attaches the program for sites. Classic uprobes take one offset at a time. Returns an fd, or less
 * than 0.
 */
int kernel_link(const struct kernel *kernel, int file, pid_t pid, const u64 *offsets,
                const u64 *cookies);
/* Makes room for twice the contexts that there are. */
void kernel_grow_contexts(struct kernel *kernel);
/* One more than the highest id. */
u32 kernel_context_count(const struct kernel *kernel);

static inline const struct context *kernel_context(const struct kernel *kernel, u32 id)
{
    return &kernel->context_chunks[id / CONTEXTS_PER_CHUNK][id % CONTEXTS_PER_CHUNK];
}

/* Gives calls that are still open their time so far. */
void kernel_flush_threads(struct kernel *kernel);
/* In an audit: gives the followed threads their state, and reports those that are asleep. */
void kernel_adopt_threads(struct kernel *kernel);
