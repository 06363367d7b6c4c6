/* Runs as the planner publishes them and as BPF reports them; see runs.h. */
#pragma once

#include "types.h"

#define MAX_RUNS (1 << 18)
#define MAX_RUN_OPS (1 << 20)
#define MAX_RUN_VALUES 64
#define LONGEST_CHAIN (1 << 20)
#define LOOKAHEAD_LINES (1 << 15)
#define STORES_BEFORE_A_RUN 4 /* more are moved out of the way, if there are lines */

struct run {
    /* Its instructions, less one that it starts with a site on. It follows one jump at most. */
    u64 address, jumped_to;
    u16 span, span_after_jump;
    u32 first_op;
    u32 point;     /* that it ends with, if the tree has to know */
    u32 next_site; /* that it ends before, or 0 */
    u32 last_pass; /* BPF's own: its latest place in a chain */
    u16 module;
    u16 length;
    u16 access_count;
    u8 callee_register; /* R_TARGET, unless a thunk is in the way */
    bool is_live;       /* no site has been put into it since it was compiled */
    bool goes_on;       /* to R_TARGET, with every register up to date; else a site comes next */
    bool awaits_count;  /* the site at R_TARGET tells how often its last instruction repeated */
    bool predicts;      /* it ends with a branch that has no site */
    bool is_unseen;     /* it stands for code that cannot be probed */
};

/* How far into the run the address is, from 1; 0 if it is not in it. */
SHARED_INLINE u32 run_position(const struct run *run, u64 address)
{
    if (address - run->address < run->span)
        return 1 + address - run->address;
    return address - run->jumped_to < run->span_after_jump
               ? 1 + run->span + address - run->jumped_to
               : 0;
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

/* One pass through a run. Only as many values are sent as there are. */
struct run_record {
    u32 run, value_count;
    u64 unknown; /* a bit for each value */
    u64 values[MAX_RUN_VALUES];
};

#define RUN_RECORD_HEAD_WORDS 2
#define RUN_EVENT_WORDS 88 /* a record begins within so many */

/* Records that follow each other in one call. */
struct run_event {
    u8 kind;
    u8 word_count; /* only in BPF; the event's size tells it */
    u32 process, tid;
    u32 context, depth;
    u32 lost_before;
    u64 time_ns;
    u64 root_slot;
    u64 words[RUN_EVENT_WORDS + sizeof(struct run_record) / sizeof(u64)];
};
