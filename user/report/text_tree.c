/* The call tree as a table. A large tree is cut down to its heaviest rows. */
#include "user/report/text_tree.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <limits.h>
#include <string.h>

#define MAX_ROWS 50
#define FIGURES_WIDTH 38
#define EXTRA_WIDTH 11 /* the column of footprints or latencies */
#define MIN_NAME_WIDTH 24

struct row {
    const struct call_node
        *node; /* nullptr for a line that stands for the rest of a node's callees */
    char *label;
    u64 calls, total_ns, error_ns;
    bool estimated, is_partly_unknown;
};

struct table {
    struct row *rows;
    struct {
        const struct call_node *key;
    } *shown; /* nullptr: all of them */
    struct text_marks *marks;
};

static bool is_heavier(const struct call_node *a, const struct call_node *b)
{
    if (a->footprint.bytes != b->footprint.bytes)
        return a->footprint.bytes > b->footprint.bytes;
    return a->total_ns != b->total_ns ? a->total_ns > b->total_ns : a->calls > b->calls;
}

/* Grows the shown part from the root, always by the heaviest node next to it. */
static void choose_rows(struct table *table, const struct call_node *root)
{
    AUTO_ARRFREE const struct call_node **candidates = nullptr;

    arrput(candidates, root);
    while (arrlen(candidates) && hmlen(table->shown) < MAX_ROWS) {
        const struct call_node *chosen;
        ptrdiff_t best = 0;

        for (ptrdiff_t i = 1; i < arrlen(candidates); i++)
            best = is_heavier(candidates[i], candidates[best]) ? i : best;
        chosen = candidates[best];
        arrdel(candidates, best);
        hmputs(table->shown, (typeof(*table->shown)){chosen});
        each (child, chosen->children)
            arrput(candidates, *child);
    }
}

static bool is_shown(struct table *table, const struct call_node *node)
{
    return !table->shown || hmgeti(table->shown, node) >= 0;
}

static void add_rows(struct table *table, const struct call_node *node, const char *indent,
                     const char *branch)
{
    AUTO_FREE char *deeper = concat(indent,
                                    !*branch                ? ""
                                    : strcmp(branch, "└─ ") ? "│  "
                                                            : "   ",
                                    nullptr);
    AUTO_FREE char *name = abbreviated(node->function);
    struct row rest = {};
    int shown = 0, hidden = 0;

    each (child, node->children) {
        if (is_shown(table, *child)) {
            shown++;
            continue;
        }
        hidden++;
        rest.calls += (*child)->calls;
        rest.total_ns += (*child)->total_ns;
        rest.error_ns += (*child)->total_error_ns;
        rest.is_partly_unknown |= !(*child)->counted;
        rest.estimated |= (*child)->estimated;
    }
    table->marks->recursion |= node->recursive;
    table->marks->hidden_rows |= hidden > 0;
    arrput(table->rows, ((struct row){node,
                                      concat(indent, branch, name, node->recursive ? " ↻" : "",
                                             hidden && !shown ? " …" : "", nullptr),
                                      node->calls, node->total_ns, node->total_error_ns,
                                      node->estimated, false}));
    if (!shown)
        return;
    each (child, node->children) {
        if (is_shown(table, *child))
            add_rows(table, *child, deeper, --shown || hidden ? "├─ " : "└─ ");
    }
    if (hidden) {
        rest.label = xasprintf("%s└─ … %d more", deeper, hidden);
        arrput(table->rows, rest);
    }
}

static const char *extra_heading(const struct profile *profile)
{
    return profile->has_footprints         ? "footprint"
           : profile->accesses.timed_reads ? "cycles"
                                           : nullptr;
}

static struct short_text extra_figure(const struct profile *profile, const struct call_node *node)
{
    const struct access_counts *counts = &node->accesses;

    if (profile->has_footprints)
        return node->footprint.bytes ? text_bytes(node->footprint.bytes) : (struct short_text){""};
    return counts->timed_reads ? text_count(counts->latency_cycles / counts->timed_reads)
                               : (struct short_text){""};
}

/* The outermost inlined calls, as far as there is room. */
static void print_inlined(FILE *out, const char *calls, int room)
{
    AUTO_FREE char *text = concat("  via ", calls, nullptr);

    for (char *end = strchr(text, '\0'); end > text && text_width(text) > room; end--) {
        if (text_starts_with(end, " › "))
            *end = '\0';
    }
    if (text_width(text) <= room)
        fputs(text, out);
}

static void print_row(FILE *out, const struct row *row, const struct profile *profile,
                      const struct call_node *root, int label_width, int room,
                      struct text_marks *marks)
{
    const struct call_node *node = row->node;
    bool has_time = !node || !node->recursive;
    AUTO_FREE char *calls = (node ? !node->counted : row->is_partly_unknown)
                                ? xstrdup("?")
                                : call_count(row->calls, row->estimated);

    marks->estimated_count |= row->estimated;
    marks->unknown_count |= node && !node->counted;
    print_padded(out, calls, 12);
    print_padded(out, has_time ? marked_duration(row->total_ns, row->error_ns, marks).text : "",
                 11);
    print_padded(out,
                 node && has_time ? text_percent((double)node->self_ns, (double)root->total_ns).text
                                  : "",
                 6);
    print_padded(
        out,
        node && node->accesses.reads
            ? text_percent((double)node->accesses.reads, (double)profile->accesses.reads).text
            : "",
        7);
    if (extra_heading(profile))
        print_padded(out, node ? extra_figure(profile, node).text : "", EXTRA_WIDTH);
    fputs("  ", out);
    print_padded(out, row->label, node && *node->site ? -label_width : 0);
    if (node && *node->site)
        fprintf(out, "  %s", short_site(node));
    if (node && node->inlined)
        print_inlined(out, node->inlined,
                      room - MAX(text_width(row->label), label_width) -
                          text_width(short_site(node)));
    if (node && node->parent && node->preempted_ns > node->total_ns / 2 &&
        node->total_ns > root->total_ns / 100)
        fputs("  (mostly preempted)", out);
    if (node && node->unwound)
        fprintf(out, "  (%s unwound)", text_count(node->unwound).text);
    fputc('\n', out);
}

void print_tree(FILE *out, const struct profile *profile, const struct call_node *root,
                struct text_layout layout, struct text_marks *marks)
{
    struct table table = {.marks = marks};
    int label_width = 0, site_width = 0;
    int figures_width = FIGURES_WIDTH + (extra_heading(profile) ? EXTRA_WIDTH : 0);

    if (!layout.every_row)
        choose_rows(&table, root);
    add_rows(&table, root, "", "");
    each (row, table.rows) {
        label_width = MAX(label_width, text_width(row->label));
        site_width = MAX(site_width, row->node ? text_width(short_site(row->node)) : 0);
    }
    label_width =
        MIN(label_width, MAX(layout.columns - figures_width - site_width - 2, MIN_NAME_WIDTH));
    fputs("       calls      total  self  reads", out);
    if (extra_heading(profile))
        print_padded(out, extra_heading(profile), EXTRA_WIDTH);
    fputs("  function\n", out);
    each (row, table.rows) {
        print_row(out, row, profile, root, label_width,
                  layout.every_row ? INT_MAX : layout.columns - figures_width - 2, marks);
        free(row->label);
    }
    arrfree(table.rows);
    hmfree(table.shown);
}
