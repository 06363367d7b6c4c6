/* The governor against simulated programs, whose true counts and costs are known. */
#include "tests/unit/unit.h"

#include "user/governor/governor.h"

#include <math.h>

#define BUDGET 0.05
#define SITES 300
#define TURN_NS 10e6
#define WINDOW_NS 2e6
#define HIT_NS 2000
#define SECONDS 30

struct simulation {
    struct governor governor;
    double root_ns;         /* how long a root call takes without probes */
    double per_root[SITES]; /* how often each site is hit in one */
    double hits[SITES], truth[SITES], steady[SITES], windowed[SITES];
    double elapsed_ns, cost_by_second[SECONDS + 1];
};

static bool is_in(const u32 *group, u32 site)
{
    each (member, group) {
        if (*member == site)
            return true;
    }
    return false;
}

/* Runs the program for a time with the steady sites and `group` in. Returns its root calls. */
static double run(struct simulation *simulation, double ns, const u32 *group)
{
    struct governor *governor = &simulation->governor;
    double probe_ns = 0, roots;

    for (u32 site = 0; site < SITES; site++) {
        if (governor->gauges[site].state == GAUGE_STEADY || is_in(group, site))
            probe_ns += simulation->per_root[site] * HIT_NS;
    }
    roots = ns / (simulation->root_ns + probe_ns);
    governor->roots += roots;
    for (u32 site = 0; site < SITES; site++) {
        double hits = roots * simulation->per_root[site];

        simulation->truth[site] += hits;
        if (governor->gauges[site].state != GAUGE_STEADY)
            continue;
        simulation->steady[site] += hits;
        simulation->hits[site] += hits;
        governor_observe(governor, site, (u64)simulation->hits[site]);
    }
    simulation->cost_by_second[(int)(simulation->elapsed_ns / 1e9)] += roots * probe_ns;
    simulation->elapsed_ns += ns;
    governor_spend(governor, ns, roots * probe_ns);
    return roots;
}

static void take_turn(struct simulation *simulation)
{
    struct governor *governor = &simulation->governor;
    AUTO_ARRFREE u32 *group = nullptr;
    double roots;

    run(simulation, TURN_NS, nullptr);
    governor_evict(governor);
    group = governor->credit_ns > 0 ? governor_next_window(governor, 0) : nullptr;
    roots = group ? run(simulation, WINDOW_NS, group) : 0;
    each (site, group) {
        double hits = roots * simulation->per_root[*site];

        simulation->windowed[*site] +=
            hits * governor_close_window(governor, &governor->gauges[*site], llround(hits), roots,
                                         1 / simulation->root_ns);
    }
}

static void simulate(struct simulation *simulation, u64 *seed)
{
    governor_init(&simulation->governor, BUDGET);
    for (u32 site = 0; site < SITES; site++) {
        struct gauge *gauge = governor_gauge(&simulation->governor, site);

        gauge->hit_ns = HIT_NS;
        governor_make_steady(&simulation->governor, gauge);
        simulation->per_root[site] =
            next_random(seed) % 3 ? 0 : pow(10, -(double)(next_random(seed) % 400) / 100);
    }
    simulation->per_root[0] = 1.0 / 20000;
    governor_restart(&simulation->governor);
    /* Nearly idle, then saturated, then at a tenth of that. */
    while (simulation->elapsed_ns < SECONDS * 1e9) {
        simulation->root_ns = simulation->elapsed_ns < 3e9    ? 1e8
                              : simulation->elapsed_ns < 20e9 ? 2e3
                                                              : 2e4;
        take_turn(simulation);
    }
}

TEST(a_changing_load_stays_in_budget_and_is_counted)
{
    for (u64 program = 0; program < 10; program++) {
        struct simulation simulation = {};
        double total_ns = 0;

        simulate(&simulation, &(u64){program});
        for (int second = 0; second < SECONDS; second++) {
            assert_true(simulation.cost_by_second[second] < 2 * BUDGET * 1e9);
            total_ns += simulation.cost_by_second[second];
        }
        assert_true(total_ns < BUDGET * SECONDS * 1e9);
        for (u32 site = 0; site < SITES; site++) {
            struct estimate estimate =
                governor_estimate(&simulation.governor, &simulation.governor.gauges[site],
                                  simulation.steady[site], simulation.windowed[site]);

            assert_true(estimate.is_known);
            assert_true(estimate.is_exact || site);
            assert_true(fabs(estimate.count - simulation.truth[site]) <=
                        (estimate.is_exact ? 0 : simulation.truth[site] / 100));
        }
        governor_destroy(&simulation.governor);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_changing_load_stays_in_budget_and_is_counted)};

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
