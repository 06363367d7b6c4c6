#include "user/profile/profile.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

struct profile *profile_create()
{
    struct profile *profile = NEW(struct profile);

    sh_new_arena(profile->strings);
    return profile;
}

void profile_destroy(struct profile *profile)
{
    if (!profile)
        return;
    each (node, profile->nodes) {
        arrfree((*node)->children);
        arrfree((*node)->latencies);
        free(*node);
    }
    arrfree(profile->nodes);
    arrfree(profile->roots);
    arrfree(profile->notes);
    each (object, profile->objects) {
        arrfree(object->touched.ranges);
        arrfree(object->fields);
        arrfree(object->allocated_at);
    }
    arrfree(profile->objects);
    arrfree(profile->footprints);
    arrfree(profile->blocks);
    arrfree(profile->lines);
    arrfree(profile->unknown_accesses);
    arrfree(profile->instructions);
    arrfree(profile->processes);
    arrfree(profile->read_samples);
    lock_profile_destroy(&profile->locks);
    root_calls_destroy(&profile->root_calls);
    shfree(profile->strings);
    free(profile);
}

const char *profile_string(struct profile *profile, const char *text)
{
    ptrdiff_t index = shgeti(profile->strings, text);

    if (index < 0) {
        AUTO_FREE char *printable = text_printable(text);

        if (shgeti(profile->strings, printable) < 0)
            shputs(profile->strings, (typeof(*profile->strings)){printable});
        index = shgeti(profile->strings, printable);
    }
    return profile->strings[index].key;
}

const char *profile_format(struct profile *profile, const char *format, ...)
{
    AUTO_FREE char *text = nullptr;
    va_list arguments;

    va_start(arguments, format);
    text = xvasprintf(format, arguments);
    va_end(arguments);
    return profile_string(profile, text);
}

void profile_note(struct profile *profile, const char *note)
{
    note = profile_string(profile, note);
    each (earlier, profile->notes) {
        if (*earlier == note)
            return;
    }
    arrput(profile->notes, note);
}

struct call_node *profile_add_node(struct profile *profile, struct call_node *parent)
{
    struct call_node *node = NEW(struct call_node);

    node->id = arrlen(profile->nodes);
    node->parent = parent;
    arrput(profile->nodes, node);
    if (parent)
        arrput(parent->children, node);
    else
        arrput(profile->roots, node);
    return node;
}

static int compare_nodes(const void *left, const void *right)
{
    const struct call_node *a = *(struct call_node *const *)left;
    const struct call_node *b = *(struct call_node *const *)right;

    return COMPARE(b->total_ns, a->total_ns) ?:
           COMPARE(b->calls, a->calls)       ?:
           strverscmp(a->site, b->site)      ?:
           strcmp(a->function, b->function);
}

static int compare_accesses(const struct access_counts *a, const struct access_counts *b)
{
    return COMPARE(b->reads + b->writes, a->reads + a->writes);
}

static int compare_objects(const void *left, const void *right)
{
    const struct data_object *a = left, *b = right;

    return compare_accesses(&a->accesses, &b->accesses) ?: strcmp(a->name, b->name);
}

static int compare_fields(const void *left, const void *right)
{
    const struct object_field *a = left, *b = right;

    return compare_accesses(&a->accesses, &b->accesses) ?: COMPARE(a->offset, b->offset);
}

static int compare_instructions(const void *left, const void *right)
{
    const struct reading_instruction *a = left, *b = right;

    return compare_accesses(&a->accesses, &b->accesses) ?: COMPARE(a->offset, b->offset);
}

static int compare_footprints(const void *left, const void *right)
{
    const struct ranked_footprint *a = left, *b = right;

    return COMPARE(b->footprint.bytes, a->footprint.bytes) ?:
           COMPARE(a->node->id, b->node->id) ?: COMPARE(a->tid, b->tid);
}

static int compare_blocks(const void *left, const void *right)
{
    const struct basic_block *a = left, *b = right;

    return COMPARE(b->count, a->count) ?: strcmp(a->module, b->module) ?: COMPARE(a->offset, b->offset);
}

