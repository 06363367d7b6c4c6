/* Turns the runs of an exact trace into accesses. */
#pragma once

#include "user/trace/session.h"

void exact_take_runs(struct session *session, const struct run_event *event, size_t size);
