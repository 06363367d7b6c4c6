/* What the view shows of one profile. It shares only the profile's strings. */
#pragma once

#include "user/report/report.h"

#define TOP 0 /* the item that stands above the roots */

struct item {
    u64 key; /* the same for the same context in every profile of a trace */
    const char *function, *site;
    u32 parent, depth;
    u32 tid; /* of a root, if the profile is split by thread */
    u64 calls, total_ns, total_error_ns, self_ns, self_error_ns, reads;
    bool estimated, counted, recursive;
    /* The tree fills in the rest. */
    bool matches;
    u32 first_child, last_child, previous, next; /* TOP if there is none */
};

struct scene {
    struct item *items; /* vector, parents before children */
    u64 reads;
    bool has_notes;
    char **report; /* vector of the lines of the text report */
};

struct scene *scene_create(const struct profile *profile, struct text_layout layout);
void scene_destroy(struct scene *scene);
