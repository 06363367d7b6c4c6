/*
 * An HPCToolkit database. Each node of the tree is two contexts: the line in its caller, and under
 * that the function. All threads together are one profile.
 */
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"
#include "user/report/hpctoolkit_layout.h"
#include "user/target/folder.h"

#include <ctype.h>
#include <string.h>

/* Context 0 is the global one, and 1 the entry point, which stands for node 0. */
#define LINE_CONTEXT(node) (2 * (node))
#define FUNCTION_CONTEXT(node) (2 * (node) + 1)
#define THREAD_PROFILE 1 /* after the summary */

enum scope {
    SCOPE_OWN,
    SCOPE_TOTAL,
    SCOPES
};

static const char *const scope_names[] = {"function", "execution"};

/* A file is a vector of bytes. These return where they put something. */
static u64 put_bytes(u8 **file, const void *bytes, size_t size)
{
    memcpy(arraddnptr(*file, size), bytes, size);
    return arrlenu(*file) - size;
}

#define PUT(file, type, ...) put_bytes(file, &(type){__VA_ARGS__}, sizeof(type))
#define AT(file, type, offset) (*(type *)(*(file) + (offset)))

static u64 put_string(u8 **file, const char *text)
{
    return put_bytes(file, text, strlen(text) + 1);
}

static u64 aligned_end(u8 **file)
{
    while (arrlenu(*file) % HPC_ALIGNMENT)
        arrput(*file, 0);
    return arrlenu(*file);
}

static u64 reserve(u8 **file, size_t size)
{
    u64 start = aligned_end(file);

    if (size)
        memset(arraddnptr(*file, size), 0, size);
    return start;
}

static u8 *begin_file(const char *format, int sections)
{
    struct hpc_header header = {.magic = "HPCTOOLKIT", .major = HPC_MAJOR_VERSION};
    u8 *file = nullptr;

    memcpy(header.format, format, sizeof header.format);
    put_bytes(&file, &header, sizeof header);
    reserve(&file, sections * sizeof(struct hpc_span));
    return file;
}

static void end_section(u8 **file, int section, u64 start)
{
    AT(file, struct hpc_span, sizeof(struct hpc_header) + section * sizeof(struct hpc_span)) =
        (struct hpc_span){arrlenu(*file) - start, start};
}

static u8 *end_file(u8 *file, const char *footer)
{
    aligned_end(&file);
    put_bytes(&file, footer, strlen(footer));
    return file;
}

/* A section that is one array of zeros. Returns where its elements start. */
static u64 put_array_section(u8 **file, int section, size_t count, size_t stride)
{
    u64 start = aligned_end(file), elements = start + sizeof(struct hpc_array);

    PUT(file, struct hpc_array, elements, count, stride);
    reserve(file, count * stride);
    end_section(file, section, start);
    return elements;
}

static char *metric_title(const struct metric_name *metric)
{
    return concat(metric->name, metric->is_time ? " (sec)" : "", nullptr);
}

static void put_general(u8 **file, const struct profile *profile)
{
    char **remarks = export_remarks(profile);
    u64 start = reserve(file, sizeof(struct hpc_general));
    struct hpc_general general = {.title_at = put_string(file, remarks[0])};

    general.description_at = arrlenu(*file);
    each (remark, remarks) {
        for (const char *c = *remark; *c; c++) {
            if (ispunct((unsigned char)*c)) /* it is Markdown */
                arrput(*file, '\\');
            arrput(*file, *c);
        }
        put_bytes(file, "\n\n", 2);
    }
    arrput(*file, 0);
    AT(file, struct hpc_general, start) = general;
    end_section(file, HPC_GENERAL, start);
    free_strings(remarks);
}

static void put_id_names(u8 **file)
{
    u64 start = aligned_end(file), names = start + sizeof(struct hpc_array);

    PUT(file, struct hpc_array, .at = names, .count = 1);
    PUT(file, u64, names + sizeof(u64));
    put_string(file, "THREAD");
    end_section(file, HPC_ID_NAMES, start);
}

