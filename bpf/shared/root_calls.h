/* What BPF tells about single calls of a root. */
#pragma once

#include "types.h"

#define MAX_SLOW_CALLS 64
#define JOURNAL_SHARES 12
#define LEDGER_SHARES 192
#define MAX_CALL_WAITS 4
#define MAX_VALUES 16
#define MAX_VALUE_STEPS 8
#define VALUE_TEXT_BYTES 128
#define NO_SYSTEM_CALL 0xffff
#define SYSTEM_CALL_32_BIT 0x8000

/* What one context had of one call. A context may have several. */
struct share {
    u32 context, calls;
    s64 self_ns;
};

struct wait_reason {
    u64 futex; /* or 0 */
    u32 system_call;
};

struct call_wait {
    u64 futex, ns;
    u32 system_call, count;
};

/* A thread's root call, while it is open and then as it is reported. */
struct call_summary {
    u64 began_at; /* by the wall clock */
    u64 blocked_ns, preempted_ns, disputed_ns;
    u32 share_count, wait_count;
    struct share shares[JOURNAL_SHARES];
    struct call_wait waits[MAX_CALL_WAITS];
};

/* Adds to the value so far, and then loads from there unless `size` is 0. */
struct value_step {
    s32 offset;
    u8 size;
};

struct value_recipe {
    u8 base; /* a register; R_SP stands for where the return address is */
    u8 step_count;
    bool is_string, is_result;
    struct value_step steps[MAX_VALUE_STEPS];
};

struct value_recipes {
    u32 count;
    struct value_recipe recipes[MAX_VALUES];
};

enum value_state {
    VALUE_NOT_SEEN,
    VALUE_FAULTED, /* `number` is the address */
    VALUE_READ
};

struct raw_value {
    u64 number;
    u32 state;
    u32 length; /* of what was read into `text` */
    char text[VALUE_TEXT_BYTES];
};

enum call_part_kind {
    PART_SHARES,
    PART_VALUES,
    PART_END,  /* comes last */
    PART_PAUSE /* time off the CPU, while the root's sites are out */
};

/* The start of each record of the kind EVENT_CALL_PART. */
struct call_part {
    u8 kind, part;
    u32 process, pid, tid;
    u32 call; /* the thread's count of its root calls; 0 if no other part belongs with this */
    u32 count;
};

struct shares_part {
    struct call_part head;
    struct share shares[LEDGER_SHARES];
};

struct values_part {
    struct call_part head;
    u32 function;
    struct raw_value values[MAX_VALUES];
};

struct end_part {
    struct call_part head;
    u32 context;
    bool is_disturbed;
    s64 duration_ns;
    struct call_summary summary;
};

struct pause_part {
    struct call_part head;
    u64 began_at, ns;
    u64 place; /* the `target` of a STACK_OF_SLEEPER; 0 if it was preempted */
    struct wait_reason reason;
};

/* The `site` of an EVENT_CALL_STACK. */
enum stack_purpose {
    STACK_OF_CALLER,  /* `target` is its key in `callers`; it stands for `window` calls of `root` */
    STACK_OF_CREATOR, /* `target` is the new thread */
    STACK_OF_SLEEPER
};

struct slow_calls {
    u64 threshold_ns;
    u32 limit; /* how many are kept; 0: none */
    bool reads_values, reads_results, splits_threads;

    u64 over_threshold, threads_created;
    u64 floor_ns;                /* the shortest of a full list */
    u64 longest[MAX_SLOW_CALLS]; /* descending */
};

/* Where a root's context has the thread, in its callee, if the tree is split by thread. */
#define CALLEE_THREAD_SHIFT 32
#define CALLEE_THREAD_MASK (0xffffffUL << CALLEE_THREAD_SHIFT)
