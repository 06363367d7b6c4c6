/* fnbpf's BPF programs and maps, loaded. */
#pragma once

#include "bpf/shared/records.h"
#include "user/plan/plan.h"

#include <sys/types.h>

struct kernel {
    struct tracer_bpf *skeleton;
    struct plan_tables tables;
    const struct context *contexts;
    /* These are live: BPF reads and writes them as we do. */
    volatile struct settings *settings;
    volatile struct counters *counters;
    volatile const u32 *last_context;
    int site_program, timer_program;
    int targets, biases, latencies, mutexes, asked, followed_pids, requests, events;
};

bool kernel_load(struct kernel *kernel, bool many_events, struct error *error);
void kernel_unload(struct kernel *kernel);
/* Gives calls that are still open their time so far. */
void kernel_flush_threads(struct kernel *kernel);
