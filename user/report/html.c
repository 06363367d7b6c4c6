/*
 * The page is fixed text (see page/ and scripts/assemble-page) that ends in an open data element.
 * The profile goes there as JSON without any `<`, so nothing in it can become markup.
 */
#include "user/report/html.h"

#include "bpf/shared/histogram.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/html_parts.h"
#include "user/report/text_parts.h"

#include <string.h>

static const unsigned char page_text[] = {
#embed "page.html"
};

struct page {
    FILE *out;
    /* The long lists name a string by its place in here. */
    struct {
        const char *key;
        bool is_function;
    } *strings;
};

static int write_escaped(const char *text, size_t length, void *out)
{
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(text[i], out);
    }
    return 0;
}

static void write_value(struct page *page, const char *prefix, json_t *value)
{
    fputs(prefix, page->out);
    json_dump_callback(value ?: json_null(), write_escaped, page->out,
                       JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
}

static u64 string_index(struct page *page, const char *text)
{
    const char *key = text ?: "";
    ptrdiff_t index = hmgeti(page->strings, key);

    if (index >= 0)
        return index;
    hmputs(page->strings, (typeof(*page->strings)){.key = key});
    return hmlen(page->strings) - 1;
}

/* One element of an array of arrays. There may be millions, so it does without fprintf. */
static void write_row(struct page *page, bool is_first, const u64 *numbers, size_t count)
{
    fputs(is_first ? "\n[" : ",\n[", page->out);
    for (size_t i = 0; i < count; i++) {
        char digits[24], *start = digits + sizeof digits;
        u64 rest = numbers[i];

        *--start = i + 1 < count ? ',' : ']';
        do
            *--start = (char)('0' + rest % 10);
        while (rest /= 10);
        fwrite_unlocked(start, 1, digits + sizeof digits - start, page->out);
    }
}

/* In the order in which page/contexts.js reads them. */
static void write_contexts(struct page *page, const struct profile *profile)
{
    fputs(",\n\"contexts\":[", page->out);
    each (entry, profile->nodes) {
        const struct call_node *node = *entry;
        u64 function = string_index(page, node->function);
        u64 row[] = {node->parent ? node->parent->id + 1 : 0,
                     function,
                     string_index(page, node->module),
                     string_index(page, short_site(node)),
                     string_index(page, node->inlined),
                     node->tid,
                     node->calls,
                     node->unwound,
                     node->total_ns,
                     node->total_error_ns,
                     node->self_ns,
                     node->self_error_ns,
                     node->accesses.reads,
                     node->footprint.bytes,
                     node->estimated,
                     node->counted,
                     node->recursive};

        page->strings[function].is_function = true;
        write_row(page, entry == profile->nodes, row, COUNT_OF(row));
    }
    fputc(']', page->out);
}

static void write_reads(struct page *page, const struct profile *profile)
{
    fputs(",\n\"objects\":[", page->out);
    each (object, profile->objects) {
        u64 row[] = {string_index(page, object->name),
                     string_index(page, object_kind_name(object->kind)), object->size,
                     object->accesses.reads};

        write_row(page, object == profile->objects, row, COUNT_OF(row));
    }
    fputs("],\n\"readSamples\":[", page->out);
    each (sample, profile->read_samples) {
        u64 row[] = {string_index(page, sample->object), sample->time_ns, sample->address};

        write_row(page, sample == profile->read_samples, row, COUNT_OF(row));
    }
    fputc(']', page->out);
}

/* A function with a shorter name for the tree is a pair of the two. */
static void write_strings(struct page *page)
{
    fputs(",\n\"strings\":[", page->out);
    for (ptrdiff_t i = 0; i < hmlen(page->strings); i++) {
        const char *text = page->strings[i].key;
        AUTO_FREE char *brief = page->strings[i].is_function ? abbreviated(text) : nullptr;

        write_value(page, i ? ",\n" : "\n",
                    brief && strcmp(brief, text) != 0 ? json_pack("[ss]", text, brief)
                                                      : json_string(text));
    }
    fputc(']', page->out);
}

static json_t *describe_root(const struct call_node *root)
{
    json_t *latencies = json_array();

    each (bucket, root->latencies)
        json_array_append_new(latencies,
                              json_pack("[If]", histogram_value(bucket->index), bucket->count));
    return json_pack("{si sI so sI sI sI sI sI sI sI so}", "context", root->id + 1, "callsMin",
                     root->calls_min, "callsMax",
                     root->calls_max == UNBOUNDED ? json_null() : json_integer(root->calls_max),
                     "timedCalls", root->timed_calls, "p50", root->p50_ns, "p99", root->p99_ns,
                     "max", root->max_ns, "latencyError", root->latency_error_ns, "blocked",
                     root->blocked_ns, "preempted", root->preempted_ns, "latencies", latencies);
}

static json_t *describe_trace(const struct profile *profile)
{
    json_t *notes = json_array(), *roots = json_array();

    each (note, profile->notes)
        json_array_append_new(notes, json_string(*note));
    each (root, profile->roots)
        json_array_append_new(roots, describe_root(*root));
    return json_pack("{ss? sI sI sf sb sb ss sI sb so so}", "target", profile->target_name, "pid",
                     (json_int_t)profile->pid, "duration", profile->duration_ns, "overhead",
                     profile->overhead, "isSampled", profile->is_sampled, "isLockAudit",
                     profile->is_lock_audit, "readSource", read_source_name(profile->read_source),
                     "reads", profile->accesses.reads, "hasFootprints", profile->has_footprints,
                     "notes", notes, "roots", roots);
}

void report_html(FILE *out, const struct profile *profile)
{
    struct page page = {.out = out};

    fwrite(page_text, 1, sizeof page_text, out);
    write_value(&page, "{\"trace\":", describe_trace(profile));
    write_value(&page, ",\n\"locks\":", describe_locks_for_page(profile));
    write_value(&page, ",\n\"slowest\":", describe_slowest_for_page(&profile->root_calls));
    write_contexts(&page, profile);
    write_reads(&page, profile);
    write_strings(&page);
    fputs("}\n</script>\n</body>\n</html>\n", out);
    hmfree(page.strings);
}
