#include "user/capture/checks.h"

#include "bpf/shared/histogram.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

/* Recursion is folded, so no real tree comes near these. Reports recurse over the tree. */
#define DEEPEST_TREE 20000
#define HIGHEST_CONTEXT (1 << 24)
#define LONGEST_NS (1UL << 62)

static bool times_fit(struct call_node *const *nodes, u64 room_ns)
{
    each (node, nodes) {
        if ((*node)->self_ns > (*node)->total_ns || (*node)->total_ns > room_ns)
            return false;
        room_ns -= (*node)->total_ns;
    }
    return true;
}

static const char *tree_flaw(const struct profile *profile)
{
    AUTO_FREE u32 *depths = NEW_ARRAY(u32, arrlen(profile->nodes) + 1);

    each (entry, profile->nodes) {
        const struct call_node *node = *entry;

        depths[node->id] = node->parent ? depths[node->parent->id] + 1 : 0;
        if (depths[node->id] > DEEPEST_TREE)
            return "its tree is over 20,000 calls deep";
        if (!times_fit(node->children, node->total_ns - node->self_ns))
            return "a context's time is less than that of its parts";
        each (bucket, node->latencies) {
            if (bucket->index > histogram_bucket(UNBOUNDED) ||
                (bucket != node->latencies && bucket->index < bucket[-1].index))
                return "a histogram is not valid";
        }
    }
    return times_fit(profile->roots, LONGEST_NS) ? nullptr : "a root's time is not valid";
}

static bool cells_fit(const struct touched_offsets *touched)
{
    u64 left = touched->span;

    for (int cell = 0; cell < STRIP_CELLS && left; cell++) {
        u64 size = MIN(touched->cell_size, left);

        if (touched->cells[cell] > size)
            return false;
        left -= size;
    }
    return !left && touched->cell_size <= UNBOUNDED / (STRIP_CELLS + 1);
}

static const char *memory_flaw(const struct profile *profile)
{
    each (object, profile->objects) {
        if (!cells_fit(&object->touched))
            return "the touched parts of an object do not fit in it";
        each (field, object->fields) {
            if (!text_starts_with(field->name, object->name))
                return "a field is not of its object";
        }
    }
    each (instruction, profile->instructions) {
        if (!(instruction->accesses.reads + instruction->accesses.writes))
            return "an instruction has no accesses";
    }
    return nullptr;
}

static const char *lock_flaw(const struct lock_profile *locks)
{
    each (group, locks->groups) {
        if (!(*group)->name)
            return "a group of locks has no name";
    }
    each (finding, locks->findings) {
        if (!finding->steps)
            return "a finding has no steps";
        each (step, finding->steps) {
            bool is_cycle = is_inversion(finding->kind);

            if (!!step->held + !!step->subject < (is_cycle ? 2 : 1))
                return "a finding lacks a lock";
        }
    }
    return nullptr;
}

/* JSON shows some of them without quotes. */
static bool values_are_sound(const struct named_value *values)
{
    each (value, values) {
        const char *digits = value->text + (value->text[0] == '-');

        if (value->kind > VALUE_UNREADABLE ||
            (value->kind == VALUE_BOOLEAN && strcmp(value->text, "true") != 0 &&
             strcmp(value->text, "false") != 0) ||
            (value->kind == VALUE_NUMBER &&
             (*digits < '0' || *digits > '9' || digits[strspn(digits, "0123456789.e+-")])))
            return false;
    }
    return true;
}

static const char *slow_call_flaw(const struct root_calls *calls)
{
    each (call, calls->slowest) {
        if (call->culprit >= arrlenu(call->tree) || !values_are_sound(call->arguments))
            return "a slow call is not valid";
        each (node, call->tree) {
            if (node == call->tree
                    ? node->depth
                    : !node->depth || node->depth > MIN(node[-1].depth + 1, DEEPEST_TREE))
                return "the tree of a slow call is not valid";
        }
    }
    return nullptr;
}

const char *profile_flaw(const struct profile *profile)
{
    return tree_flaw(profile) ?: memory_flaw(profile) ?: lock_flaw(&profile->locks) ?: slow_call_flaw(&profile->root_calls);
}

bool event_is_sound(const struct trace_event *event)
{
    return event->depth <= HIGHEST_CONTEXT && event->context <= HIGHEST_CONTEXT &&
           event->parent <= HIGHEST_CONTEXT && values_are_sound(event->values);
}
