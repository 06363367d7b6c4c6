/* Only the rows on the screen are looked at. A small terminal loses the least useful parts first.
 */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/text_parts.h"
#include "user/tui/view.h"

#include <string.h>
#include <wchar.h>

#define HEADLINE_LINES 2
#define ROOMY_HEIGHT 10
#define BAR_WIDTH 8
#define COLUMNS_FOR_BARS 100
#define INDENT 2
#define ROOM_FOR_NAME 24

static const struct column {
    enum sort_key key;
    const char *heading;
    int width, screen_width_needed;
} columns[] = {{BY_CALLS, "calls", 13, 52},
               {BY_TOTAL, "total", 10, 24},
               {BY_SELF, "self", 10, 64},
               {BY_READS, "reads", 7, 76}};

/* Writes along one line and drops what does not fit. */
struct pen {
    int y, x;
    attr_t base;
};

static struct pen start_line(int y, attr_t base)
{
    mvhline(y, 0, ' ' | base, COLS);
    return (struct pen){y, 0, base};
}

static void put(struct pen *pen, const char *text, attr_t style)
{
    mbstate_t state = {};
    wchar_t character;
    size_t length;

    attrset((int)(pen->base & A_REVERSE ? pen->base | (style & A_UNDERLINE) : pen->base | style));
    for (; *text && pen->x < COLS; text += length) {
        int width;

        length = mbrtowc(&character, text, strnlen(text, 4), &state);
        if (length > 4)
            break;
        width = MAX(wcwidth(character), 1);
        if (pen->x + width > COLS || (pen->x + width == COLS && text[length])) {
            character = L'…';
            width = COLS;
        }
        mvaddnwstr(pen->y, pen->x, &character, 1);
        pen->x += width;
    }
    attrset(A_NORMAL);
}

static void put_right_aligned(struct pen *pen, const char *text, int width, attr_t style)
{
    pen->x += MAX(width - text_width(text), 1);
    put(pen, text, style);
}

static struct short_text figure(const struct scene *scene, const struct item *item,
                                enum sort_key key)
{
    struct text_marks marks = {};
    struct short_text text = {""};

    if (key == BY_CALLS) {
        AUTO_FREE char *calls = call_count(item->calls, item->estimated);

        snprintf(text.text, sizeof text.text, "%s", item->counted ? calls : "?");
    } else if (key == BY_READS && item->reads) {
        text = text_percent((double)item->reads, (double)scene->reads);
    } else if (key == BY_TOTAL && !item->recursive) {
        text = marked_duration(item->total_ns, item->total_error_ns, &marks);
    } else if (key == BY_SELF && !item->recursive) {
        text = marked_duration(item->self_ns, item->self_error_ns, &marks);
    }
    return text;
}

static void put_bar(struct pen *pen, u64 part, u64 whole)
{
    static const char *const eighths[] = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    int left = (int)((double)part / (double)MAX(whole, 1) * BAR_WIDTH * 8 + 0.5);

    for (int cell = 0; cell < BAR_WIDTH; cell++, left -= 8)
        put(pen, pen->base & A_REVERSE ? " " : eighths[MAX(MIN(left, 8), 0)],
            COLOR_PAIR(COLOR_CYAN));
}

/* Levels up to `hidden_depth` are scrolled off to the left. */
static void put_branches(struct pen *pen, const struct item *items, const struct item *item,
                         u32 hidden_depth)
{
    int start = pen->x;

    for (const struct item *at = item; at->depth > hidden_depth; at = &items[at->parent]) {
        pen->x = start + (int)(at->depth - hidden_depth - 1) * INDENT;
        put(pen, at == item ? (at->next ? "├─" : "└─") : at->next ? "│" : "", A_DIM);
    }
    pen->x = start + (int)(item->depth - MIN(item->depth, hidden_depth)) * INDENT;
    if (item->depth < hidden_depth)
        put(pen, "«", A_DIM);
}

/* Returns a pen at the column of the names. With no item, draws the headings. */
static struct pen draw_figures(const struct tree *tree, const struct item *item, int y, attr_t base)
{
    struct pen pen = start_line(y, base);

    for (const struct column *column = columns; column < columns + COUNT_OF(columns); column++) {
        AUTO_FREE char *heading =
            concat(column->key == tree->sort_key ? "↓" : "", column->heading, nullptr);

        if (COLS >= column->screen_width_needed)
            put_right_aligned(&pen, item ? figure(tree->scene, item, column->key).text : heading,
                              column->width, A_NORMAL);
    }
    pen.x += pen.x ? 2 : 0;
    if (COLS >= COLUMNS_FOR_BARS) {
        put_bar(&pen, item ? item->total_ns : 0, tree->items[TOP].total_ns);
        pen.x++;
    }
    return pen;
}

