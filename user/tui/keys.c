#include "user/base/containers.h"
#include "user/tui/view.h"

#include <limits.h>
#include <string.h>
#include <wchar.h>

#define ESCAPE 27
#define DELETE 127
#define CONTROL(letter) ((letter) & 31)
/* Apart from every character. */
#define SPECIAL(code) (-(code))

const char *const help_lines[] = {
    "↑ ↓  k j        move; PgUp PgDn by a page, Home End to either end",
    "Enter  Space    fold or unfold",
    "← →             fold, or go to the caller; unfold",
    "c e             collapse or expand the callees",
    "C E             collapse or expand everything below",
    "u               go up to the caller",
    "l               go to the longest callee",
    "n p             go to the next or previous sibling",
    "/               search functions and call sites; Esc clears",
    "N P  > <        go to the next or previous match",
    "s               sort by the next column",
    "r R             the report: reads, locks, slow calls and notes",
    "g G             back to the tree",
    "h ?             this help",
    "Ctrl-L          draw the screen again",
    "q               quit; a running trace stops and prints its report",
    "",
    "~   an estimate, or a time that may be off by more than 10%",
    "?   seen in samples, but not counted",
    "↻   recursion: its time and callees are in the row of that name above",
    nullptr};

static void search(struct tree *tree)
{
    u32 selection = tree_selection(tree);

    tree_mark_matches(tree);
    if (!tree->items[selection].matches)
        tree_select(tree, tree_next_match(tree, selection, true));
}

static void type(struct view *view, int key)
{
    char *text = view->tree.search;
    size_t length = strlen(text);

    if (key == '\r' || key == '\n' || key == SPECIAL(KEY_ENTER)) {
        view->is_typing = false;
        search(&view->tree);
        return;
    }
    if (key == ESCAPE || key == CONTROL('u')) {
        view->is_typing = key != ESCAPE;
        length = 0;
    } else if (key == DELETE || key == '\b' || key == SPECIAL(KEY_BACKSPACE)) {
        while (length && (text[--length] & 0xc0) == 0x80)
            continue;
    } else if (key > 0 && wcwidth(key) > 0 && length + MB_LEN_MAX < sizeof view->tree.search) {
        length += wcrtomb(text + length, key, &(mbstate_t){});
    }
    text[length] = '\0';
    tree_mark_matches(&view->tree);
}

static int rows_to_move(const struct view *view, int key)
{
    switch (key) {
    case 'j':
    case SPECIAL(KEY_DOWN):
        return 1;
    case 'k':
    case SPECIAL(KEY_UP):
        return -1;
    case SPECIAL(KEY_NPAGE):
        return view->page_height;
    case SPECIAL(KEY_PPAGE):
        return -view->page_height;
    case SPECIAL(KEY_END):
        return INT_MAX;
    case SPECIAL(KEY_HOME):
        return -INT_MAX;
    default:
        return 0;
    }
}

static u32 longest_child(const struct item *items, u32 parent)
{
    u32 longest = items[parent].first_child;

    for (u32 child = longest; child; child = items[child].next)
        longest = items[child].total_ns > items[longest].total_ns ? child : longest;
    return longest;
}

static void press_in_tree(struct view *view, int key)
{
    struct tree *tree = &view->tree;
    u32 selection = tree_selection(tree);
    const struct item *item = &tree->items[selection];
    bool is_open = tree_is_open(tree, selection);

    if (key == '\r' || key == '\n' || key == ' ' || key == SPECIAL(KEY_ENTER))
        tree_set_open(tree, !is_open, 0, 0);
    else if (key == SPECIAL(KEY_RIGHT) || (key == SPECIAL(KEY_LEFT) && is_open))
        tree_set_open(tree, key == SPECIAL(KEY_RIGHT), 0, 0);
    else if (key == 'c' || key == 'C')
        tree_set_open(tree, false, 1, key == 'c' ? 1 : UINT_MAX);
    else if (key == 'e' || key == 'E')
        tree_set_open(tree, true, 0, key == 'e' ? 1 : UINT_MAX);
    else if (key == 'u' || key == SPECIAL(KEY_LEFT))
        tree_select(tree, item->parent);
    else if (key == 'l')
        tree_select(tree, longest_child(tree->items, selection));
    else if (key == 'n' || key == 'p')
        tree_select(tree, key == 'n' ? item->next : item->previous);
    else if (key == 'N' || key == '>' || key == 'P' || key == '<')
        tree_select(tree, tree_next_match(tree, selection, key == 'N' || key == '>'));
    else if (key == 's')
        tree_sort(tree, (tree->sort_key + 1) % SORT_KEYS);
    else if (key == '/' || key == ESCAPE) {
        type(view, ESCAPE);
        view->is_typing = key == '/';
    }
}

static void toggle_page(struct view *view, enum page page)
{
    view->page = view->page == page ? PAGE_TREE : page;
    view->first_line = 0;
}

void view_press(struct view *view, struct key pressed)
{
    int key = pressed.is_special ? SPECIAL((int)pressed.code) : (int)pressed.code;
    int move = rows_to_move(view, key);
    struct tree *tree = &view->tree;

    view->is_stale = true;
    if (view->is_typing)
        type(view, key);
    else if (key == 'q')
        view->has_quit = true;
    else if (key == CONTROL('l'))
        clearok(curscr, true);
    else if (key == 'h' || key == '?')
        toggle_page(view, PAGE_HELP);
    else if (key == 'r' || key == 'R')
        toggle_page(view, PAGE_REPORT);
    else if (move && (view->page != PAGE_TREE || !arrlen(tree->rows)))
        view->first_line = MAX(view->first_line + move, 0);
    else if (move)
        tree->selected = MAX(MIN(tree->selected + move, arrlen(tree->rows) - 1), 0);
    else if (view->page == PAGE_TREE)
        press_in_tree(view, key);
    else if (key == 'g' || key == 'G' || key == ESCAPE)
        view->page = PAGE_TREE;
}
