#include "user/capture/filter.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/merger.h"
#include "user/capture/omissions.h"
#include "user/capture/shown_names.h"
#include "user/profile/flat.h"
#include "user/profile/percentiles.h"

/* By id. Marks in `was_found` the patterns that matched. */
static bool *matching_nodes(const struct profile *profile, const struct pattern *patterns,
                            bool *was_found)
{
    bool *matches = NEW_ARRAY(bool, arrlen(profile->nodes) + 1);
    struct {
        struct shown_function key;
        bool value;
    } *verdicts = nullptr;

    each (node, patterns ? profile->nodes : nullptr) {
        struct shown_function function = {(*node)->function, (*node)->module, (*node)->offset};

        if (hmgeti(verdicts, function) < 0) {
            bool any = false;

            each (pattern, patterns) {
                if (pattern_matches_shown(pattern, &function))
                    any = was_found[pattern - patterns] = true;
            }
            hmput(verdicts, function, any);
        }
        matches[(*node)->id] = hmget(verdicts, function);
    }
    hmfree(verdicts);
    return matches;
}

static struct call_node as_root(const struct call_node *callee, const struct call_node *old_root)
{
    struct call_node root = *callee;

    root.parent = nullptr;
    root.site = "";
    root.inlined = nullptr;
    root.pid = old_root->pid;
    root.tid = old_root->tid;
    root.estimated |= !root.counted;
    root.calls_min = root.estimated ? 0 : root.calls;
    root.calls_max = root.estimated ? UNBOUNDED : root.calls;
    root.timed_calls = root.max_ns = root.latency_error_ns = 0;
    root.latencies = nullptr;
    return root;
}

static void move_roots(struct profile *profile, const bool *is_wanted)
{
    AUTO_FREE bool *is_kept = NEW_ARRAY(bool, arrlen(profile->nodes) + 1);
    AUTO_FREE u32 *root_of = NEW_ARRAY(u32, arrlen(profile->nodes) + 1);
    struct profile *old = profile_create();
    struct merger *merger = merger_create(profile);
    bool has_new_roots = false;

    old->nodes = TAKE(profile->nodes);
    old->roots = TAKE(profile->roots);
    profile->accesses = (struct access_counts){};
    each (entry, old->nodes) {
        const struct call_node *node = *entry;
        bool is_inside = node->parent && is_kept[node->parent->id];

        root_of[node->id] = node->parent ? root_of[node->parent->id] : node->id;
        is_kept[node->id] = is_inside || is_wanted[node->id];
        if (!is_kept[node->id])
            continue;
        access_counts_add(&profile->accesses, &node->accesses);
        if (is_inside || !node->parent) {
            merger_add_context(merger, node);
        } else {
            struct call_node root = as_root(node, old->nodes[root_of[node->id]]);

            merger_add_context(merger, &root);
            has_new_roots = true;
        }
    }
    merger_destroy(merger);
    omit_all_but_the_tree(profile);
    profile_destroy(old);
    each (root, profile->roots)
        find_percentiles(*root);
    profile_note(profile, has_new_roots
                              ? "only the tree can be narrowed with -f; for this function's "
                                "percentiles, data and locks, trace it"
                              : "only the tree can be narrowed with -f; for this root's data and "
                                "locks, trace it alone");
}

static void note_lost_recursion(struct profile *profile)
{
    AUTO_ARRFREE struct flat_function *functions = flatten(profile);

    each (function, functions) {
        if (!function->recurses_above_root)
            continue;
        profile->complete = false;
        profile_notef(profile,
                      "times leave out the calls back into %s, which are "
                      "counted above the new root",
                      function->function);
    }
}

static bool choose_roots(struct profile *profile, const struct pattern *patterns,
                         struct error *error)
{
    AUTO_FREE bool *was_found = NEW_ARRAY(bool, arrlen(patterns));
    AUTO_FREE bool *is_wanted = matching_nodes(profile, patterns, was_found);
    bool keeps_every_root = true;

    each (pattern, patterns) {
        if (!was_found[pattern - patterns])
            return fail(error,
                        "no such function in the capture: %s; `fnbpf report --flat --all` lists "
                        "those that there are",
                        pattern->text);
    }
    each (root, profile->roots)
        keeps_every_root &= is_wanted[(*root)->id];
    if (keeps_every_root)
        return true;
    move_roots(profile, is_wanted);
    note_lost_recursion(profile);
    return true;
}

/* A context that is cut off gives its time and its reads to the leaf that stands for it. */
static void cut_tree(struct profile *profile, const struct filter *filter)
{
    size_t count = arrlenu(profile->nodes);
    AUTO_FREE bool *was_found = NEW_ARRAY(bool, arrlen(filter->leaves) + 1);
    AUTO_FREE bool *is_leaf = matching_nodes(profile, filter->leaves, was_found);
    AUTO_FREE struct call_node **homes = NEW_ARRAY(struct call_node *, count + 1);
    AUTO_FREE u32 *depths = NEW_ARRAY(u32, count + 1);
    AUTO_ARRFREE struct call_node **nodes = TAKE(profile->nodes);
    AUTO_ARRFREE struct ranked_footprint *ranks = TAKE(profile->footprints);
    struct profile *cut = profile_create();

    each (entry, nodes) {
        struct call_node *node = *entry, *above = node->parent ? homes[node->parent->id] : nullptr;

        if (above && is_leaf[above->id]) {
            homes[node->id] = above;
            above->self_ns = above->total_ns;
            above->self_error_ns = above->total_error_ns;
            access_counts_add(&above->accesses, &node->accesses);
            arrfree(above->children);
            arrput(cut->nodes, node);
        } else {
            homes[node->id] = node;
            depths[node->id] = above ? depths[above->id] + 1 : 0;
            is_leaf[node->id] |= depths[node->id] >= filter->max_depth;
            arrput(profile->nodes, node);
        }
    }
    each (rank, ranks) {
        if (homes[rank->node->id] == rank->node)
            arrput(profile->footprints, *rank);
    }
    each (node, profile->nodes)
        (*node)->id = node - profile->nodes;
    profile_destroy(cut);
}

bool filter_profile(struct profile *profile, const struct filter *filter, struct error *error)
{
    if (filter->roots && !choose_roots(profile, filter->roots, error))
        return false;
    if (filter->leaves || filter->max_depth < arrlenu(profile->nodes))
        cut_tree(profile, filter);
    if (filter->roots)
        profile_sort(profile);
    return true;
}
