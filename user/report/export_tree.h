/*
 * What the exports share: a profile's calls, or an audit's waits, as one tree of stacks with
 * numbered functions, and as a call graph. Nothing here recurses, so any depth will do.
 */
#pragma once

#include "user/profile/profile.h"

/* For formats that repeat a context's whole stack, and would otherwise grow with its square. */
#define MAX_EXPORTED_FRAMES 256
#define OMITTED_FRAMES "[more frames]"

enum export_metric {
    METRIC_TIME,
    METRIC_CALLS,
    METRIC_ESTIMATED_CALLS,
    /* An audit has none of the rest. */
    METRIC_READS,
    METRIC_TIME_ERROR,
    EXPORT_METRICS
};

struct metric_name {
    const char *name, *description;
    bool is_time; /* in nanoseconds; else a count */
};

struct export_figures {
    u64 own[EXPORT_METRICS], total[EXPORT_METRICS];
    u64 total_error_ns; /* closer than the sum of its parts' errors */
    bool estimated, is_uncounted;
};

struct export_site {
    char *file; /* without a line, the site's whole text */
    u32 line;   /* 0: none */
};

struct export_function {
    const char *name, *module;
    u64 offset;
    u32 definition; /* a site; known only for roots */
    bool is_root;
    struct export_figures figures;
};

struct export_node {
    u32 function, site; /* the site is in the parent's function */
    u32 parent, first_child, last_child, next_sibling;
    u32 depth;         /* 1 for a root */
    bool is_outermost; /* no ancestor has its function */
    struct export_figures figures;
};

/* In each vector, element 0 stands for none. Node 0 is above the roots and holds the sums. */
struct export_tree {
    struct export_node *nodes; /* parents before children */
    struct export_function *functions;
    struct export_site *sites;
    const struct metric_name *metrics;
    int metric_count;
    bool shows_waits; /* its leaves are locks */
};

enum export_grain {
    BY_FUNCTION, /* calls from several sites of one caller are one node */
    BY_SITE
};

struct export_tree export_tree_create(const struct profile *profile, enum export_grain grain);
void export_tree_destroy(struct export_tree *tree);
/* Depth first, from 0 until it returns 0. */
u32 export_tree_next(const struct export_tree *tree, u32 node);

struct export_edge {
    u32 caller, callee, site;
    u64 calls;
    struct export_figures figures;
};

/* A vector, in the order of the callers. */
struct export_edge *export_edges(const struct export_tree *tree);
/* A vector of at most `limit` functions: roots, then the rest, each longest first. */
u32 *export_heaviest_functions(const struct export_tree *tree, size_t limit);

/* A title, then what a reader should know about the figures. For free_strings(). */
char **export_remarks(const struct profile *profile);

/* Numbers distinct keys from 1, in the order in which they come. */
struct numbering {
    struct numbered_key {
        u64 first, second;
    } key;
};

/* The map is for hmfree(). `is_new` may be nullptr. */
u32 number_of(struct numbering **map, u64 first, u64 second, bool *is_new);
