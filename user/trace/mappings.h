/* Keeps the history of the target's mappings, from what the kernel reports of each new one. */
#pragma once

#include "user/analysis/mapping_history.h"
#include "user/trace/session.h"

/* With its threads and children to come. */
void mappings_watch(struct session *session, const struct process *process);
/* Often enough for the kernel's buffers not to fill up. */
void mappings_catch_up(struct session *session);
struct mapped mappings_find(struct session *session, const struct process *process, u64 address,
                            u64 time_ns);
void mappings_destroy(struct session *session);
