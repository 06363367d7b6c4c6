/* Single calls of the roots: the slowest ones, their arguments, and who made them. */
#pragma once

#include "user/profile/locks.h"

enum value_kind {
    VALUE_NUMBER,  /* in decimal */
    VALUE_BOOLEAN, /* true or false */
    VALUE_STRING,
    VALUE_CUT_STRING, /* only its start */
    VALUE_SYMBOL,     /* an enumerator, nullptr, or a number in hexadecimal */
    VALUE_UNREADABLE  /* the text says why */
};

/* An argument, or under the name "ret" what the call returned. */
struct named_value {
    const char *name, *text;
    enum value_kind kind;
};

/* One context of one call. */
struct slow_node {
    const char *function, *module, *site;
    u32 depth; /* 0 for the root */
    u64 calls; /* 0: not counted */
    u64 total_ns, self_ns;
    u64 typical_ns; /* its total in the mean call of the root */
};

/* The time that one call was blocked for one reason. */
struct slow_wait {
    const char *system_call; /* nullptr outside one, as in a page fault */
    const char *lock;        /* or nullptr */
    u64 count, ns;
};

struct slow_call {
    u32 pid, tid;
    u64 start_ns; /* since the trace began */
    u64 duration_ns, blocked_ns, preempted_ns;
    u64 typical_ns;          /* the root's median */
    bool estimated;          /* the duration is from samples, or probes took much of it */
    bool tree_is_sampled;    /* so its times are estimates */
    u64 samples;             /* that the tree rests on */
    struct slow_node *tree;  /* vector, never empty: each node, then its children, longest first */
    u32 culprit;             /* the node that sets the call apart from a typical one */
    struct slow_wait *waits; /* vector, longest first */
    struct named_value *arguments; /* vector */
};

/* One way in which a root was reached. */
struct root_caller {
    const char *root;
    struct named_frame *stack; /* vector, from the root's caller outwards */
    u64 calls;
    bool estimated;
};

/* A thread that called a root. */
struct traced_thread {
    u32 pid, tid;
    const char *name;
    u32 creator;                    /* a tid; 0 if it is older than the trace */
    struct named_frame *created_at; /* vector, innermost first */
};

/* The pointers are vectors. */
struct root_calls {
    u64 slower_ns;                 /* the threshold that was asked for, or 0 */
    u64 slower_count;              /* the calls seen to be over it, kept or not */
    struct slow_call *slowest;     /* slowest first */
    struct root_caller *callers;   /* most calls first */
    struct traced_thread *threads; /* by pid and tid */
};

void root_calls_destroy(struct root_calls *calls);
void root_calls_sort(struct root_calls *calls);
u64 slow_call_running_ns(const struct slow_call *call);
/* A vector of the nodes from the root to the culprit. */
const struct slow_node **slow_call_culprit_path(const struct slow_call *call);
/* For a vector whose texts are its own. */
void values_destroy(struct named_value *values);
