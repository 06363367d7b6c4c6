/* Reads BPF's maps into the profile once the trace has stopped, or for a snapshot. */
#pragma once

#include "user/trace/session.h"

void collect_tree(struct session *session);
/* Only what can be collected without using it up. */
void collect_so_far(struct session *session);
void collect_profile(struct session *session);
