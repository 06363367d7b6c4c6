/*
 * Which locks were taken while which others were held, and the cycles of that order that could
 * deadlock: each step is by another thread, each has to wait for the next, and no lock that two of
 * them hold keeps them apart.
 *
 * A lock that was taken before the observation began is unknown until it is released. To keep two
 * steps apart it has to change hands between them, though. So steps from one unbroken *period* of
 * observation are certain, and any others are not.
 */
#pragma once

#include "bpf/shared/types.h"

#define MAX_DEPENDENCIES (1 << 20)
#define MAX_CYCLES 1000

/* `lock` stands for one lifetime of a lock. */
struct order_hold {
    u32 lock, stack;
    u16 is_shared;
    u16 may_be_reused; /* its address, by another lock, without that being seen */
};

struct order_witness {
    u32 thread, period;
    bool is_doubtful; /* it may hold more locks than were seen */
    u64 serial;       /* filled in */
};

struct order_step {
    struct order_hold held, wanted;
    struct order_witness witness;
};

struct order_cycle {
    struct order_step *steps; /* vector; each wants what the next holds */
    bool is_certain;
};

struct lock_order {
    struct held_set *sets;
    struct dependency *dependencies;
    struct order_index *set_index, *dependency_index;
    struct late_gates *late_gates;
    u64 serial;
    u64 left_out; /* acquisitions past MAX_DEPENDENCIES */
    bool gave_up; /* the search for cycles */
};

void lock_order_destroy(struct lock_order *order);
/* The set that has `hold` as well; 0 is the empty one. */
u32 lock_order_with(struct lock_order *order, u32 set, struct order_hold hold);
/* For an acquisition that can wait for ever. */
void lock_order_acquire(struct lock_order *order, u32 set, struct order_hold wanted,
                        struct order_witness witness);
/* The thread releases a lock that it must have held since before the period. */
void lock_order_release_unseen(struct lock_order *order, u32 lock, u32 thread, u32 period);

/* Returns a vector with a shortest cycle through each pair of locks that is on any. */
struct order_cycle *lock_order_cycles(struct lock_order *order);
/* Returns a vector of every step that was seen. */
struct order_step *lock_order_steps(const struct lock_order *order);
