#include "user/governor/governor.h"

#include "user/base/containers.h"

#include <math.h>

/* Of the budget. The rest is for what cannot be measured, such as colder caches. */
#define SPENDABLE 0.45
#define STEADY_SHARE 0.15

#define SECOND_NS 1e9
#define SAVINGS_NS(budget) ((budget) * 0.3 * SECOND_NS) /* so no second costs twice the budget */
#define UNPLUG_NS 30e3

/* Above this load, waiting for the averages to move would cost too much. */
#define ACUTE_LOAD(budget) fmin(4 * (budget), 0.5)
#define RARE_BESIDE_HOTTEST 2000

#define GAUGES_PER_BATCH 64
#define GAUGES_PER_WINDOW 48
#define WINDOW_NS_PER_ROOT 1e6

void governor_init(struct governor *governor, double budget)
{
    *governor = (struct governor){.budget = budget, .credit_ns = SAVINGS_NS(budget)};
}

void governor_destroy(struct governor *governor)
{
    arrfree(governor->gauges);
    arrfree(governor->active);
}

struct gauge *governor_gauge(struct governor *governor, u32 index)
{
    while (arrlenu(governor->gauges) <= index)
        arrput(governor->gauges, (struct gauge){});
    return &governor->gauges[index];
}

#define each_active(gauge, governor)                                                               \
    each (index_, (governor)->active)                                                              \
        for (struct gauge *gauge = &(governor)->gauges[*index_]; gauge; gauge = nullptr)

void governor_observe(struct governor *governor, u32 index, u64 hits)
{
    struct gauge *gauge = &governor->gauges[index];

    if (gauge->state == GAUGE_STEADY && hits > gauge->hits) {
        gauge->new_hits += hits - gauge->hits;
        if (!gauge->is_active)
            arrput(governor->active, index);
        gauge->is_active = true;
    }
    gauge->hits = hits;
}

void governor_spend(struct governor *governor, double elapsed_ns, double cost_ns)
{
    double earned_ns = governor->budget * SPENDABLE * elapsed_ns;
    double fade = exp(-elapsed_ns / SECOND_NS), steady_ns = 0;

    governor->credit_ns =
        fmin(governor->credit_ns + earned_ns - cost_ns, SAVINGS_NS(governor->budget));
    /* No debt is so deep that the trace goes blind for more than a few seconds. */
    governor->credit_ns = fmax(governor->credit_ns, -4 * SAVINGS_NS(governor->budget));
    each_active (gauge, governor)
        steady_ns += (double)gauge->new_hits * gauge->hit_ns;
    governor->is_acute = fmin(steady_ns, cost_ns) > ACUTE_LOAD(governor->budget) * elapsed_ns;
    for (ptrdiff_t i = arrlen(governor->active) - 1; i >= 0; i--) {
        struct gauge *gauge = &governor->gauges[governor->active[i]];

        gauge->recent_hits = gauge->recent_hits * fade + (double)gauge->new_hits;
        gauge->burst_hits = governor->is_acute ? gauge->burst_hits + gauge->new_hits : 0;
        gauge->new_hits = 0;
        gauge->is_active = gauge->recent_hits > 0.1;
        if (!gauge->is_active)
            arrdelswap(governor->active, i);
    }
}

bool governor_affords_everything(const struct governor *governor)
{
    double reserve_ns = 0;

    each_active (gauge, governor)
        reserve_ns += gauge->burst_hits ? UNPLUG_NS : 0;
    return governor->credit_ns > reserve_ns - SAVINGS_NS(governor->budget) / 5;
}

void governor_make_steady(struct governor *governor, struct gauge *gauge)
{
    gauge->state = GAUGE_STEADY;
    gauge->is_untried = false;
    gauge->covered_until = governor->roots;
}

void governor_make_hot(struct governor *governor, struct gauge *gauge)
{
    if (gauge->state == GAUGE_STEADY)
        gauge->steady_roots += governor->roots - gauge->covered_until;
    gauge->covered_until = governor->roots;
    gauge->state = GAUGE_HOT;
    gauge->last_window = 0;
    gauge->is_exact = false;
    gauge->burst_hits = 0;
    gauge->recent_hits = 0;
}

/* The target is barely moving, so hit counts are far below true rates: take all but the rare. */
static bool evict_burst(struct governor *governor)
{
    u64 most = 0;
    bool evicted = false;

    each_active (gauge, governor)
        most = MAX(most, gauge->burst_hits);
    each_active (gauge, governor) {
        if (gauge->state == GAUGE_STEADY && !gauge->has_own_allowance &&
            gauge->burst_hits >= MAX(2, most / RARE_BESIDE_HOTTEST)) {
            governor_make_hot(governor, gauge);
            evicted = true;
        }
    }
    return evicted;
}

static double recent_ns(const struct gauge *gauge)
{
    return gauge->recent_hits * gauge->hit_ns;
}

static int costliest_first(const void *a, const void *b)
{
    return COMPARE(recent_ns(*(struct gauge *const *)b), recent_ns(*(struct gauge *const *)a));
}

double governor_steady_load(const struct governor *governor)
{
    double total_ns = 0;

    each_active (gauge, governor)
        total_ns += gauge->has_own_allowance ? 0 : recent_ns(gauge);
    return total_ns / SECOND_NS;
}

