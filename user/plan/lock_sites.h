/* The sites of a lock audit. */
#pragma once

#include "user/plan/watch.h"

struct lock_watch {
    struct watched_entry *sites;
    struct {
        u32 key; /* an entry site */
        const char *value;
    } *names;
    bool wants_every_result; /* of unlocking too */
    bool only_imported;      /* to save sites */
};

/* Returns whether the module has any lock function. */
bool plan_watch_locks(struct module *module, struct lock_watch *watch);
/* What the function does, by any of its names. */
u8 lock_operation_of(const struct function *function);
