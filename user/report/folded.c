/* One line a stack, with its own time in nanoseconds, for flame graphs. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"

#include <string.h>

/*
 * The format has no quoting. A semicolon would split the frame, and a number after the last space
 * would be read as a second count.
 */
static char *frame_name(const char *name)
{
    const char *space = strrchr(name, ' ');
    bool ends_in_number = space && !space[1 + strspn(space + 1, "0123456789.")];
    char *frame = xmalloc(strlen(name) * 4 + 1), *end = frame;

    for (const char *c = name; *c; c++) {
        if (*c == ';' || (c == space && ends_in_number) || (c == name && strchr("# ", *c)))
            end += sprintf(end, "\\x%02x", *c);
        else
            *end++ = *c;
    }
    *end = '\0';
    return xrealloc(frame, end - frame + 1);
}

static void add_frame(char **stack, const char *frame)
{
    size_t length = strlen(frame);

    memcpy(arraddnptr(*stack, length), frame, length);
    arrput(*stack, ';');
}

void report_folded(FILE *out, const struct profile *profile)
{
    struct export_tree tree = export_tree_create(profile, BY_FUNCTION);
    size_t ends[MAX_EXPORTED_FRAMES] = {}; /* in `stack`, of the frames down to each depth */
    AUTO_ARRFREE char *stack = nullptr;
    char **frames = nullptr;

    each (function, tree.functions)
        arrput(frames, frame_name(function->name));
    /* There are no comments, and a mark on each name would keep it from matching in other graphs.
     */
    if (profile->is_sampled || tree.nodes->figures.estimated)
        add_frame(&stack, "[estimated]");
    ends[0] = arrlenu(stack);
    for (u32 id = 0; (id = export_tree_next(&tree, id));) {
        const struct export_node *node = &tree.nodes[id];

        arrsetlen(stack, ends[MIN(node->depth, MAX_EXPORTED_FRAMES) - 1]);
        if (node->depth > MAX_EXPORTED_FRAMES)
            add_frame(&stack, OMITTED_FRAMES);
        add_frame(&stack, frames[node->function]);
        if (node->depth < MAX_EXPORTED_FRAMES)
            ends[node->depth] = arrlenu(stack);
        if (node->figures.own[METRIC_TIME] || node->figures.own[METRIC_CALLS]) {
            fwrite(stack, 1, arrlenu(stack) - 1, out);
            fprintf(out, " %lu\n", node->figures.own[METRIC_TIME]);
        }
    }
    free_strings(frames);
    export_tree_destroy(&tree);
}
