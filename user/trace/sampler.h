#pragma once

#include "user/trace/session.h"

/* Starts the timer on every thread of the process. New threads and children inherit it. */
bool sample_process(struct session *session, pid_t pid);
void stop_sampling(struct session *session);
