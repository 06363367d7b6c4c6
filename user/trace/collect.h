/* Reads BPF's maps into the profile once the trace has stopped, or for a snapshot. */
#pragma once

#include "user/trace/session.h"

void collect_tree(struct session *session);
void collect_profile(struct session *session);
