/* What is on the screen, and what keys do to it. */
#pragma once

#include "user/tui/terminal.h"
#include "user/tui/tree.h"

enum page {
    PAGE_TREE,
    PAGE_REPORT,
    PAGE_HELP
};

struct view {
    struct tree tree;
    enum page page;
    ptrdiff_t first_row, first_line; /* of the tree, and of the other pages */
    int page_height;
    bool is_live, is_typing, is_stale, has_quit;
};

void view_draw(struct view *view);
void view_press(struct view *view, struct key key);
/* Ends with nullptr. */
extern const char *const help_lines[];
