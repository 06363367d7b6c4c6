/* What BPF hands to user space: the context tree, locks, events and requests. */
#pragma once

#include "loads.h"
#include "recipe.h"
#include "run_tables.h"
#include "types.h"

/* User space adds chunks as the tree grows, so that a small trace pins little memory. */
#define CONTEXTS_PER_CHUNK (1 << 14)
#define MAX_CONTEXT_CHUNKS 128
#define MAX_CONTEXTS (CONTEXTS_PER_CHUNK * MAX_CONTEXT_CHUNKS)
#define MAX_PROCESSES (1 << 20) /* over the whole trace; each exec makes a new one */
#define MAX_DEEP_FRAMES (1 << 18)
#define STACK_PIECE_BYTES 1024
#define EARLIER_CONTEXTS 5
#define MAX_STACK_BYTES (256 << 10)

/* Set in a callee if the call ran before the callee's probes were in. */
#define CALLEE_UNPROBED (1UL << 62)
/* Set in a callee that is the number of a signal. */
#define CALLEE_IS_SIGNAL (1UL << 61)
/* Set in a callee that is an address in the process, not yet a function. */
#define CALLEE_IS_ADDRESS (1UL << 63)

struct context_key {
    u32 parent;
    u32 point;
    u64 callee;
};

struct context {
    struct context_key key;
    u32 folds_to; /* for a recursive call the ancestor that stands for it, else itself */
    u32 next_in_bucket;
    u32 process;
    u32 depth;
    u64 calls;
    s64 self_ns;
    u64 probe_ns;     /* what was taken off self_ns */
    u64 lookahead_ns; /* spent working out runs ahead of the thread, whose own time is not seen */
    u64 blocked_ns, preempted_ns; /* parts of self_ns */
    /* Running time in self_ns that may have been a caller's, and the samples that say whose it was.
     */
    s64 disputed_ns;
    u32 own_samples, rival_samples;
    u32 rival;
    u32 unwound;
    u64 max_ns; /* roots only */
};

struct latency_key {
    u32 context;
    u32 bucket;
};

enum event_kind {
    EVENT_CALL,
    EVENT_RETURN,
    EVENT_UNWIND,
    EVENT_WAKE, /* ends the last EVENT_BLOCK */
    EVENT_STACK_PIECE,
    EVENT_RUN, /* a struct run_event */
    EVENT_ALLOCATION,
    EVENT_LOCK,
    EVENT_CALL_PART, /* see root_calls.h */
    /* The rest are a struct sample_event, after the pieces of its stack if it has one. */
    EVENT_SAMPLE,
    EVENT_HIT,
    EVENT_BLOCK,
    EVENT_LOCK_STACK, /* `target` is its key */
    EVENT_CALL_STACK,
};

struct stack_piece {
    u8 kind;
    u32 tid;
    u64 address;
    u8 bytes[STACK_PIECE_BYTES];
};

struct event {
    u8 kind;
    bool has_mutex, has_result;
    u32 process, pid, tid;
    u32 context;
    u32 depth;
    u32 lost_before; /* this thread's events that did not fit since its last one */
    u32 call;        /* the thread's count of its root calls */
    u64 time_ns;
    s64 duration_ns;
    u64 mutex;
    s64 result;
};

struct sample_event {
    struct event event;
    /* A prediction may have left these a little early: the last site's, then brief calls. */
    u32 earlier_contexts[EARLIER_CONTEXTS];
    u32 root; /* 0 if only the stack can tell whether this is in the extent */
    u32 site, window;
    u16 weight; /* how many hits it stands for */
    u16 stack_pieces;
    bool in_kernel, stack_is_cut;
    bool makes_call; /* a hit may also, or only, be a function's entry */
    u64 root_slot;
    u64 ip, target;
    union {
        struct sampled_load load; /* of an EVENT_SAMPLE */
        char thread_name[16];     /* of a STACK_OF_CALLER */
    };
    u64 registers[R_TLS + 1];
};

