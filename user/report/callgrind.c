/* The call graph in Callgrind's format, for KCachegrind and callgrind_annotate. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"

#include <string.h>

#define UNKNOWN "???"

struct callgrind {
    FILE *out;
    struct export_tree tree;
    const char **files; /* by function */
    struct name_number {
        const char *key;
    } *object_names, *file_names, *function_names;
};

/* Always with its number, so that a name which starts like one is still a name. */
static void put_name(FILE *out, const char *key, struct name_number **known, const char *name)
{
    ptrdiff_t index;

    name = name && name[strspn(name, " ")] ? name : UNKNOWN;
    index = shgeti(*known, name);
    if (index >= 0) {
        fprintf(out, "%s=(%td)\n", key, index + 1);
    } else {
        shputs(*known, (struct name_number){name});
        fprintf(out, "%s=(%td) %s\n", key, shlen(*known), name);
    }
}

static void put_function(struct callgrind *writer, u32 id, bool is_callee)
{
    const struct export_function *function = &writer->tree.functions[id];

    put_name(writer->out, is_callee ? "cob" : "ob", &writer->object_names, function->module);
    put_name(writer->out, is_callee ? "cfi" : "fl", &writer->file_names, writer->files[id]);
    put_name(writer->out, is_callee ? "cfn" : "fn", &writer->function_names, function->name);
}

static void put_costs(const struct callgrind *writer, const u64 *costs)
{
    for (int metric = 0; metric < writer->tree.metric_count; metric++)
        fprintf(writer->out, " %lu", costs[metric]);
    fputc('\n', writer->out);
}

static void put_header(const struct callgrind *writer, const struct profile *profile)
{
    const struct export_tree *tree = &writer->tree;
    char **remarks = export_remarks(profile);
    FILE *out = writer->out;

    fprintf(out, "# callgrind format\nversion: 1\ncreator: fnbpf\npid: %u\ncmd: %s\n", profile->pid,
            profile->target_name ?: UNKNOWN);
    each (remark, remarks)
        fprintf(out, "desc: %s%s\n", remark == remarks ? "Trace: " : "", *remark);
    fputs("positions: line\n", out);
    for (int metric = 0; metric < tree->metric_count; metric++)
        fprintf(out, "event: %s : %s%s\n", tree->metrics[metric].name,
                tree->metrics[metric].description, tree->metrics[metric].is_time ? " (ns)" : "");
    fputs("events:", out);
    for (int metric = 0; metric < tree->metric_count; metric++)
        fprintf(out, " %s", tree->metrics[metric].name);
    fputs("\nsummary:", out);
    put_costs(writer, tree->nodes->figures.total);
    free_strings(remarks);
}

/* Only a root's definition is known. Any other function is put in the file of one of its calls. */
static void find_files(struct callgrind *writer, const struct export_edge *edges)
{
    const struct export_tree *tree = &writer->tree;

    each (function, tree->functions) {
        const struct export_site *site = &tree->sites[function->definition];

        arrput(writer->files, site->line ? site->file : nullptr);
    }
    each (edge, edges) {
        if (!writer->files[edge->caller] && tree->sites[edge->site].line)
            writer->files[edge->caller] = tree->sites[edge->site].file;
    }
}

static void put_call(struct callgrind *writer, const struct export_edge *edge)
{
    const struct export_site *site = &writer->tree.sites[edge->site];
    /* Readers would take a change of file for another function, and split its figures. */
    bool has_line = site->line && !strcmp(site->file, writer->files[edge->caller]);

    put_function(writer, edge->callee, true);
    /* After calls=0 the costs would be the caller's own. */
    fprintf(writer->out, "calls=%lu 0\n%u", MAX(edge->calls, 1), has_line ? site->line : 0);
    put_costs(writer, edge->figures.total);
}

void report_callgrind(FILE *out, const struct profile *profile)
{
    struct callgrind writer = {.out = out, .tree = export_tree_create(profile, BY_SITE)};
    AUTO_ARRFREE struct export_edge *edges = export_edges(&writer.tree);
    ptrdiff_t edge = 0;

    find_files(&writer, edges);
    put_header(&writer, profile);
    for (u32 id = 1; id < arrlenu(writer.tree.functions); id++) {
        fputc('\n', out);
        put_function(&writer, id, false);
        fputc('0', out); /* no line */
        put_costs(&writer, writer.tree.functions[id].figures.own);
        for (; edge < arrlen(edges) && edges[edge].caller == id; edge++)
            put_call(&writer, &edges[edge]);
    }
    arrfree(writer.files);
    shfree(writer.object_names);
    shfree(writer.file_names);
    shfree(writer.function_names);
    export_tree_destroy(&writer.tree);
}
