/* The formats of other tools. docs/exports.md says what each holds. */
#pragma once

#include "user/base/error.h"
#include "user/report/report.h"

void report_folded(FILE *out, const struct profile *profile);
void report_pprof(FILE *out, const struct profile *profile);
void report_dot(FILE *out, const struct profile *profile);
void report_callgrind(FILE *out, const struct profile *profile);
void report_prometheus(FILE *out, const struct profile *profile);
bool report_hpctoolkit(const char *folder, const struct profile *profile, struct error *error);

/* Without events: the tree, laid out as if it were a timeline. */
void report_perfetto(FILE *out, const struct profile *profile);
/* With events. Nothing is written before the first of them. */
struct event_sink timeline_open(FILE *out);
/* Adds what only the profile knows, or its tree if no event came. nullptr for a trace that failed.
 */
void timeline_close(struct event_sink sink, const struct profile *profile);
