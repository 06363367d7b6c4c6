/* Sites in malloc, mmap and their kin. The call tree may share them, but does not need them. */
#pragma once

#include "bpf/shared/allocators.h"
#include "user/plan/plan.h"

struct watched_site {
    u32 key; /* the site */
    struct allocator_site value;
};

/* Adds to the map. Returns whether the module has a malloc that is now watched. */
bool plan_watch_allocators(struct module *module, enum tracking tracking,
                           struct watched_site **sites);
/* Gives up the sites that `tracking` does not need. */
void plan_unwatch_allocators(struct plan *plan, enum tracking tracking,
                             const struct watched_site *sites);
bool site_serves_only_allocations(const struct site *site);
