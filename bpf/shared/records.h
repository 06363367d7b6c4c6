/* What BPF hands to user space: the context tree, locks, events and requests. */
#pragma once

#include "recipe.h"
#include "types.h"

/* User space adds chunks as the tree grows, so that a small trace pins little memory. */
#define CONTEXTS_PER_CHUNK (1 << 14)
#define MAX_CONTEXT_CHUNKS 128
#define MAX_CONTEXTS (CONTEXTS_PER_CHUNK * MAX_CONTEXT_CHUNKS)
#define MAX_PROCESSES (1 << 20) /* over the whole trace; each exec makes a new one */
#define MAX_MUTEXES (1 << 17)
#define MAX_DEEP_FRAMES (1 << 18)
#define SAMPLE_PERIOD_NS 1009000 /* off the millisecond, so as not to beat with the program */

/* Set in a callee if the call ran before the callee's probes were in. */
#define CALLEE_UNPROBED (1UL << 62)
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
    u64 probe_ns; /* what was taken off self_ns */
    /* Time in self_ns that may have been a caller's, and the samples that say whose it was. */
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

struct mutex_record {
    u64 acquired, contended, released;
    s64 wait_ns, hold_ns;
    /* The current hold. Only the mutex's owner writes these. */
    s64 held_since;
    u32 owner, recursion;
};

enum event_kind {
    EVENT_CALL,
    EVENT_RETURN,
    EVENT_UNWIND,
    EVENT_SAMPLE
};

struct event {
    u8 kind;
    bool has_mutex, has_result;
    u32 process, pid, tid;
    u32 context;
    u32 depth;
    u32 lost_before; /* this thread's events that did not fit since its last one */
    u64 time_ns;
    s64 duration_ns;
    u64 mutex;
    s64 result;
};

struct sample_event {
    struct event event;
    u32 site_context; /* where the last site was; a prediction may have left it a little early */
    u64 root_slot;
    u64 ip;
    u64 registers[R_TLS + 1];
};

enum request_kind {
    REQUEST_TARGET,      /* subject: an address that an indirect call or jump is about to reach */
    REQUEST_NEEDS,       /* subject: a function that lacks `needs` */
    REQUEST_PROBE,       /* the recipe for `point` gave no answer */
    REQUEST_ROOT_RETURN, /* subject: where a root will return to; `point` is the root */
    REQUEST_CONTEXTS,    /* subject: a chunk that the tree needs */
    REQUEST_LIBRARIES,   /* the loader has changed the list of libraries */
    REQUEST_FORK,        /* subject: a thread that is about to fork */
    REQUEST_CHILD,       /* subject: the pid of a new child; `process` is its parent's pid */
    REQUEST_VFORK,       /* likewise, for one that borrows its parent's memory */
    REQUEST_EXEC,        /* subject: the pid */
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

struct counters {
    u64 roots_begun, roots_ended;
    u64 untimed_roots; /* calls whose end was seen late */
    u64 lost_events;
    u64 lost_contexts; /* calls that found the tree full */
    u64 lost_frames;   /* calls that found the shadow stack full */
    u64 lost_locks;
    u64 missed_calls; /* chances of a call that neither a recipe nor a site covered */
    u64 threads;      /* that have entered a root */
    u64 held_ns;
    u64 calibration_ns;
};

struct settings {
    u64 max_roots;
    u32 max_depth;
    u32 cheap_hit_ns, stepped_hit_ns;
    u32 pid_level; /* how deep fnbpf's pid namespace is nested */
    u32 epoch;     /* tells the contexts of the warm-up from those that count; 0 is "off" */
    bool hold;     /* a thread may wait for the answer to its request */
    bool events;
    bool reads;
};
