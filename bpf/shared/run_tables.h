/* Runs as the planner publishes them and as BPF reports them; see runs.h. */
#pragma once

#include "types.h"

#define MAX_RUNS (1 << 18)
#define MAX_RUN_OPS (1 << 20)
#define MAX_RUN_VALUES 64

struct run {
    /* Its instructions, less one that it starts with a site on. It follows one jump at most. */
    u64 address, jumped_to;
    u16 span, span_after_jump;
    u32 first_op;
    u32 point; /* that it ends with, if the tree has to know */
    u16 length;
    u16 access_count;
    u8 callee_register; /* R_TARGET, unless a thunk is in the way */
    bool is_live;       /* no site has been put into it since it was compiled */
    bool goes_on;       /* to R_TARGET, with every register up to date; else a site comes next */
    bool awaits_count;  /* the site at R_TARGET tells how often its last instruction repeated */
    bool predicts;      /* it ends with a branch that has no site */
    bool is_unseen;     /* it stands for code that cannot be probed */
};

SHARED_INLINE bool run_holds(const struct run *run, u64 address)
{
    return address - run->address < run->span || address - run->jumped_to < run->span_after_jump;
}

enum {
    VALUE_SP,
    VALUE_BIAS,
    VALUE_THREAD_POINTER,
    FIRST_REPORTED_VALUE
};

/* Among the bits for unknown values: the run cannot go on. */
#define UNKNOWN_WAY_ON (1UL << 63)
/* Likewise: another thread could change what a branch depends on. */
#define UNKNOWN_WITH_COMPANY (1UL << 62)

/* Only as many values are sent as there are. */
struct run_event {
    u8 kind;
    u8 value_count;
    u32 process, tid;
    u32 run, context, depth;
    u32 lost_before;
    u64 time_ns;
    u64 root_slot;
    u64 unknown; /* a bit for each value */
    u64 values[MAX_RUN_VALUES];
};
