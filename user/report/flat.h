/* Reports by function, not by context: of one profile, and of the change between two. */
#pragma once

#include "user/profile/flat.h"
#include "user/report/report.h"

void report_flat_text(FILE *out, const struct profile *profile, struct text_layout layout);
void report_flat_json(FILE *out, const struct profile *profile);

enum side {
    BEFORE,
    AFTER,
    SIDES
};

/* Neither is split by thread. */
void report_diff_text(FILE *out, const struct profile *const *profiles, struct text_layout layout);
void report_diff_json(FILE *out, const struct profile *const *profiles);

struct json;

/* These write members of a JSON object that is open, with no comma before or after them. */
void write_flat_figures(FILE *out, const struct flat_function *flat);
void write_trace_summary(struct json *json, const struct profile *profile);
