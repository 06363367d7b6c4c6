#include "user/analysis/order_graph.h"

#include "user/base/containers.h"

#define MAX_WITNESSES 64

struct order_index {
    struct held_set key;
    u32 value;
};

void lock_order_destroy(struct lock_order *order)
{
    each (dependency, order->dependencies)
        arrfree(dependency->witnesses);
    for (ptrdiff_t i = 0; i < hmlen(order->late_gates); i++)
        arrfree(order->late_gates[i].value);
    arrfree(order->sets);
    arrfree(order->dependencies);
    hmfree(order->set_index);
    hmfree(order->dependency_index);
    hmfree(order->late_gates);
}

static bool is_full(const struct lock_order *order)
{
    return arrlen(order->dependencies) >= MAX_DEPENDENCIES ||
           arrlen(order->sets) >= 2L * MAX_DEPENDENCIES;
}

u32 lock_order_with(struct lock_order *order, u32 set, struct order_hold hold)
{
    struct held_set key = {set, hold};
    u32 id = hmget(order->set_index, key);

    if (id || is_full(order))
        return id;
    if (!order->sets)
        arrput(order->sets, (struct held_set){});
    id = arrlen(order->sets);
    arrput(order->sets, key);
    hmput(order->set_index, key, id);
    return id;
}

static void add_witness(struct dependency *dependency, struct order_witness witness)
{
    struct order_witness *oldest = dependency->witnesses;

    each (known, dependency->witnesses) {
        if (known->thread == witness.thread) {
            *known = witness; /* the later one has fewer unseen locks */
            return;
        }
        oldest = known->serial < oldest->serial ? known : oldest;
    }
    if (arrlen(dependency->witnesses) < MAX_WITNESSES)
        arrput(dependency->witnesses, witness);
    else
        *oldest = witness;
}

void lock_order_acquire(struct lock_order *order, u32 set, struct order_hold wanted,
                        struct order_witness witness)
{
    struct held_set key = {set, wanted};
    u32 number = hmget(order->dependency_index, key);

    if (!number && is_full(order)) {
        order->left_out++;
        return;
    }
    if (!number) {
        arrput(order->dependencies, ((struct dependency){.set = set, .wanted = wanted}));
        number = arrlen(order->dependencies);
        hmput(order->dependency_index, key, number);
    }
    witness.serial = ++order->serial;
    add_witness(&order->dependencies[number - 1], witness);
}

void lock_order_release_unseen(struct lock_order *order, u32 lock, u32 thread, u32 period)
{
    u64 key = late_gate_key(thread, period);
    struct late_gate *gates = hmget(order->late_gates, key);

    each (gate, gates) {
        if (gate->lock == lock) {
            gate->serial = ++order->serial;
            return;
        }
    }
    arrput(gates, ((struct late_gate){lock, ++order->serial}));
    hmput(order->late_gates, key, gates);
}

struct order_step *lock_order_steps(const struct lock_order *order)
{
    struct order_step *steps = nullptr;

    each (dependency, order->dependencies) {
        each_ordered_set(set, order, dependency)
            arrput(steps, ((struct order_step){order->sets[set].latest, dependency->wanted,
                                               dependency->witnesses[0]}));
    }
    return steps;
}