static void draw_row(struct tree *tree, ptrdiff_t row, int y, u32 hidden_depth)
{
    const struct item *item = &tree->items[tree->rows[row]];
    struct pen pen = draw_figures(tree, item, y, row == tree->selected ? A_REVERSE : A_NORMAL);
    AUTO_FREE char *name = abbreviated(item->function);
    AUTO_FREE char *thread = item->tid ? xasprintf("  thread %u", item->tid) : nullptr;

    put_branches(&pen, tree->items, item, hidden_depth);
    put(&pen,
        !item->first_child                    ? "  "
        : tree_is_open(tree, tree->rows[row]) ? "▾ "
                                              : "▸ ",
        A_NORMAL);
    put(&pen, name, item->matches ? COLOR_PAIR(COLOR_YELLOW) | A_BOLD | A_UNDERLINE : A_NORMAL);
    put(&pen, item->recursive ? " ↻" : "", A_NORMAL);
    put(&pen, thread ?: "", A_DIM);
    pen.x += 2;
    put(&pen, item->site, A_DIM);
}

static void draw_tree(struct view *view, int top, int bottom)
{
    struct tree *tree = &view->tree;
    struct pen pen = draw_figures(tree, nullptr, top, A_BOLD);
    u32 depth = tree->items[tree_selection(tree)].depth;
    u32 levels_that_fit = MAX((COLS - pen.x - ROOM_FOR_NAME) / INDENT, 1);

    put(&pen, tree->sort_key == BY_NAME ? " ↓function" : "  function", A_NORMAL);
    top += bottom - top > 1;
    view->page_height = bottom - top;
    view->first_row = MIN(view->first_row, MAX(arrlen(tree->rows) - view->page_height, 0));
    view->first_row =
        MAX(MIN(view->first_row, tree->selected), tree->selected - view->page_height + 1);
    for (ptrdiff_t row = view->first_row; top < bottom && row < arrlen(tree->rows); row++)
        draw_row(tree, row, top++, depth - MIN(depth, levels_that_fit));
}

static void draw_lines(struct view *view, const char *const *lines, ptrdiff_t count, int height)
{
    view->page_height = height;
    view->first_line = MAX(MIN(view->first_line, count - height), 0);
    for (int y = 0; y < MIN(height, count); y++)
        put(&(struct pen){y, 0, A_NORMAL}, lines[view->first_line + y], A_NORMAL);
}

/* The report begins with it. Returns the first line below. */
static int draw_headline(const struct scene *scene)
{
    if (LINES < ROOMY_HEIGHT)
        return 0;
    for (int y = 0; y < MIN(HEADLINE_LINES, arrlen(scene->report)); y++)
        put(&(struct pen){y, 0, A_NORMAL}, scene->report[y], y ? A_NORMAL : A_BOLD);
    return HEADLINE_LINES + 1;
}

static void draw_status(const struct view *view)
{
    const struct tree *tree = &view->tree;
    struct pen pen = start_line(LINES - 1, A_REVERSE);
    AUTO_FREE char *search =
        xasprintf(" /%s%s  %s match%s ", tree->search, view->is_typing ? "▏" : "",
                  text_count(tree->matches).text, tree->matches == 1 ? "" : "es");
    AUTO_FREE char *place =
        xasprintf(" %s/%s ", text_count(MIN(tree->selected + 1, arrlen(tree->rows))).text,
                  text_count(arrlen(tree->rows)).text);

    put(&pen, view->is_live ? " ● live " : "", A_NORMAL);
    if (view->page == PAGE_TREE) {
        put(&pen, place, A_NORMAL);
        put(&pen, tree->scene->has_notes ? " see the notes (r) " : "", A_UNDERLINE);
        put(&pen, view->is_typing || *tree->search ? search : "", A_NORMAL);
    }
    put(&pen,
        view->page != PAGE_TREE ? " g tree  h help  q quit"
        : view->is_typing       ? " Enter find  Esc cancel"
        : *tree->search         ? " N next  P previous  Esc clear  h help  q quit"
                                : " h help  q quit  Enter fold  / search  s sort  r report",
        A_NORMAL);
}

void view_draw(struct view *view)
{
    const struct scene *scene = view->tree.scene;
    int height = MAX(LINES - 1, 1), help_length = 0;

    while (help_lines[help_length])
        help_length++;
    erase();
    if (view->page == PAGE_HELP)
        draw_lines(view, help_lines, help_length, height);
    else if (view->page == PAGE_REPORT || !arrlen(view->tree.rows))
        draw_lines(view, (const char *const *)scene->report, arrlen(scene->report), height);
    else
        draw_tree(view, draw_headline(scene), height);
    if (LINES > 1 || view->is_typing)
        draw_status(view);
    refresh();
    view->is_stale = false;
}
