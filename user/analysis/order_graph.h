/* What lock_order.c records and lock_cycles.c searches. */
#pragma once

#include "user/analysis/lock_order.h"

struct held_set {
    u32 rest; /* the set without the latest */
    struct order_hold latest;
};

struct dependency {
    u32 set;
    struct order_hold wanted;
    struct order_witness *witnesses; /* vector, one for each thread */
};

struct late_gate {
    u32 lock;
    u64 serial; /* it was held at every step before this one */
};

struct late_gates {
    u64 key; /* thread and period */
    struct late_gate *value;
};

static inline u64 late_gate_key(u32 thread, u32 period)
{
    return (u64)thread << 32 | period;
}

/* An order is taken from only so many of the locks that a thread holds, the latest ones. */
#define MAX_ORDERED_HOLDS 64

#define each_ordered_set(set, order, dependency)                                                   \
    for (u32 set = (dependency)->set, count_ = 0; set && count_ < MAX_ORDERED_HOLDS;               \
         set = (order)->sets[set].rest, count_++)
