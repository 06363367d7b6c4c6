/* What every trace keeps true and the reports rely on, but a file need not. */
#pragma once

#include "user/profile/event.h"
#include "user/profile/profile.h"

/* What is wrong with it, or nullptr. */
const char *profile_flaw(const struct profile *profile);
bool event_is_sound(const struct trace_event *event);
