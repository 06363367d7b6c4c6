/* Holds the search for cycles against trying every way of picking steps. */
#include "tests/unit/unit.h"

#include "user/analysis/lock_order.h"

#define LOCKS 5
#define THREADS 4
#define MAX_NESTING 3
#define MAX_NESTS 7

/* A thread takes these locks in order. */
struct nest {
    u32 thread, count;
    struct order_hold locks[MAX_NESTING];
};

/* Taking lock `at` of a nest, with those before it held. */
struct step {
    const struct nest *nest;
    u32 at;
};

static bool conflict(struct order_hold a, struct order_hold b)
{
    return a.lock == b.lock && !(a.is_shared && b.is_shared);
}

static bool holds_against(struct step step, struct order_hold other)
{
    for (u32 i = 0; i < step.at; i++) {
        if (conflict(step.nest->locks[i], other))
            return true;
    }
    return false;
}

static bool can_coexist(struct step a, struct step b)
{
    for (u32 i = 0; i < a.at; i++) {
        if (holds_against(b, a.nest->locks[i]))
            return false;
    }
    return a.nest->thread != b.nest->thread;
}

static bool can_close(const struct nest *nests, struct step *path, u32 length)
{
    struct order_hold wanted = path[length - 1].nest->locks[path[length - 1].at];

    if (length > 1 && holds_against(path[0], wanted))
        return true;
    each (nest, length < THREADS ? nests : nullptr) {
        for (u32 at = 1; at < nest->count; at++) {
            bool fits = holds_against((struct step){nest, at}, wanted);

            path[length] = (struct step){nest, at};
            for (u32 i = 0; i < length; i++)
                fits &= can_coexist(path[i], path[length]);
            if (fits && can_close(nests, path, length + 1))
                return true;
        }
    }
    return false;
}

static bool can_deadlock(const struct nest *nests)
{
    each (nest, nests) {
        for (u32 at = 1; at < nest->count; at++) {
            if (can_close(nests, (struct step[THREADS]){{nest, at}}, 1))
                return true;
        }
    }
    return false;
}

static struct nest random_nest(u64 *seed)
{
    struct nest nest = {.thread = next_random(seed) % THREADS,
                        .count = 2 + next_random(seed) % (MAX_NESTING - 1)};
    u32 taken = 0;

    for (u32 i = 0; i < nest.count; i++) {
        do
            nest.locks[i].lock = 1 + next_random(seed) % LOCKS;
        while (taken >> nest.locks[i].lock & 1);
        taken |= 1U << nest.locks[i].lock;
        nest.locks[i].is_shared = next_random(seed) % 4 == 0;
    }
    return nest;
}

static void record(struct lock_order *order, const struct nest *nest, u32 period)
{
    u32 set = 0;

    for (u32 i = 0; i < nest->count; i++) {
        if (set)
            lock_order_acquire(order, set, nest->locks[i],
                               (struct order_witness){.thread = nest->thread, .period = period});
        set = lock_order_with(order, set, nest->locks[i]);
    }
}

/* Frees them, and the order. */
static size_t count_cycles(struct lock_order *order, bool certain)
{
    struct order_cycle *cycles = lock_order_cycles(order);
    size_t count = 0;

    each (cycle, cycles) {
        each (step, cycle->steps)
            assert_true(conflict(step->wanted,
                                 (step == &arrlast(cycle->steps) ? cycle->steps : step + 1)->held));
        count += cycle->is_certain == certain;
        arrfree(cycle->steps);
    }
    arrfree(cycles);
    lock_order_destroy(order);
    return count;
}

TEST(a_cycle_is_found_exactly_when_threads_could_deadlock)
{
    u64 seed = 1;
    int deadlocking = 0;

    for (int round = 0; round < 5000; round++) {
        AUTO_ARRFREE struct nest *nests = nullptr;
        struct lock_order order = {};

        for (u64 count = 2 + next_random(&seed) % (MAX_NESTS - 1); count; count--) {
            arrput(nests, random_nest(&seed));
            record(&order, &arrlast(nests), 1);
        }
        assert_int_equal(count_cycles(&order, true) > 0, can_deadlock(nests));
        deadlocking += can_deadlock(nests);
    }
    assert_in_range(deadlocking, 1000, 4000);
}

TEST(steps_from_two_periods_are_never_certain)
{
    for (u32 period = 1; period <= 2; period++) {
        struct lock_order order = {};

        record(&order, &(struct nest){0, 2, {{.lock = 1}, {.lock = 2}}}, 1);
        record(&order, &(struct nest){1, 2, {{.lock = 2}, {.lock = 1}}}, period);
        assert_int_equal(count_cycles(&order, period == 1), 1);
    }
}

TEST(a_ring_of_a_thousand_is_one_cycle)
{
    struct lock_order order = {};

    for (u32 i = 0; i < 1000; i++)
        record(&order, &(struct nest){i, 2, {{.lock = 1 + i}, {.lock = 1 + (i + 1) % 1000}}}, 1);
    assert_int_equal(count_cycles(&order, true), 1);
}

TEST(every_order_under_one_gate_is_searched_in_full)
{
    struct lock_order order = {};

    for (u32 i = 0; i < 200 * 200; i++) {
        if (i / 200 != i % 200)
            record(&order,
                   &(struct nest){
                       i % 8, 3, {{.lock = 1}, {.lock = 2 + i / 200}, {.lock = 2 + i % 200}}},
                   1);
    }
    assert_null(lock_order_cycles(&order));
    assert_false(order.gave_up);
    lock_order_destroy(&order);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cycle_is_found_exactly_when_threads_could_deadlock),
        cmocka_unit_test(steps_from_two_periods_are_never_certain),
        cmocka_unit_test(a_ring_of_a_thousand_is_one_cycle),
        cmocka_unit_test(every_order_under_one_gate_is_searched_in_full)};

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
