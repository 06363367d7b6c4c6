/* Nothing here recurses, so a tree may be of any depth. */
#include "user/tui/tree.h"

#include "user/base/containers.h"

#include <string.h>

/* In a larger tree, contexts with less than this share of the time start out folded. */
#define SMALL_TREE 200
#define SHARE_TO_OPEN 0.02

static int compare_items(const void *left, const void *right, void *context)
{
    const struct tree *tree = context;
    const struct item *a = &tree->items[*(const u32 *)left], *b = &tree->items[*(const u32 *)right];
    int order = tree->sort_key == BY_SELF    ? COMPARE(b->self_ns, a->self_ns)
                : tree->sort_key == BY_READS ? COMPARE(b->reads, a->reads)
                : tree->sort_key == BY_NAME  ? strverscmp(a->function, b->function)
                : tree->sort_key == BY_CALLS ? COMPARE(b->calls, a->calls)
                                             : 0;

    return order ?: COMPARE(b->total_ns, a->total_ns) ?: COMPARE(b->calls, a->calls) ?: strverscmp(a->site, b->site);
}

static void link_in_order(struct tree *tree)
{
    AUTO_ARRFREE u32 *sorted = nullptr;

    for (u32 i = 0; i < arrlenu(tree->items); i++) {
        tree->items[i].first_child = tree->items[i].last_child = tree->items[i].next = TOP;
        if (i != TOP)
            arrput(sorted, i);
    }
    if (sorted)
        qsort_r(sorted, arrlenu(sorted), sizeof *sorted, compare_items, tree);
    each (index, sorted) {
        struct item *item = &tree->items[*index], *parent = &tree->items[item->parent];

        item->previous = parent->last_child;
        *(item->previous ? &tree->items[item->previous].next : &parent->first_child) = *index;
        parent->last_child = *index;
    }
}

/* In the order of the rows, going round through TOP. */
static u32 item_after(const struct item *items, u32 item, bool descend)
{
    if (descend && items[item].first_child)
        return items[item].first_child;
    while (item != TOP && !items[item].next)
        item = items[item].parent;
    return items[item].next;
}

static u32 item_before(const struct item *items, u32 item)
{
    if (item != TOP && !items[item].previous)
        return items[item].parent;
    for (item = items[item].previous; items[item].last_child;)
        item = items[item].last_child;
    return item;
}

/* The first answer is kept, so that rows do not open and close as a live tree changes. */
bool tree_is_open(struct tree *tree, u32 index)
{
    const struct item *item = &tree->items[index];

    if (!item->first_child)
        return false;
    if (hmgeti(tree->is_open, item->key) < 0)
        hmput(tree->is_open, item->key,
              arrlen(tree->items) <= SMALL_TREE || item->parent == TOP ||
                  (double)item->total_ns > (double)tree->items[TOP].total_ns * SHARE_TO_OPEN);
    return hmget(tree->is_open, item->key);
}

/* If no row has the key, the selection stays where it is on the screen. */
static void list_rows(struct tree *tree, u64 selected_key)
{
    arrclear(tree->rows);
    for (u32 item = tree->items[TOP].first_child; item != TOP;
         item = item_after(tree->items, item, tree_is_open(tree, item))) {
        if (tree->items[item].key == selected_key)
            tree->selected = arrlen(tree->rows);
        arrput(tree->rows, item);
    }
    tree->selected = MAX(MIN(tree->selected, arrlen(tree->rows) - 1), 0);
}

u32 tree_selection(const struct tree *tree)
{
    return arrlen(tree->rows) ? tree->rows[tree->selected] : TOP;
}

void tree_show(struct tree *tree, struct scene *scene)
{
    u64 selected_key = tree->scene ? tree->items[tree_selection(tree)].key : 0;

    scene_destroy(tree->scene);
    tree->scene = scene;
    tree->items = scene->items;
    link_in_order(tree);
    tree_mark_matches(tree);
    list_rows(tree, selected_key);
}

void tree_destroy(struct tree *tree)
{
    scene_destroy(tree->scene);
    arrfree(tree->rows);
    hmfree(tree->is_open);
}

void tree_select(struct tree *tree, u32 item)
{
    if (item == TOP)
        return;
    for (u32 above = tree->items[item].parent; above != TOP; above = tree->items[above].parent)
        hmput(tree->is_open, tree->items[above].key, true);
    list_rows(tree, tree->items[item].key);
}

void tree_sort(struct tree *tree, enum sort_key key)
{
    tree->sort_key = key;
    link_in_order(tree);
    tree_select(tree, tree_selection(tree));
}

void tree_set_open(struct tree *tree, bool open, u32 nearest, u32 farthest)
{
    const struct item *items = tree->items;
    u32 start = tree_selection(tree), end = item_after(items, start, false);

    for (u32 item = start; item != end;) {
        u32 level = items[item].depth - items[start].depth;

        if (level >= nearest && items[item].first_child)
            hmput(tree->is_open, items[item].key, open);
        item = item_after(items, item, level < farthest);
    }
    list_rows(tree, items[start].key);
}

void tree_mark_matches(struct tree *tree)
{
    tree->matches = 0;
    each (item, tree->items) {
        item->matches =
            *tree->search && item != &tree->items[TOP] &&
            (strcasestr(item->function, tree->search) || strcasestr(item->site, tree->search));
        tree->matches += item->matches;
    }
}

u32 tree_next_match(const struct tree *tree, u32 from, bool forwards)
{
    if (!tree->matches)
        return TOP;
    do
        from = forwards ? item_after(tree->items, from, true) : item_before(tree->items, from);
    while (!tree->items[from].matches);
    return from;
}
