/* Samples of loads from PEBS or IBS. */
#pragma once

#include "user/trace/session.h"

/* Tries the PMU on fnbpf itself. Returns READS_TIMER unless it gives true samples. */
enum read_source pmu_try(struct session *session, struct error *why_not);
/* Settles between the PMU and the timer. Fails if the PMU was asked for and does not work. */
bool choose_sampled_reads(struct session *session);

/* The rest do nothing unless the PMU has passed its trial. */

/* New threads and children inherit the events. */
void pmu_sample_thread(struct session *session, pid_t tid);
/* Pauses the events for as long as they have overspent their share of the budget. */
void pmu_keep_to_budget(struct session *session);
void pmu_stop(struct session *session);
