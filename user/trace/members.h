/* Keeps the followed processes the same as those of a container or cgroup. */
#pragma once

#include "user/trace/session.h"

/* Finds the target and names it in the profile. From then on `session->members` is set. */
bool members_find(struct session *session);
/* Follows the processes that are there. Fails only if none can be traced. */
bool members_attach(struct session *session);
/*
 * Takes in those that joined, lets go of those that left, and stops the trace when none is left.
 * For any target, it keeps the price of a hit in step with the number of processes.
 */
void members_turn(struct session *session);
void members_destroy(struct session *session);
/*
 * To put a site into one process, the kernel visits all that have the file. So with many, each site
 * takes tens of milliseconds, and those that can be spared should be.
 */
bool members_are_many(const struct session *session);

/*
 * For trouble with one process or file. It fails the session and gives false, unless the target
 * has other members to go on with; then it is a note.
 */
bool members_excuse(struct session *session, const struct error *error);
/* The same, and the process gets no probes. */
void members_exclude(struct session *session, struct process *process, const struct error *error);

/* Puts a followed process in the profile, whatever the target is. */
void members_record(struct session *session, const struct process *process);
