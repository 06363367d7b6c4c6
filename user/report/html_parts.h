/* The short lists of the page, as its scripts read them. Each is cut off at a limit. */
#pragma once

#include "user/profile/profile.h"

#include <jansson.h>

json_t *describe_locks_for_page(const struct profile *profile);
json_t *describe_slowest_for_page(const struct root_calls *calls);
