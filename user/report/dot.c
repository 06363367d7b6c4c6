/* For Graphviz: the call graph, or an audit's lock order. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"
#include "user/report/text_parts.h"

/* Beyond these, the layout takes minutes and nobody can read it. */
#define MAX_NODES 200
#define MAX_EDGES 500
#define MAX_LINE_BYTES 160
#define MAX_REMARKS 12
#define EDGE_FRAMES 2

/* Inside a label's quotes, where Graphviz also reads HTML entities. */
static void put_text(FILE *out, const char *text)
{
    for (const char *c = text; *c; c++) {
        bool starts_character = (*c & 0xc0) != 0x80;

        if (c - text >= MAX_LINE_BYTES && starts_character) {
            fputs("…", out);
            break;
        }
        if (*c == '"' || *c == '\\')
            fputc('\\', out);
        if (*c == '&')
            fputs("&amp;", out);
        else
            fputc(*c, out);
    }
}

static void put_function_name(FILE *out, const char *name)
{
    AUTO_FREE char *brief = abbreviated(name);

    put_text(out, brief);
}

static void begin_graph(FILE *out, const char *name)
{
    fprintf(out,
            "digraph %s {\n"
            "  graph [fontname=Helvetica, labelloc=t, labeljust=l];\n"
            "  node [fontname=Helvetica, shape=box, style=filled, fillcolor=white];\n"
            "  edge [fontname=Helvetica, fontsize=10];\n",
            name);
}

static void end_graph(FILE *out, const struct profile *profile, const char *legend,
                      size_t hidden_nodes, size_t hidden_edges)
{
    char **remarks = export_remarks(profile);

    fputs("  label=\"", out);
    for (ptrdiff_t i = 0; i < MIN(arrlen(remarks), MAX_REMARKS); i++) {
        put_text(out, remarks[i]);
        fputs("\\l", out);
    }
    if (arrlen(remarks) > MAX_REMARKS)
        fprintf(out, "… %td more notes\\l", arrlen(remarks) - MAX_REMARKS);
    if (hidden_nodes || hidden_edges)
        fprintf(out, "Not shown: %s boxes and %s arrows\\l", text_count(hidden_nodes).text,
                text_count(hidden_edges).text);
    fprintf(out, "%s\\l\";\n}\n", legend);
    free_strings(remarks);
}

static void put_calls(FILE *out, const struct export_figures *figures)
{
    u64 calls = figures->own[METRIC_CALLS];
    AUTO_FREE char *count = call_count(calls, figures->estimated);

    if (figures->is_uncounted)
        fputs("? calls", out);
    else
        fprintf(out, "%s call%s", count, calls == 1 ? "" : "s");
}

static void put_time(FILE *out, const char *before, u64 ns, u64 error_ns)
{
    fprintf(out, "%s%s", before, marked_duration(ns, error_ns, &(struct text_marks){}).text);
}

static void put_function(FILE *out, const struct export_tree *tree, u32 id, double all_ns)
{
    const struct export_function *function = &tree->functions[id];
    const struct export_figures *figures = &function->figures;
    int paleness = 255 - (int)(180 * (double)figures->own[METRIC_TIME] / all_ns);

    fprintf(out, "  f%u [label=\"", id);
    put_function_name(out, function->name);
    fputs("\\n", out);
    put_calls(out, figures);
    put_time(out, "\\ntotal ", figures->total[METRIC_TIME], figures->total_error_ns);
    put_time(out, ", self ", figures->own[METRIC_TIME], figures->own[METRIC_TIME_ERROR]);
    if (figures->own[METRIC_READS])
        fprintf(out, "\\nreads %s", text_count(figures->own[METRIC_READS]).text);
    fprintf(out, "\", fillcolor=\"#ff%02x%02x\"%s];\n", (255 + paleness) / 2, paleness,
            function->is_root ? ", peripheries=2" : "");
}

static int compare_edges(const void *left, const void *right)
{
    const struct export_edge *a = left, *b = right;

    return COMPARE(b->figures.total[METRIC_TIME], a->figures.total[METRIC_TIME]) ?:
           COMPARE(a->caller, b->caller) ?: COMPARE(a->callee, b->callee);
}

