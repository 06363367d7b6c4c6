#pragma once

#include "user/trace/session.h"

/* Fills in the profile's root calls. Its tree must be finished, to compare them with. */
void collect_root_calls(struct session *session);
