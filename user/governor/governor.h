/*
 * Decides which probes the budget can pay for. It is told what was spent and how often each probe
 * was hit, and touches nothing itself, so it can be simulated.
 *
 * A *gauge* is a probe or a set of them. A cold one stays in and counts exactly. A hot one is taken
 * out and put back for short windows, and what it counts there is scaled by root calls.
 */
#pragma once

#include "bpf/shared/types.h"

enum gauge_state {
    GAUGE_UNUSED,
    GAUGE_WAITING,
    GAUGE_STEADY,
    GAUGE_HOT
};

struct gauge {
    enum gauge_state state;
    u32 rank; /* waiting gauges go in lowest first */
    double hit_ns;
    bool has_own_allowance; /* it matters enough not to compete with the others */

    u64 hits;           /* when last observed */
    u64 new_hits;       /* since the time before */
    u64 burst_hits;     /* since the load became too high */
    double recent_hits; /* fading over about a second */
    double hits_per_root;
    u32 last_window; /* 0 if there has been none since it became hot */

    /* In root calls: how much of the trace each kind of count stands for. */
    double covered_until, steady_roots, window_roots;
    bool is_active;
    bool is_untried; /* taken to be hot, but not seen to be */
    bool is_exact;   /* steady since the count began */
};

struct governor {
    double budget;
    double credit_ns;
    double roots;  /* root calls so far, counted or estimated */
    bool is_acute; /* the steady gauges cost far too much in the last turn */
    struct gauge *gauges;
    u32 *active; /* the gauges with recent hits; most have none */
    u32 windows;
};

void governor_init(struct governor *governor, double budget);
void governor_destroy(struct governor *governor);
/* Valid until a higher index is asked for. */
struct gauge *governor_gauge(struct governor *governor, u32 index);

/* Once a turn: first each gauge's total hits, then what all of fnbpf has cost. */
void governor_observe(struct governor *governor, u32 index, u64 hits);
void governor_spend(struct governor *governor, double elapsed_ns, double cost_ns);

/* What the steady gauges have cost of the last second or so. */
double governor_steady_load(const struct governor *governor);
/* Whether every probe can stay in, given what it would cost to take the hot ones out. */
bool governor_affords_everything(const struct governor *governor);
/* Makes steady gauges hot until the rest is affordable. Returns whether it changed any. */
bool governor_evict(struct governor *governor);
void governor_make_steady(struct governor *governor, struct gauge *gauge);
void governor_make_hot(struct governor *governor, struct gauge *gauge);

/* Both return a vector of indexes, from `first` on. */
u32 *governor_next_waiting(struct governor *governor, u32 first, u32 max_rank);
u32 *governor_next_window(struct governor *governor, u32 first);
/*
 * A window saw `hits` in all while `window_roots` root calls ran, of which there are `root_rate` a
 * nanosecond. Returns what to multiply its counts by. The gauge may become steady.
 */
double governor_close_window(struct governor *governor, struct gauge *gauge, u64 hits,
                             double window_roots, double root_rate);
/* The window ended before a root call did. */
void governor_void_window(struct governor *governor, struct gauge *gauge, bool was_hit);

/* Counting starts here. */
void governor_restart(struct governor *governor);

struct estimate {
    double count;
    bool is_known, is_exact;
};

struct estimate governor_estimate(const struct governor *governor, const struct gauge *gauge,
                                  double steady_count, double weighted_window_count);
