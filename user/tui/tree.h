/* The order, the folds, the search and the selection, which outlast each scene. */
#pragma once

#include "user/tui/scene.h"

enum sort_key {
    BY_TOTAL,
    BY_SELF,
    BY_READS,
    BY_NAME,
    BY_CALLS,
    SORT_KEYS
};

struct tree {
    struct scene *scene;
    struct item *items; /* the scene's */
    u32 *rows;          /* vector of the items that are not folded away */
    ptrdiff_t selected; /* a row */
    enum sort_key sort_key;
    char search[256];
    u32 matches;
    struct {
        u64 key;
        bool value;
    } *is_open;
};

/* Takes the scene over. */
void tree_show(struct tree *tree, struct scene *scene);
void tree_destroy(struct tree *tree);

/* TOP if there are no rows. */
u32 tree_selection(const struct tree *tree);
/* Unfolds what hides it. Does nothing for TOP. */
void tree_select(struct tree *tree, u32 item);
void tree_sort(struct tree *tree, enum sort_key key);

bool tree_is_open(struct tree *tree, u32 item);
/* Those below the selection by `nearest` to `farthest` levels, where 0 is itself. */
void tree_set_open(struct tree *tree, bool open, u32 nearest, u32 farthest);

/* After `search` has changed. */
void tree_mark_matches(struct tree *tree);
/* The match after or before an item, going round; TOP if there is none. */
u32 tree_next_match(const struct tree *tree, u32 from, bool forwards);
