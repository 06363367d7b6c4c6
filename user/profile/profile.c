#include "user/profile/profile.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

struct profile *profile_create(void)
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
        free(*node);
    }
    arrfree(profile->nodes);
    arrfree(profile->roots);
    arrfree(profile->notes);
    arrfree(profile->objects);
    arrfree(profile->instructions);
    arrfree(profile->mutexes);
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
    AUTO_FREE char *text = NULL;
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

static int compare_objects(const void *left, const void *right)
{
    const struct data_object *a = left, *b = right;

    return COMPARE(b->reads, a->reads) ?: strcmp(a->name, b->name);
}

static int compare_instructions(const void *left, const void *right)
{
    const struct reading_instruction *a = left, *b = right;

    return COMPARE(b->reads, a->reads) ?: COMPARE(a->offset, b->offset);
}

static int compare_mutexes(const void *left, const void *right)
{
    const struct mutex *a = left, *b = right;

    return COMPARE(b->wait_ns, a->wait_ns)   ?:
           COMPARE(b->hold_ns, a->hold_ns)   ?:
           COMPARE(b->acquired, a->acquired) ?:
           COMPARE(a->address, b->address);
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
        arrsort(node->children, compare_nodes);
    }
    each (root, profile->roots)
        (*root)->latency_error_ns =
            (*root)->latency_error_ns ?: (*root)->total_error_ns / MAX((*root)->calls, 1);
    /* Samples only share out a root's time; they do not change it. */
    each (node, profile->nodes)
        (*node)->total_error_ns += (*node)->parent ? llround((*node)->sampling_error_ns) : 0;
    arrsort(profile->roots, compare_nodes);
    arrsort(profile->objects, compare_objects);
    arrsort(profile->instructions, compare_instructions);
    arrsort(profile->mutexes, compare_mutexes);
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
