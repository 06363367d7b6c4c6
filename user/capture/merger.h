/* Adds records to a profile by the rules of schema.c. */
#pragma once

#include "user/profile/profile.h"

struct merger;

/* `sum` has no records yet. */
struct merger *merger_create(struct profile *sum);
void merger_destroy(struct merger *merger);

void merger_add_profile(struct merger *merger, const struct profile *profile);
/* Its parent, if it has one, has been added before. All come from one profile. */
void merger_add_context(struct merger *merger, const struct call_node *node);
