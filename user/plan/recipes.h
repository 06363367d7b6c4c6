/* Cuts the operations of a run of instructions down to those that a result depends on. */
#pragma once

#include "bpf/shared/recipe.h"

/* As a wanted result: the pending stores, for a recipe that another one follows. */
#define WANT_MEMORY (1UL << R_COUNT)

/* Appends to `recipe` what it takes to compute `wanted` (register bits) and the reports. */
void recipe_slice(const struct recipe_op *ops, u64 wanted, struct recipe_op **recipe);
/* Whether the operations give those when they start from a site's registers. */
bool recipe_gives(const struct recipe_op *ops, u64 wanted);
bool recipe_writes(const struct recipe_op *ops, u32 registers);
/* Runs one operation on the host. Loads see only pending stores. */
void recipe_step_without_memory(struct machine *machine, const struct recipe_op *op);
