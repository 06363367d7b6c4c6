/*
 * Follows each lock and thread through the operations and sleeps that were seen. The records of all
 * threads come in a true order: a release before it happens, an acquisition after.
 */
#pragma once

#include "bpf/shared/locks.h"
#include "user/analysis/lock_order.h"
#include "user/profile/locks.h"
#include "user/profile/profile.h"

/* Figures that are scaled alike. */
struct lock_tally {
    u64 acquired, contended, released, failed;
    u64 wait_ns, hold_ns;
};

enum {
    TALLY_STEADY,
    TALLY_IN_WINDOW,
    TALLY_WAITS, /* of an audit, which sees them all */
    TALLIES
};

struct lock_state {
    struct lock *shown;
    struct lock_tally tallies[TALLIES];
    struct latency_bucket *waits, *holds; /* sorted vectors */
    struct lock_thread **holders;         /* vector; more than one only for readers */
    struct lock_thread **waiters;         /* vector */
    u32 order_id;                         /* of this lifetime; 0 until the order needs one */
    u32 first_stack, init_stack;
    bool lifetime_is_known, is_robust, checks_owner;
    bool is_internal; /* the runtime's own, which it may well keep when the process ends */
};

struct hold {
    struct lock_state *lock;
    u32 stack, span, recursion;
    u32 set; /* it and the holds before it, or 0 until the order needs that */
    bool is_shared, is_counted;
    u64 since_ns;
    struct thread_times times;
    u64 lock_wait_ns;
};

struct lock_thread {
    u32 id, pid, tid;
    u32 span;
    bool sleeps_are_seen, is_asleep;
    struct hold *holds; /* vector, in the order in which they began */
    u64 lock_wait_ns, woke_at;
    const struct lock_state *blamed_for; /* at its last unlock */
    u32 block_stack;                     /* where it last slept while it held a lock */

    /* What it is waiting for, if anything. */
    struct lock_state *awaited;
    u32 wait_stack;
    u64 waiting_since;
    bool wait_is_shared, wait_is_timed, wait_is_counted;
    bool wait_is_operation;             /* and not just a sleep */
    struct lock_thread *assumed_holder; /* of `awaited`, as the lock's own memory says */
    u64 deadlock_visit;
    bool is_deadlocked;
};

/* An operation, as far as it has got. */
struct lock_action {
    struct lock_thread *thread;
    struct lock_state *lock;
    enum lock_operation operation;
    u32 stack;
    u32 span;   /* what a thread held in another one may have been released unseen */
    u32 period; /* see lock_order.h */
    u8 tally, wait_tally;
    bool is_counted; /* if not, it only keeps the model right */
    u64 time_ns;
    struct thread_times times;
};

struct lock_model {
    struct lock_profile *profile;
    bool sees_only_extents, has_losses;
    struct lock_state **locks;
    struct lock_thread **threads; /* those that have ended too */
    struct lock_state **by_order_id;
    struct lock_order order;
    struct finding_index *findings;
    u64 deadlock_visit;
};

void lock_model_destroy(struct lock_model *model);
struct lock_state *lock_model_add_lock(struct lock_model *model, struct lock identity);
struct lock_thread *lock_model_add_thread(struct lock_model *model, u32 pid, u32 tid);

/* An acquisition that may have to wait. Any other needs only its end. */
void lock_model_begin(struct lock_model *model, const struct lock_action *action);
/* `wait_ns` is negative if the lock was free. */
void lock_model_acquire(struct lock_model *model, const struct lock_action *action, bool succeeded,
                        s64 wait_ns);
void lock_model_release(struct lock_model *model, const struct lock_action *action, bool was_free);
void lock_model_destroy_lock(struct lock_model *model, const struct lock_action *action);
/* Another lock now lies at the same address. */
void lock_model_renew(struct lock_state *lock);

/* What the scheduler tells of a wait whose operation was not seen. */
void lock_model_sleep(const struct lock_action *action);
void lock_model_wake(struct lock_thread *thread, u64 wait_ns, u32 weight);
/* The holder wakes a waiter. Its `times` are what it spent off the CPU during the wait. */
void lock_model_hand_over(struct lock_model *model, const struct lock_action *holder,
                          const struct lock_thread *waiter, u32 weight);

/* Its operations are no longer seen. */
void lock_model_lose_sight(struct lock_thread *thread);
void lock_model_end_thread(struct lock_model *model, struct lock_thread *thread,
                           bool by_its_own_doing);
/* Among a vector of threads, and waits that began before `before_ns`. Returns whether it found a
 * new one. */
bool lock_model_find_deadlocks(struct lock_model *model, struct lock_thread *const *suspects,
                               u64 before_ns);
/* Returns the order's cycles as a vector. */
struct finding *lock_model_find_inversions(struct lock_model *model);

void add_durations(struct latency_bucket **buckets, struct latency_bucket added);
void add_lock_user(struct lock_user **users, struct lock_user added);

/* For both of the model's files. */
void lock_findings_destroy(struct lock_model *model);
struct hold *hold_of(const struct lock_thread *thread, const struct lock_state *lock);
/* Takes over the steps. One like an earlier one only adds to that. */
void add_finding(struct lock_model *model, struct finding finding);