static void put_metrics(u8 **file, const struct export_tree *tree)
{
    u64 start = reserve(file, sizeof(struct hpc_metrics));
    u64 metrics = reserve(file, tree->metric_count * sizeof(struct hpc_metric));
    u64 scopes = reserve(file, SCOPES * sizeof(struct hpc_scope));
    u64 formula = put_string(file, "$$");

    for (int scope = 0; scope < SCOPES; scope++) {
        u64 name = put_string(file, scope_names[scope]);

        (&AT(file, struct hpc_scope, scopes))[scope] = (struct hpc_scope){
            name, scope == SCOPE_OWN ? HPC_SCOPE_TRANSITIVE : HPC_SCOPE_EXECUTION};
    }
    for (int i = 0; i < tree->metric_count; i++) {
        AUTO_FREE char *title = metric_title(&tree->metrics[i]);
        struct hpc_metric metric = {
            .name_at = put_string(file, title), .instance_count = SCOPES, .summary_count = SCOPES};

        metric.instances_at = aligned_end(file);
        for (int scope = 0; scope < SCOPES; scope++)
            PUT(file, struct hpc_scope_instance, scopes + scope * sizeof(struct hpc_scope),
                i * SCOPES + scope);
        metric.summaries_at = aligned_end(file);
        for (int scope = 0; scope < SCOPES; scope++)
            PUT(file, struct hpc_summary, .scope_at = scopes + scope * sizeof(struct hpc_scope),
                .formula_at = formula, .id = i * SCOPES + scope);
        (&AT(file, struct hpc_metric, metrics))[i] = metric;
    }
    AT(file, struct hpc_metrics, start) = (struct hpc_metrics){
        .metrics_at = metrics,
        .metric_count = tree->metric_count,
        .metric_size = sizeof(struct hpc_metric),
        .instance_size = sizeof(struct hpc_scope_instance),
        .summary_size = sizeof(struct hpc_summary),
        .scopes_at = scopes,
        .scope_count = SCOPES,
        .scope_size = sizeof(struct hpc_scope),
    };
    end_section(file, HPC_METRICS, start);
}

/* Where in meta.db the things are that contexts point to. */
struct names {
    u64 entry_point, functions;
    u64 *files; /* vector, by site */
};

struct path_number {
    const char *key;
};

static size_t path_index(struct path_number **paths, const char *path)
{
    path = *path ? path : "[unknown]";
    if (shgeti(*paths, path) < 0)
        shputs(*paths, (struct path_number){path});
    return shgeti(*paths, path);
}

static void put_paths(u8 **file, u64 array, const struct path_number *paths)
{
    for (ptrdiff_t i = 0; i < shlen(paths); i++) {
        u64 path = put_string(file, paths[i].key);

        (&AT(file, struct hpc_path, array))[i].path_at = path;
    }
}

static struct names put_names(u8 **file, const struct export_tree *tree)
{
    const size_t path_size = sizeof(struct hpc_path);
    struct path_number *modules = nullptr, *files = nullptr;
    struct names names = {};
    u64 modules_at, files_at, strings;

    for (u32 id = 1; id < arrlenu(tree->functions); id++)
        path_index(&modules, tree->functions[id].module);
    each (site, tree->sites)
        path_index(&files, site->file);
    modules_at = put_array_section(file, HPC_MODULES, shlenu(modules), path_size);
    files_at = put_array_section(file, HPC_FILES, shlenu(files), path_size);
    names.functions = put_array_section(file, HPC_FUNCTIONS, arrlenu(tree->functions) - 1,
                                        sizeof(struct hpc_function));
    each (site, tree->sites)
        arrput(names.files, files_at + path_index(&files, site->file) * path_size);

    strings = names.entry_point = put_string(file, "application thread");
    put_paths(file, modules_at, modules);
    put_paths(file, files_at, files);
    for (u32 id = 1; id < arrlenu(tree->functions); id++) {
        const struct export_function *function = &tree->functions[id];
        u32 line = tree->sites[function->definition].line;
        u64 name = put_string(file, function->name);

        (&AT(file, struct hpc_function, names.functions))[id - 1] = (struct hpc_function){
            .name_at = name,
            .module_at = modules_at + path_index(&modules, function->module) * path_size,
            .offset = function->offset,
            .file_at = line ? names.files[function->definition] : 0,
            .line = line,
        };
    }
    end_section(file, HPC_STRINGS, strings);
    shfree(modules);
    shfree(files);
    return names;
}

