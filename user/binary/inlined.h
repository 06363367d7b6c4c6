#pragma once

#include "user/binary/lines.h"
#include "user/binary/pattern.h"

/*
 * Appends the lines at which a matching function was inlined into another. In a file with much
 * debug information, the search covers its start and the units that also have the function itself.
 */
void binary_inlined_calls(struct binary *binary, const struct pattern *pattern,
                          struct source_line **calls);
