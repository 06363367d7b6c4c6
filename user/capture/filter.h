/* Narrows a finished profile as -f, -N and -D narrow a trace. */
#pragma once

#include "user/base/error.h"
#include "user/binary/pattern.h"
#include "user/profile/profile.h"

struct filter {
    const struct pattern *roots, *leaves; /* vectors */
    u32 max_depth;
};

/* Fails if one of the roots is nowhere in the tree. */
bool filter_profile(struct profile *profile, const struct filter *filter, struct error *error);