static u64 put_function_context(u8 **file, const struct names *names, u32 id, u32 function)
{
    return PUT(file, struct hpc_function_context,
               {.id = FUNCTION_CONTEXT(id),
                .flags = HPC_HAS_FUNCTION,
                .relation = HPC_CALLED_BY_PARENT,
                .type = HPC_IS_FUNCTION,
                .extra_words = 1},
               names->functions + (function - 1) * sizeof(struct hpc_function));
}

static u64 put_line_context(u8 **file, u32 id, u64 file_at, u32 line)
{
    return PUT(file, struct hpc_line_context,
               {.id = LINE_CONTEXT(id),
                .flags = HPC_HAS_SOURCE_LINE,
                .relation = HPC_INSIDE_PARENT,
                .type = HPC_IS_LINE,
                .extra_words = 2,
                .propagation = 1},
               file_at, line);
}

/* The children of `parent` are all that was put from `first` on. */
static void adopt(u8 **file, u64 parent, u64 first)
{
    if (arrlenu(*file) > first)
        AT(file, struct hpc_span, parent) = (struct hpc_span){arrlenu(*file) - first, first};
}

static void put_contexts(u8 **file, const struct export_tree *tree, const struct names *names)
{
    /* By node: its line's context, until its function's has been put. */
    AUTO_FREE u64 *places = NEW_ARRAY(u64, arrlenu(tree->nodes));
    u64 start = aligned_end(file);

    PUT(file, struct hpc_entry_points, .at = start + sizeof(struct hpc_entry_points), .count = 1,
        .stride = sizeof(struct hpc_entry_point));
    places[0] = PUT(file, struct hpc_entry_point, .id = FUNCTION_CONTEXT(0),
                    .kind = HPC_APPLICATION_THREAD, .name_at = names->entry_point);
    for (u32 id = 0; id < arrlenu(tree->nodes); id++) {
        const struct export_node *node = &tree->nodes[id];
        u64 first;

        if (node->parent) {
            first = put_function_context(file, names, id, node->function);
            adopt(file, places[id], first);
            places[id] = first;
        }
        first = arrlenu(*file);
        for (u32 child = node->first_child; child; child = tree->nodes[child].next_sibling) {
            u32 site = tree->nodes[child].site;

            places[child] =
                id ? put_line_context(file, child, names->files[site], tree->sites[site].line)
                   : put_function_context(file, names, child, tree->nodes[child].function);
        }
        adopt(file, places[id], first);
    }
    end_section(file, HPC_CONTEXTS, start);
}

static u8 *meta_file(const struct export_tree *tree, const struct profile *profile)
{
    u8 *file = begin_file("meta", HPC_META_SECTIONS);
    struct names names;

    put_general(&file, profile);
    put_id_names(&file);
    put_metrics(&file, tree);
    names = put_names(&file, tree);
    put_contexts(&file, tree, &names);
    arrfree(names.files);
    return end_file(file, "_meta.db");
}

/* Those that are not zero. Returns how many. */
static size_t values_of(const struct export_tree *tree, u32 context,
                        struct hpc_metric_value values[EXPORT_METRICS * SCOPES])
{
    const struct export_node *node = &tree->nodes[context / 2];
    bool is_line = context == LINE_CONTEXT(context / 2);
    size_t count = 0;

    if (is_line && node->depth == 1) /* a root has none */
        return 0;
    for (int id = 0; id < tree->metric_count * SCOPES; id++) {
        int metric = id / SCOPES;
        u64 value = id % SCOPES == SCOPE_TOTAL ? node->figures.total[metric]
                    : is_line                  ? 0
                                               : node->figures.own[metric];

        if (value)
            values[count++] = (struct hpc_metric_value){
                id, (double)value / (tree->metrics[metric].is_time ? SECOND : 1)};
    }
    return count;
}

