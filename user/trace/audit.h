/* A lock audit: which processes have their lock functions probed, and what that may cost. */
#pragma once

#include "user/analysis/lock_model.h"
#include "user/trace/session.h"

void audit_create(struct session *session);
void audit_destroy(struct session *session);
/* Gives the lock functions in the program's new modules their sites, at the next commit_plan(). */
void audit_watch(struct session *session, struct program *program);
/* After each commit_plan(). */
void audit_open_spans(struct session *session);
/* Once a turn. Returns how long the next may wait. */
u64 audit_turn(struct session *session);
void audit_stop(struct session *session);
bool audit_has_rested(const struct session *session);
/* What the process's counts of each tally are to be multiplied by. */
double audit_scale(const struct session *session, const struct process *process, int tally);
bool audit_is_estimated(const struct session *session, const struct process *process);

/* For locks.c. */
bool audit_takes(struct session *session, const struct lock_record *record);
void audit_place_action(struct session *session, const struct lock_record *record,
                        bool stack_has_root, struct lock_action *action);
/* `probe_ns` is what the thread had paid for probes at its last one. */
void audit_note_operation(struct session *session, const struct lock_record *record,
                          const struct lock_action *action, u64 *probe_ns);
/* Sleeps at that stack are for no lock. */
void audit_ignore_stack(struct session *session, u64 key);
