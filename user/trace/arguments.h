/* The roots' arguments and results, for --args. */
#pragma once

#include "user/trace/session.h"

enum values_wanted {
    VALUES_AT_ENTRY = 1,
    VALUES_AT_RETURN = 2,
    ALL_VALUES = VALUES_AT_ENTRY | VALUES_AT_RETURN
};

/* For the roots that are new, before their sites are placed. */
void arguments_plan(struct session *session);
/* A vector. Its names are the profile's, but its texts are its own. */
struct named_value *arguments_describe(struct session *session, const struct values_part *part,
                                       enum values_wanted wanted);
void arguments_destroy(struct session *session);
