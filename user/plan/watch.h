/*
 * A watched function gets a site at its entry, for the arguments, and sites ahead of its returns,
 * for the result. These have recipes of their own and the function gets no needs, so no call of the
 * tree comes to rely on an exit that may be taken out again.
 */
#pragma once

#include "bpf/shared/watched.h"
#include "user/plan/plan.h"

struct watched_entry {
    u32 key; /* the site */
    struct watched_site value;
};

struct watch {
    struct watched_entry **sites; /* a map */
    struct function **covered;    /* a vector, for the caller to free */
    u8 tracking;                  /* for the sites of the function in hand */
};

/*
 * Returns the first cheap node at which the arguments are still there, else the first of any, or
 * NO_NODE. `used` has a bit for each argument. Fills in where they are.
 */
s32 watch_choose_entry(struct function *function, u32 used, struct watched_site *chosen);
struct watched_site *watch_site(struct watch *watch, struct function *function, u32 id);
/* Also those of the functions that it jumps to. */
void watch_exits(struct watch *watch, struct function *function);
