/*
 * Starting a command, and holding a new process until it has its probes.
 *
 * ptrace does the holding, but only from just before a fork or exec until just after it. At all
 * other times the command is not traced that way, so it can use ptrace itself.
 */
#pragma once

#include "user/base/error.h"

#include <signal.h>
#include <sys/types.h>

struct launch {
    pid_t pid;
    int gate; /* closing it lets the command run; its exec reports a failure through it */
    bool has_exited;
    int exit_status; /* as a shell would give it */
};

/* Forks a child that waits for launch_release(). */
bool launch_prepare(struct launch *launch, char *const *command, const sigset_t *signal_mask,
                    struct error *error);
bool launch_release(struct launch *launch, const char *command, struct error *error);

/* The thread, and the child that it makes, will stop at its next fork or exec. */
void hold_at_next_fork(pid_t tid);

struct held {
    pid_t tid;
    int signal;
    bool is_newborn;
    bool is_job_control; /* the stop has to outlast the hold */
};

/* Notes the command's exit. Returns false when no thread is stopped; waits only if `block`. */
bool launch_next_held(struct launch *launch, bool block, struct held *held);
void held_release(const struct held *held, bool hold_again);
