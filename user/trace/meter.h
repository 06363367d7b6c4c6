/* What tracing costs the target, and how much CPU time the target gets. */
#pragma once

#include "user/trace/session.h"

/* Costs are kept as they are counted. Traps in short bursts also cool the caches; from `make
 * bench`. */
#define TRUE_COST_FACTOR 1.75

struct meter_reading {
    double elapsed_ns, cost_ns;
};

/* Adds the cost since the last reading to the totals, and returns it with the time that passed. */
struct meter_reading meter_read(struct session *session);
/* The cost since the last reading, without taking one. */
double meter_peek(struct session *session);
/* Over all of the target's threads: their CPU time less the probes' part, and that part. */
double target_own_cpu_ns(struct session *session, double *probe_ns);
/* Updates how busy it has been since the last look. */
void meter_look_at_target(struct session *session);
/* Charges for rewriting so many instructions in the target. */
void meter_charge_patches(struct session *session, size_t count);
void meter_destroy(struct meter *meter);
/* Counts in scheduler ticks, but costs one call however many threads there are. 0 once it is gone.
 */
double process_cpu_ns(pid_t pid);
