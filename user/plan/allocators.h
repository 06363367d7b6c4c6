/* Sites in malloc, mmap and their kin. The call tree may share them, but does not need them. */
#pragma once

#include "bpf/shared/allocators.h"
#include "user/plan/watch.h"

/*
 * Adds sites to the map; `operations` has a bit for each that is wanted. Returns whether the module
 * has a malloc that is now watched.
 */
bool plan_watch_allocators(struct module *module, u32 operations, struct watched_entry **sites);
/* Gives up the sites that `tracking` does not need. */
void plan_unwatch_allocators(struct plan *plan, enum tracking tracking,
                             const struct watched_entry *sites);