static void put_call_graph(FILE *out, const struct profile *profile)
{
    struct export_tree tree = export_tree_create(profile, BY_FUNCTION);
    AUTO_ARRFREE u32 *functions = export_heaviest_functions(&tree, MAX_NODES);
    AUTO_ARRFREE struct export_edge *edges = export_edges(&tree);
    AUTO_FREE bool *is_shown = NEW_ARRAY(bool, arrlenu(tree.functions));
    double all_ns = (double)MAX(tree.nodes->figures.total[METRIC_TIME], 1);
    size_t shown_edges = 0;

    begin_graph(out, "calls");
    each (function, functions) {
        put_function(out, &tree, *function, all_ns);
        is_shown[*function] = true;
    }
    arrsort(edges, compare_edges);
    each (edge, edges) {
        u64 ns = edge->figures.total[METRIC_TIME];

        if (!is_shown[edge->caller] || !is_shown[edge->callee] || shown_edges == MAX_EDGES)
            continue;
        shown_edges++;
        fprintf(out, "  f%u -> f%u [label=\" ", edge->caller, edge->callee);
        put_calls(out, &edge->figures);
        if (ns)
            put_time(out, "\\n ", ns, edge->figures.total_error_ns);
        fprintf(out, "\", penwidth=%d%s];\n", 1 + (int)(4 * (double)ns / all_ns),
                edge->figures.estimated ? ", style=dashed" : "");
    }
    end_graph(out, profile, "~ estimated   ? not counted",
              arrlenu(tree.functions) - 1 - arrlenu(functions), arrlenu(edges) - shown_edges);
    export_tree_destroy(&tree);
}

static u32 put_lock(FILE *out, struct numbering **shown, const char *name, bool is_inverted)
{
    bool is_new;
    u32 id = number_of(shown, (u64)name, 0, &is_new);

    if (is_new) {
        fprintf(out, "  l%u [label=\"", id);
        put_text(out, name);
        fprintf(out, "\"%s];\n", is_inverted ? ", color=red, fillcolor=mistyrose" : "");
    }
    return id;
}

static void put_order(FILE *out, struct numbering **shown, const struct order_edge *edge,
                      const struct named_frame *stack)
{
    u32 from = put_lock(out, shown, edge->from, edge->is_inverted);
    u32 to = put_lock(out, shown, edge->to, edge->is_inverted);
    ptrdiff_t first = arrlen(stack) ? own_frame(stack) - stack : 0;

    fprintf(out, "  l%u -> l%u [label=\"", from, to);
    for (ptrdiff_t i = first; i < MIN(arrlen(stack), first + EDGE_FRAMES); i++) {
        fputc(' ', out);
        put_function_name(out, stack[i].function);
        fputc(' ', out);
        put_text(out, stack[i].site ?: "");
        fputs("\\l", out);
    }
    fprintf(out, "\"%s];\n", edge->is_inverted ? ", color=red, fontcolor=red, penwidth=3" : "");
}

/* Inverted edges come first, so that they colour their locks, and are never left out. */
static void put_lock_order(FILE *out, const struct profile *profile)
{
    const struct lock_profile *locks = &profile->locks;
    struct numbering *shown = nullptr, *all = nullptr;
    size_t shown_edges = 0;

    begin_graph(out, "lock_order");
    for (int inverted = 1; inverted >= 0; inverted--) {
        each (edge, locks->order) {
            if (edge->is_inverted != inverted)
                continue;
            number_of(&all, (u64)edge->from, 0, nullptr);
            number_of(&all, (u64)edge->to, 0, nullptr);
            if (!inverted && (shown_edges >= MAX_EDGES || hmlen(shown) >= MAX_NODES))
                continue;
            shown_edges++;
            put_order(out, &shown, edge, edge->stack ? locks->stacks[edge->stack] : nullptr);
        }
    }
    end_graph(out, profile,
              locks->order ? "A → B: B was taken while A was held. Thick and red: could deadlock"
                           : "No lock was seen to be taken while another was held",
              hmlenu(all) - hmlenu(shown), arrlenu(locks->order) - shown_edges);
    hmfree(shown);
    hmfree(all);
}

void report_dot(FILE *out, const struct profile *profile)
{
    if (profile->is_lock_audit)
        put_lock_order(out, profile);
    else
        put_call_graph(out, profile);
}
