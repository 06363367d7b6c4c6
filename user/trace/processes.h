/* The processes that are followed. */
#pragma once

#include "user/trace/session.h"

/* nullptr if it has already exited. */
struct process *process_follow(struct session *session, pid_t pid);
struct process *process_follow_child(struct session *session, pid_t pid, pid_t parent,
                                     bool borrows_memory);
struct process *process_with_pid(struct session *session, pid_t pid);
/* After its exit or exec. What is needed to name its addresses stays. */
void process_retire(struct session *session, struct process *process);
void process_destroy(struct process *process);

/* Finds out which program it runs. */
bool process_identify(struct session *session, struct process *process, struct error *error);
void process_read_mappings(struct process *process);
/* Reads the list of libraries again. */
void process_refresh(struct session *session, struct process *process);

const struct loaded_module *process_module_at(const struct process *process, u64 address);
/* The module is nullptr if the address is in no loaded file. */
struct location process_locate(const struct process *process, u64 address);
/* For plan_settings. */
bool process_read_slot(void *session, struct module *module, u64 slot, struct location *target);
