/* Finds functions by the names that a report shows, since a capture has no symbols. */
#pragma once

#include "user/binary/pattern.h"

struct shown_function {
    const char *function, *module;
    u64 offset;
};

bool pattern_matches_shown(const struct pattern *pattern, const struct shown_function *shown);
