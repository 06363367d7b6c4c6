/*
 * Plans an exact trace as the target gets to each piece of code; see bpf/shared/runs.h. A run may
 * be made known to BPF once the plan's new sites are in.
 */
#pragma once

#include "user/plan/plan.h"
#include "user/plan/run_builder.h"

struct run_origin {
    struct function *function; /* nullptr for code that cannot be probed */
    char *unseen_name;
    u64 *instructions;           /* vector of addresses, in the order in which they run */
    struct run_access *accesses; /* vector */
    bool starts_at_site;
    u64 passes; /* for whoever counts them */
};

/* These three return a run's id. */
u32 plan_run_from_site(struct plan *plan, u32 site, bool taken);
u32 plan_run_at(struct location start);
u32 plan_unseen_run(struct plan *plan, const char *name);

/* The run has no answer for the bits of `unknown`. */
void plan_split_run(struct plan *plan, u32 run, u64 unknown);
/* Code that cannot be probed is going to return there. */
void plan_resume_at(struct location return_address);
void plan_destroy_runs(struct plan *plan);
