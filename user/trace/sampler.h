#pragma once

#include "user/trace/session.h"

#include <linux/perf_event.h>

/* Starts the timer and any PMU on every thread. New threads and children inherit them. */
bool sample_process(struct session *session, pid_t pid);
void stop_sampling(struct session *session);

/*
 * `leader` and `program` may be -1. Returns the event's fd, or -1 with errno set. Whatever was
 * opened is added to `fds`.
 */
int open_perf_event(const struct perf_event_attr *attributes, pid_t tid, int leader, int program,
                    int **fds);