enum request_kind {
    REQUEST_TARGET,      /* subject: an address that an indirect call or jump is about to reach */
    REQUEST_NEEDS,       /* subject: a function that lacks `needs` */
    REQUEST_PROBE,       /* the recipe for `point` gave no answer */
    REQUEST_ROOT_RETURN, /* subject: where a root will return to; `point` is the root */
    REQUEST_HANDLER,     /* subject: the address of a signal handler */
    REQUEST_SPLIT,       /* subject: the values that the run `point` could not tell */
    REQUEST_RESUME,      /* subject: where code that cannot be probed will return to */
    REQUEST_CONTEXTS,    /* subject: a chunk that the tree needs */
    REQUEST_RUN, /* the one for `point`, an index of site_runs, or else for the address `subject` */
    REQUEST_LIBRARIES, /* the loader has changed the list of libraries */
    REQUEST_CODE_COPY, /* subject: how far from the program's code a copy lies that is to replace it
                        */
    REQUEST_FORK,      /* subject: a thread that is about to fork */
    REQUEST_CHILD,     /* subject: the pid of a new child; `process` is its parent's pid */
    REQUEST_VFORK,     /* likewise, for one that borrows its parent's memory */
    REQUEST_LESS_TRACKING, /* of allocations */
    REQUEST_EXEC,          /* subject: the pid */
};

struct request {
    u64 subject;
    u32 process;
    u32 point;
    u32 waiting_point; /* the call whose continuation needs the exit; 0 if it is a root's */
    u16 kind;
    u16 needs;
};

enum request_state {
    REQUEST_ASKED,
    REQUEST_ANSWERED
};

struct cost {
    u64 running_ns;   /* in traps and samples, which is part of the target's CPU time */
    u64 displaced_ns; /* while fnbpf had its CPU, which is not */
};

struct counters {
    u64 roots_begun, roots_ended;
    u64 nested_roots; /* entries of a root inside the extent, once the trace is sampled */
    u64 window_roots_begun, window_roots_ended;
    u64 parked_extents; /* in coroutines that are not running */
    u64 untimed_roots;  /* calls whose end was seen late */
    u64 lost_events;
    u64 lost_contexts; /* calls that found the tree full */
    u64 lost_frames;   /* calls that found the shadow stack full */
    u64 lost_locks;
    u64 abandoned_roots; /* calls that an exact trace could not follow to their end */
    u64 doubted_chains;  /* the thread may not have gone the way that was predicted */
    u64 missed_calls;    /* chances of a call that neither a recipe nor a site covered */

    u64 samples_taken; /* in or out of the extent, once the trace is sampled */
    u64 held_ns;
    bool has_new_request; /* a hint that user space should put the events aside */
    u64 calibration_ns;
    u64 allowance_spent_until, tracking_ns; /* for allocations */
};

struct settings {
    u64 max_roots;
    u64 pid_namespace;
    u32 max_depth;
    u32 ring_high_water;
    u32 cheap_hit_ns, stepped_hit_ns, sample_ns;
    u32 pid_level; /* how deep fnbpf's pid namespace is nested */
    u32 epoch;     /* tells the contexts of the warm-up from those that count; 0 is "off" */
    u32 published_sites;
    u32 plan_version; /* changes before new sites go in */
    bool hold;        /* a thread may wait for the answer to its request */
    bool events, is_exact;
    bool has_company; /* another process or a signal handler may write the target's memory */
    bool is_resting;  /* between the bursts of an exact trace */
    bool reads;       /* from timer samples */

    u32 tracking; /* of allocations */
    u32 lost_allocations;
    u32 allowance_divisor;  /* tracking may take this part of the time; 0: any */
    u64 allowance_saved_ns; /* the longest time whose part can be spent at once */

    bool audits_extents;
    u32 sleep_mask; /* an audit reports one sleep in so many plus 1 */

    /* Once the budget cannot pay for every site. */
    bool sampled;
    bool roots_are_steady;
    bool gate_is_open; /* root calls that begin now belong to the window */
    bool traps_distort_samples;
    bool locks_are_steady, locks_are_in_window;
    u32 window;
    u32 root_generation; /* changes when the root's sites go, which leaves shadow stacks stale */
    u32 lock_epoch;
};