static int compare_lines(const void *left, const void *right)
{
    const struct line_counts *a = left, *b = right;

    return COMPARE(b->count, a->count) ?: COMPARE(b->instructions, a->instructions) ?:
           compare_accesses(&a->accesses, &b->accesses) ?: strcmp(a->file, b->file) ?: COMPARE(a->number, b->number);
}

static int compare_unknown_accesses(const void *left, const void *right)
{
    const struct unknown_access *a = left, *b = right;

    return COMPARE(b->count, a->count) ?: COMPARE(a->offset, b->offset);
}

void profile_finish(struct profile *profile)
{
    for (ptrdiff_t i = arrlen(profile->nodes) - 1; i >= 0; i--) {
        struct call_node *node = profile->nodes[i];

        node->total_ns = node->self_ns;
        node->total_error_ns += node->self_error_ns;
        node->self_error_ns += llround(node->sampling_error_ns);
        each (child, node->children) {
            node->total_ns += (*child)->total_ns;
            node->total_error_ns += (*child)->total_error_ns;
            node->blocked_ns += (*child)->blocked_ns;
            node->preempted_ns += (*child)->preempted_ns;
            node->sampling_error_ns = hypot(node->sampling_error_ns, (*child)->sampling_error_ns);
        }
    }
    each (root, profile->roots)
        (*root)->latency_error_ns =
            (*root)->latency_error_ns ?: (*root)->total_error_ns / MAX((*root)->calls, 1);
    /* Samples only share out a root's time; they do not change it. */
    each (node, profile->nodes)
        (*node)->total_error_ns += (*node)->parent ? llround((*node)->sampling_error_ns) : 0;
    profile_sort(profile);
}

void profile_sort(struct profile *profile)
{
    each (node, profile->nodes)
        arrsort((*node)->children, compare_nodes);
    arrsort(profile->roots, compare_nodes);
    arrsort(profile->objects, compare_objects);
    each (object, profile->objects)
        arrsort(object->fields, compare_fields);
    arrsort(profile->instructions, compare_instructions);
    arrsort(profile->footprints, compare_footprints);
    arrsort(profile->blocks, compare_blocks);
    arrsort(profile->lines, compare_lines);
    arrsort(profile->unknown_accesses, compare_unknown_accesses);
    lock_profile_sort(&profile->locks);
}

void access_counts_add(struct access_counts *sum, const struct access_counts *counts)
{
    sum->reads += counts->reads;
    sum->read_bytes += counts->read_bytes;
    sum->writes += counts->writes;
    sum->write_bytes += counts->write_bytes;
    for (int level = 0; level < CACHE_LEVELS; level++)
        sum->levels[level] += counts->levels[level];
    sum->timed_reads += counts->timed_reads;
    sum->latency_cycles += counts->latency_cycles;
}

u64 access_counts_leveled(const struct access_counts *counts)
{
    u64 reads = 0;

    for (int level = LEVEL_L1; level < CACHE_LEVELS; level++)
        reads += counts->levels[level];
    return reads;
}

const char *cache_level_name(enum cache_level level)
{
    return (const char *const[]){"unknown", "l1",  "fill_buffer", "l2",
                                 "l3",      "ram", "remote",      "other"}[level];
}

u64 profile_call_count(const struct profile *profile)
{
    u64 calls = 0;

    each (node, profile->nodes)
        calls += MAX((*node)->calls, (*node)->total_ns > 0);
    return calls;
}

const char *object_kind_name(enum object_kind kind)
{
    return (const char *const[]){"static", "heap", "stack", "tls", "mapping"}[kind];
}

const char *read_source_name(enum read_source source)
{
    return (const char *const[]){"off", "timer", "pebs", "ibs", "exact"}[source];
}

void profile_note_count(struct profile *profile, u64 count, const char *what)
{
    if (count)
        profile_notef(profile, "%s: %s", what, text_count(count).text);
}
