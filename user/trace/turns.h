/* Waits for whatever happens next, and deals with it. */
#pragma once

#include "user/base/clock.h"
#include "user/trace/session.h"

#define TURN_NS (10 * MILLISECOND)

#define NOT_A_PROCESS 0 /* as epoll's data, where a process has its index */

void take_turn(struct session *session, u64 longest_wait_ns);
void release_held_threads(struct session *session);
void read_signals(struct session *session);
/* One turn, and then whatever keeps the trace within its budget and tunes its plan. */
void take_full_turn(struct session *session);
