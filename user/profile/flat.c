#include "user/profile/flat.h"

#include "user/base/containers.h"

#include <string.h>

#define NOT_OPEN (~0U)

struct function_key {
    const char *function, *module;
};

struct tally {
    struct function_key key;
    struct flat_function flat;
    u32 open_at; /* the depth of its outermost context above the one being visited */
};

/* Returns the depth of the highest context that recursion in this subtree is folded into.
 * Roots are at depth 1, and 0 is above them. */
static u32 visit(struct tally **tallies, const struct call_node *node, u32 depth)
{
    struct function_key key = {node->function, node->module};
    ptrdiff_t index = hmgeti(*tallies, key);
    struct tally *tally;
    u32 folded_into;

    if (index < 0) {
        index = hmlen(*tallies);
        hmputs(*tallies,
               ((struct tally){key, {key.function, key.module, .counted = true}, NOT_OPEN}));
    }
    tally = &(*tallies)[index];
    tally->flat.recurses_above_root |= node->recursive && tally->open_at == NOT_OPEN;
    folded_into = !node->recursive ? NOT_OPEN : tally->open_at == NOT_OPEN ? 0 : tally->open_at;
    tally->open_at = MIN(tally->open_at, depth);
    each (child, node->children) {
        u32 highest = visit(tallies, *child, depth + 1);

        folded_into = MIN(folded_into, highest);
    }
    tally = &(*tallies)[index];
    tally->flat.calls += node->calls;
    tally->flat.contexts++;
    tally->flat.reads += node->accesses.reads;
    tally->flat.self_ns += node->self_ns;
    tally->flat.self_error_ns += node->self_error_ns;
    tally->flat.estimated |= node->estimated;
    tally->flat.counted &= node->counted;
    if (tally->open_at == depth) {
        tally->open_at = NOT_OPEN;
        tally->flat.total_ns += node->total_ns;
        tally->flat.total_error_ns += node->total_error_ns;
        tally->flat.total_is_partial |= folded_into < depth;
    }
    return folded_into;
}

static int compare_functions(const void *left, const void *right)
{
    const struct flat_function *a = left, *b = right;

    return COMPARE(b->self_ns, a->self_ns)  ?:
           COMPARE(b->calls, a->calls)      ?:
           strcmp(a->function, b->function) ?:
           strcmp(a->module, b->module);
}

struct flat_function *flatten(const struct profile *profile)
{
    struct flat_function *functions = nullptr;
    struct tally *tallies = nullptr;

    each (root, profile->roots)
        visit(&tallies, *root, 1);
    for (ptrdiff_t i = 0; i < hmlen(tallies); i++)
        arrput(functions, tallies[i].flat);
    hmfree(tallies);
    arrsort(functions, compare_functions);
    return functions;
}
