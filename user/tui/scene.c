#include "user/tui/scene.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/text_parts.h"

#include <string.h>

static char **report_lines(const struct profile *profile, struct text_layout layout)
{
    AUTO_FREE char *text = nullptr;
    char **lines = nullptr;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return nullptr;
    if (!profile->roots && !profile->is_lock_audit)
        fprintf(out, "%s (%u)   %s   no calls\n\n", profile->target_name, profile->pid,
                text_duration(profile->duration_ns).text);
    layout.every_row = false;
    report_text(out, profile, layout);
    fclose(out);
    for (char *rest = text; rest && *rest;)
        arrput(lines, xstrdup(strsep(&rest, "\n")));
    return lines;
}

/* Equal strings of a trace have one address. */
static u64 key_of(const struct call_node *node, u64 parent_key)
{
    u64 identity[] = {parent_key,         (u64)node->function, (u64)node->module, (u64)node->site,
                      (u64)node->inlined, node->offset,        (u64)node->tid};
    u64 key = 0;

    for (size_t i = 0; i < COUNT_OF(identity); i++) {
        key = (key ^ identity[i]) * 0x9e3779b97f4a7c15;
        key ^= key >> 32;
    }
    return key;
}

struct scene *scene_create(const struct profile *profile, struct text_layout layout)
{
    struct scene *scene = NEW(struct scene);

    arrsetcap(scene->items, arrlenu(profile->nodes) + 1);
    arrput(scene->items, (struct item){});
    each (entry, profile->nodes) {
        const struct call_node *node = *entry;
        u32 parent = node->parent ? node->parent->id + 1 : TOP;
        struct item item = {.key = key_of(node, scene->items[parent].key),
                            .function = node->function,
                            .site = short_site(node),
                            .parent = parent,
                            .depth = scene->items[parent].depth + (parent != TOP),
                            .tid = node->tid,
                            .calls = node->calls,
                            .total_ns = node->total_ns,
                            .total_error_ns = node->total_error_ns,
                            .self_ns = node->self_ns,
                            .self_error_ns = node->self_error_ns,
                            .reads = node->accesses.reads,
                            .estimated = node->estimated,
                            .counted = node->counted,
                            .recursive = node->recursive};

        arrput(scene->items, item);
        scene->items[TOP].total_ns += node->self_ns;
    }
    scene->reads = profile->accesses.reads;
    scene->has_notes = profile->notes;
    scene->report = report_lines(profile, layout);
    return scene;
}

void scene_destroy(struct scene *scene)
{
    if (!scene)
        return;
    arrfree(scene->items);
    free_strings(scene->report);
    free(scene);
}