static u8 *profile_file(const struct export_tree *tree)
{
    u8 *file = begin_file("prof", HPC_PROFILE_SECTIONS);
    u64 profiles = put_array_section(&file, HPC_PROFILES, 2, sizeof(struct hpc_profile));
    u64 tuple = PUT(&file, struct hpc_id_tuple, .count = 1);
    AUTO_ARRFREE struct hpc_context_index *indexes = nullptr;
    struct hpc_block block = {.values_at = arrlenu(file)};

    end_section(&file, HPC_ID_TUPLES, tuple);
    for (u32 context = 0; context < 2 * arrlenu(tree->nodes); context++) {
        struct hpc_metric_value values[EXPORT_METRICS * SCOPES];
        size_t count = values_of(tree, context, values);

        if (!count)
            continue;
        arrput(indexes, ((struct hpc_context_index){context, block.value_count}));
        put_bytes(&file, values, count * sizeof *values);
        block.value_count += count;
    }
    block.index_count = arrlenu(indexes);
    block.indexes_at = aligned_end(&file);
    if (indexes)
        put_bytes(&file, indexes, arrlenu(indexes) * sizeof *indexes);
    /* The sum over one profile is that profile, so the two share their values. */
    AT(&file, struct hpc_profile, profiles) = (struct hpc_profile){block, .is_summary = true};
    (&AT(&file, struct hpc_profile, profiles))[THREAD_PROFILE] =
        (struct hpc_profile){block, .id_tuple_at = tuple};
    return end_file(file, "_prof.db");
}

static u8 *context_file(const struct export_tree *tree)
{
    u8 *file = begin_file("ctxt", 1);
    u64 blocks = put_array_section(&file, 0, 2 * arrlenu(tree->nodes), sizeof(struct hpc_block));

    for (u32 context = 0; context < 2 * arrlenu(tree->nodes); context++) {
        struct hpc_metric_value values[EXPORT_METRICS * SCOPES];
        size_t count = values_of(tree, context, values);
        struct hpc_block block = {
            .value_count = count, .values_at = aligned_end(&file), .index_count = count};

        for (size_t i = 0; i < count; i++)
            PUT(&file, struct hpc_profile_value, THREAD_PROFILE, values[i].value);
        block.indexes_at = arrlenu(file);
        for (size_t i = 0; i < count; i++)
            PUT(&file, struct hpc_metric_index, values[i].metric, i);
        (&AT(&file, struct hpc_block, blocks))[context] = block;
    }
    return end_file(file, "__ctx.db");
}

/* Tells hpcviewer which columns to show. */
static u8 *taxonomy_file(const struct export_tree *tree)
{
    AUTO_FREE char *inputs = xstrdup(""), *roots = xstrdup(""), *text = nullptr;
    u8 *file = nullptr;

    for (int i = 0; i < tree->metric_count; i++) {
        const struct metric_name *metric = &tree->metrics[i];
        AUTO_FREE char *title = metric_title(metric);

        for (int scope = 0; scope < SCOPES; scope++)
            inputs = reconcat(inputs, inputs, "  - &", metric->name, "-", scope_names[scope],
                              "\n    metric: ", title, "\n    scope: ", scope_names[scope],
                              "\n    formula: $$\n    combine: sum\n", nullptr);
        roots =
            reconcat(roots, roots, "  - name: ", title, "\n    description: ", metric->description,
                     "\n    variants:\n      Sum:\n        render: [number, percent]\n"
                     "        formula:\n          inclusive:\n            standard: *",
                     metric->name, "-execution\n          exclusive:\n            standard: *",
                     metric->name, "-function\n", nullptr);
    }
    text = concat("version: 0\ninputs:\n", inputs, "roots:\n", roots, nullptr);
    put_bytes(&file, text, strlen(text));
    return file;
}

bool report_hpctoolkit(const char *folder, const struct profile *profile, struct error *error)
{
    struct export_tree tree = export_tree_create(profile, BY_SITE);
    struct folder_file files[] = {
        {"meta.db", meta_file(&tree, profile)},
        {"profile.db", profile_file(&tree)},
        {"cct.db", context_file(&tree)},
        {"metrics/default.yaml", taxonomy_file(&tree)},
        {},
    };
    bool is_written = folder_replace(folder, files, error);

    for (struct folder_file *file = files; file->name; file++)
        arrfree(file->bytes);
    export_tree_destroy(&tree);
    return is_written;
}
