#pragma once

#include "user/base/error.h"
#include "user/profile/profile.h"

/*
 * Fills a new profile with the sum of some captures, with all threads together. What cannot
 * be added up truly is left out, and a note says so.
 */
bool capture_merge(const char *const *paths, size_t count, struct profile *sum,
                   struct error *error);
