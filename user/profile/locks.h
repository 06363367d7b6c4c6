/* Locks, and what is wrong with their use. */
#pragma once

#include "bpf/shared/types.h"

struct named_frame {
    const char *function, *module, *site;
};

enum lock_kind {
    LOCK_MUTEX,
    LOCK_RWLOCK
};

struct duration_spread {
    u64 total_ns, p50_ns, p99_ns, max_ns;
};

/* The waits at one stack, or those that a holder at one stack caused. */
struct lock_user {
    u32 stack;
    bool is_release; /* the holder's stack is that of its unlock, because its lock was not seen */
    u64 count, ns;
    u64 preempted_ns, blocked_ns; /* the parts of `ns` in which the holder was off the CPU */
};

/* One lock, or a group of them. */
struct lock {
    enum lock_kind kind;
    u32 pid;
    u64 address;
    const char *name;
    const char *group; /* nullptr unless it is one of several of an array or an allocation site */
    u64 members;       /* of a group; else 0 */
    bool is_shared;    /* between processes */
    bool estimated;
    u64 acquired, contended, released, failed;
    struct duration_spread wait, hold;
    struct lock_user *waiters, *holders; /* vectors, longest first */
};

enum finding_kind {
    FINDING_DEADLOCK,
    FINDING_INVERSION,
    FINDING_FOREIGN_UNLOCK,
    FINDING_DESTROYED_HELD,
    FINDING_EXITED_HOLDING,
    /* The rest do not fail a check. */
    FINDING_POSSIBLE_INVERSION,
    FINDING_OWNER_DIED, /* of a robust mutex, which is made for that */
    FINDING_BLOCKED_HOLDING,
    FINDING_KINDS
};

/* What one thread does. Either lock may be nullptr, and either stack 0. */
struct finding_step {
    u32 pid, tid;
    const struct lock *held, *subject;
    u32 held_stack, stack;
};

struct finding {
    enum finding_kind kind;
    struct finding_step *steps; /* vector */
    u64 count, ns;
    const char *doubt; /* why an inversion is only possible */
};

/* `to` was taken while `from` was held. Locks of a group are one. */
struct order_edge {
    const char *from, *to;
    u32 stack;
    bool is_inverted;
};

/* All are vectors. */
struct lock_profile {
    struct named_frame **stacks;   /* innermost frame first; 0 is the empty one */
    struct lock **locks, **groups; /* longest wait first */
    struct finding *findings;      /* worst kind first */
    struct order_edge *order;
};

void lock_profile_destroy(struct lock_profile *profile);
void lock_profile_sort(struct lock_profile *profile);
bool lock_profile_fails_check(const struct lock_profile *profile);
const char *lock_kind_name(enum lock_kind kind);
const char *finding_kind_name(enum finding_kind kind);
/* For pointers to locks: longest wait first. */
int compare_locks(const void *left, const void *right);
/* The innermost frame that is not a wrapper from the C++ library; nullptr if there is none at all.
 */
const struct named_frame *own_frame(const struct named_frame *frames);

/* One that is the same in every run, so never an address. */
static inline const char *lock_stable_name(const struct lock *lock)
{
    return lock->group ?: lock->name ?: "[unnamed]";
}

static inline u64 lock_hold_error_ns(const struct lock *lock, u64 hit_ns)
{
    return lock->released * hit_ns / 4;
}

/* A certain or a possible one. */
static inline bool is_inversion(enum finding_kind kind)
{
    return kind == FINDING_INVERSION || kind == FINDING_POSSIBLE_INVERSION;
}
