/* What BPF and user space share about the PMU's samples. */
#pragma once

#include "types.h"

#define TRIAL_BYTES (256 << 10)

/* A load that the CPU picked. The interrupt that reports it comes a little later. */
struct sampled_load {
    u64 ip; /* 0 in a timer's sample */
    u64 address;
    u64 data_source; /* a perf_mem_data_src; 0 if there is none */
    u32 latency;
    u32 top_context; /* of the shadow stack, whether or not that call has returned */
};

struct pmu_state {
    u32 sample_ns, switch_ns; /* what an interrupt and a context switch cost outside BPF */
    u64 spent_ns;             /* over all threads */
    bool is_synchronous;      /* a software event, whose address of code is exact without a mark */
    bool passed_trial;
    u64 trial_address; /* of TRIAL_BYTES that fnbpf is reading to try the PMU; else 0 */
};
