#pragma once

#include "user/profile/profile.h"

/* For the number in a struct wait_reason. nullptr outside a system call. */
const char *name_system_call(struct profile *profile, u32 number);
