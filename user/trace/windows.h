/* Hot sites go in for a moment at a time. What they count then stands for the time between. */
#pragma once

#include "user/trace/session.h"

/* Returns false if nothing is hot. */
bool run_next_window(struct session *session);
/* Measures a hot root's rate, and now and then its latency. */
void run_root_windows(struct session *session);

void begin_estimating_roots(struct session *session);
/* Adds the root calls since the last estimate, at the last rate that was measured. */
void estimate_roots(struct session *session);
void restart_root_estimates(struct session *session);