static bool evict_costliest(struct governor *governor)
{
    AUTO_ARRFREE struct gauge **active = nullptr;
    double allowance_ns = governor->budget * STEADY_SHARE * SECOND_NS;
    double total_ns = governor_steady_load(governor) * SECOND_NS;
    bool evicted = false;

    each_active (gauge, governor) {
        /* In a burst it does not wait for the average. */
        if (gauge->has_own_allowance &&
            (recent_ns(gauge) > allowance_ns * 1.5 ||
             (double)gauge->burst_hits * gauge->hit_ns > allowance_ns / 4)) {
            governor_make_hot(governor, gauge);
            evicted = true;
        }
    }
    if (total_ns <= allowance_ns)
        return evicted;
    each_active (gauge, governor) {
        if (gauge->state == GAUGE_STEADY && !gauge->has_own_allowance)
            arrput(active, gauge);
    }
    arrsort(active, costliest_first);
    each (gauge, active) {
        if (total_ns < allowance_ns / 2)
            break;
        total_ns -= recent_ns(*gauge);
        governor_make_hot(governor, *gauge);
    }
    return true;
}

bool governor_evict(struct governor *governor)
{
    bool evicted = governor->is_acute && evict_burst(governor);

    return evict_costliest(governor) || evicted;
}

struct ranked {
    u64 key;
    u32 index;
};

/* A vector of the gauges in that state, longest without a window first, then by rank. */
static struct ranked *in_order(const struct governor *governor, enum gauge_state state, u32 first,
                               u32 max_rank)
{
    struct ranked *ranked = nullptr;

    for (u32 index = first; index < arrlenu(governor->gauges); index++) {
        const struct gauge *gauge = &governor->gauges[index];

        if (gauge->state == state && gauge->rank <= max_rank && gauge->hits_per_root < INFINITY)
            arrput(ranked, ((struct ranked){(u64)gauge->last_window << 32 |
                                                MIN(gauge->rank, 4095) << 20 | index,
                                            index}));
    }
    arrsort(ranked, compare_keys);
    return ranked;
}

u32 *governor_next_waiting(struct governor *governor, u32 first, u32 max_rank)
{
    AUTO_ARRFREE struct ranked *ranked = in_order(governor, GAUGE_WAITING, first, max_rank);
    u32 *batch = nullptr;

    for (ptrdiff_t i = 0; i < MIN(arrlen(ranked), GAUGES_PER_BATCH); i++)
        arrput(batch, ranked[i].index);
    return batch;
}

u32 *governor_next_window(struct governor *governor, u32 first)
{
    AUTO_ARRFREE struct ranked *ranked = in_order(governor, GAUGE_HOT, first, ~0U);
    double ns_per_root = 0;
    u32 *group = nullptr;

    each (entry, ranked) {
        const struct gauge *gauge = &governor->gauges[entry->index];

        ns_per_root += gauge->hits_per_root * gauge->hit_ns;
        if (arrlen(group) == GAUGES_PER_WINDOW || (group && ns_per_root > WINDOW_NS_PER_ROOT))
            break;
        arrput(group, entry->index);
    }
    return group;
}

double governor_close_window(struct governor *governor, struct gauge *gauge, u64 hits,
                             double window_roots, double root_rate)
{
    double stands_for = fmax(governor->roots - gauge->covered_until, window_roots);
    /* As if there had been a few more, so that a lucky window makes nothing steady. */
    double load = (double)(hits + 2) / window_roots * root_rate * gauge->hit_ns;

    if (gauge->is_untried && hits <= 1) {
        governor_make_steady(governor, gauge);
        return 0;
    }
    gauge->is_untried = false;
    gauge->hits_per_root = (double)hits / window_roots;
    gauge->last_window = ++governor->windows;
    gauge->window_roots += stands_for;
    gauge->covered_until = governor->roots;
    if (load < governor->budget * STEADY_SHARE / 8)
        governor_make_steady(governor, gauge);
    return stands_for / window_roots;
}

void governor_void_window(struct governor *governor, struct gauge *gauge, bool was_hit)
{
    gauge->last_window = ++governor->windows;
    if (!was_hit)
        return;
    /* The first time, the fault may have been its neighbours', so it gets a window to itself. */
    gauge->hits_per_root = gauge->hits_per_root * gauge->hit_ns > WINDOW_NS_PER_ROOT
                               ? INFINITY
                               : 2 * WINDOW_NS_PER_ROOT / gauge->hit_ns;
}

void governor_restart(struct governor *governor)
{
    governor->roots = 0;
    each (gauge, governor->gauges) {
        gauge->covered_until = gauge->steady_roots = gauge->window_roots = 0;
        gauge->last_window = 0;
        gauge->is_exact = gauge->state == GAUGE_STEADY;
    }
}

struct estimate governor_estimate(const struct governor *governor, const struct gauge *gauge,
                                  double steady_count, double weighted_window_count)
{
    double steady_roots =
        gauge->steady_roots +
        (gauge->state == GAUGE_STEADY ? governor->roots - gauge->covered_until : 0);
    double uncovered = fmax(governor->roots - steady_roots, 0);

    if (gauge->is_exact)
        return (struct estimate){steady_count, true, true};
    /* What it counted while it was cold says nothing of the time since it became hot. */
    if (gauge->state == GAUGE_HOT && !gauge->last_window)
        return (struct estimate){steady_count + weighted_window_count, false, false};
    if (gauge->window_roots > 0)
        return (struct estimate){
            steady_count + weighted_window_count * uncovered / gauge->window_roots, true, false};
    if (gauge->state == GAUGE_STEADY && steady_roots > 0)
        return (struct estimate){steady_count * governor->roots / steady_roots, true, false};
    return (struct estimate){steady_count, false, false};
}
