/* Turns the runs of an exact trace into accesses and blocks. */
#pragma once

#include "user/trace/session.h"

void exact_take_runs(struct session *session, const struct run_event *event);
/* At the end. */
void exact_count_blocks(struct session *session);
