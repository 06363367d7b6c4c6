/*
 * The PMU's samples. A program's context shows neither the data source nor the latency, and its
 * address is stale where the driver had none, so they are read from the driver's own record.
 */
#pragma once

#include "state.h"

/* From perf's ABI. */
#define PERF_SAMPLE_ADDR (1 << 3)
#define PERF_SAMPLE_DATA_SRC (1 << 15)
#define PERF_SAMPLE_WEIGHT_STRUCT (1 << 24)
#define PERF_MEM_OP_STORE 4
/* The drivers mark an exact instruction pointer in a flag that the CPU leaves unused. */
#define PERF_EFLAGS_EXACT (1 << 3)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

union perf_sample_weight {
    __u64 full;
};

union perf_mem_data_src {
    __u64 val;
};

struct perf_sample_data {
    __u64 sample_flags; /* which of the others the driver has filled in */
    __u64 addr;
    union perf_sample_weight weight;
    union perf_mem_data_src data_src;
};

/* What a program's context really points at. */
struct bpf_perf_event_data_kern {
    struct perf_sample_data *data;
};

#pragma clang attribute pop

struct pmu_state pmu;

static __always_inline void add_pmu_cost(u64 ns)
{
    if (!ns)
        return;
    add_cost(ns);
    __sync_fetch_and_add(&pmu.spent_ns, ns);
}

static __always_inline struct perf_sample_data *driver_record(struct bpf_perf_event_data *context)
{
    struct bpf_perf_event_data_kern *real = (void *)context;

    return BPF_CORE_READ(real, data);
}

/* False unless a known instruction of user code read a known address. IBS samples every kind. */
static __always_inline bool describe_load(struct bpf_perf_event_data *context,
                                          struct sampled_load *load)
{
    struct perf_sample_data *record = driver_record(context);
    u64 filled;

    if (!bpf_core_field_exists(record->sample_flags) || !(context->regs.cs & 3) ||
        !(context->regs.flags & PERF_EFLAGS_EXACT || pmu.is_synchronous))
        return false;
    load->ip = context->regs.ip;
    filled = BPF_CORE_READ(record, sample_flags);
    if (filled & PERF_SAMPLE_ADDR)
        load->address = BPF_CORE_READ(record, addr);
    if (filled & PERF_SAMPLE_DATA_SRC)
        load->data_source = BPF_CORE_READ(record, data_src.val);
    if (filled & PERF_SAMPLE_WEIGHT_STRUCT)
        load->latency = (u32)BPF_CORE_READ(record, weight.full);
    if (pmu.trial_address) {
        pmu.passed_trial |= load->address - pmu.trial_address < TRIAL_BYTES;
        return false;
    }
    return (s64)load->address > 0 && !(load->data_source & PERF_MEM_OP_STORE);
}
