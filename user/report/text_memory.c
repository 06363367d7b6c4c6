#include "user/report/text_memory.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

#define LARGE_OBJECT 4096
#define FEW_SAMPLES 20
#define MAX_FIELDS 3
#define MAX_CALLERS 2
#define SHARE_WIDTH 6
#define LONG_CHAIN 60
#define CALLED_FROM " from "

/* For a vector's `item`. */
#define BEGIN_ROW(report, heading, item, vector)                                                   \
    begin_list_row((report)->out, heading, (item) - (vector), arrlen(vector), (report)->layout,    \
                   (report)->marks)

static const char *plural(u64 count)
{
    return count == 1 ? "" : "s";
}

void print_root_footprint(FILE *out, const struct call_node *root)
{
    const struct footprint *footprint = &root->footprint;

    fprintf(out, "footprint %s in %s line%s and %s page%s   stack %s\n",
            text_bytes(footprint->bytes).text, text_count(footprint->lines).text,
            plural(footprint->lines), text_count(footprint->pages).text, plural(footprint->pages),
            text_bytes(footprint->stack_bytes).text);
    if (footprint->bytes)
        fprintf(out, "accessed %s   reuse %s   read after write %s\n",
                text_bytes(footprint->accessed_bytes).text,
                text_bytes(footprint->accessed_bytes - footprint->bytes).text,
                text_bytes(footprint->read_after_write_bytes).text);
}

static struct short_text share(const struct access_counts *part, const struct access_counts *whole)
{
    return text_percent((double)(part->reads + part->writes),
                        (double)(whole->reads + whole->writes));
}

static void print_mean_latency(FILE *out, const struct access_counts *counts)
{
    if (counts->timed_reads)
        fprintf(out, "  %s cycles", text_count(counts->latency_cycles / counts->timed_reads).text);
}

/* Leaves out the levels that served fewer than `least` of the reads. */
static void print_levels(FILE *out, const struct access_counts *counts, double least)
{
    static const char *const names[] = {"",   "L1",  "fill buffer", "L2",
                                        "L3", "RAM", "remote",      "other"};
    double all = (double)access_counts_leveled(counts);

    for (int level = LEVEL_L1; level < CACHE_LEVELS; level++) {
        if ((double)counts->levels[level] > all * least)
            fprintf(out, "  %s %s", names[level],
                    text_percent((double)counts->levels[level], all).text);
    }
}

static void end_row(FILE *out, const struct access_counts *counts)
{
    print_levels(out, counts, 0.2);
    print_mean_latency(out, counts);
    fputc('\n', out);
}

static void print_totals(const struct text_page *report)
{
    const struct access_counts *all = &report->profile->accesses;

    if (report->profile->has_footprints) {
        print_padded(report->out, "Accesses", -HEADING_WIDTH);
        fprintf(report->out, "%s read%s (%s), %s write%s (%s)\n", text_count(all->reads).text,
                plural(all->reads), text_bytes(all->read_bytes).text, text_count(all->writes).text,
                plural(all->writes), text_bytes(all->write_bytes).text);
    } else if (access_counts_leveled(all) || all->timed_reads) {
        print_padded(report->out, "Served by", 2 - HEADING_WIDTH);
        print_levels(report->out, all, 0);
        print_mean_latency(report->out, all);
        fputs(all->timed_reads ? " on average\n" : "\n", report->out);
    }
}

static void print_fields(const struct text_page *report, const struct data_object *object)
{
    each (field, object->fields) {
        ptrdiff_t index = field - object->fields;

        if (!index)
            fprintf(report->out, "%*s", HEADING_WIDTH + SHARE_WIDTH, "");
        if (index == MAX_FIELDS && !report->layout.every_row) {
            fprintf(report->out, "  … %td more", arrlen(object->fields) - index);
            report->marks->hidden_rows = true;
            break;
        }
        fprintf(report->out, "%s%s %s", index ? "  " : "", field->name + strlen(object->name),
                share(&field->accesses, &object->accesses).text);
    }
    if (object->fields)
        fputc('\n', report->out);
}

static void print_strip(const struct text_page *report, const struct touched_offsets *touched)
{
    static const char *const heights[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    bool is_exact = report->profile->read_source == READS_EXACT;

    fprintf(report->out, "%*s", HEADING_WIDTH + SHARE_WIDTH, "");
    for (u64 cell = 0, start = 0; start < touched->span; cell++, start += touched->cell_size) {
        u64 size = MIN(touched->cell_size, touched->span - start), bytes = touched->cells[cell];

        fputs(!bytes ? "·" : is_exact ? heights[bytes * 7 / size] : "▪", report->out);
    }
    if (is_exact)
        fprintf(report->out, "  %s touched\n", text_bytes(touched->bytes).text);
    else
        fputs("  sampled offsets\n", report->out);
    report->marks->strip = true;
}

/* Otherwise the strip would show only chance. */
static bool samples_are_clustered(const struct data_object *object)
{
    int empty = 0;

    for (int cell = 0; cell < STRIP_CELLS; cell++)
        empty += !object->touched.cells[cell];
    return object->accesses.reads >= 3 * STRIP_CELLS && empty >= STRIP_CELLS / 4;
}

/* Of a long chain of callers, the first allocates and the last tells it from the other chains. */
static char *brief_name(const struct text_page *report, const struct data_object *object)
{
    const char *first_end = strstr(object->name, CALLED_FROM), *last = first_end;

    if (!object->blocks || report->layout.every_row || text_width(object->name) <= LONG_CHAIN)
        return xstrdup(object->name);
    while (last && strstr(last + 1, CALLED_FROM))
        last = strstr(last + 1, CALLED_FROM);
    if (last == first_end)
        return xstrdup(object->name);
    report->marks->hidden_rows = true;
    return xasprintf("%.*s …%s", (int)(first_end - object->name), object->name, last);
}

static void print_object(const struct text_page *report, const struct data_object *object)
{
    bool shows_all = report->layout.every_row || report->profile->read_source == READS_EXACT;
    bool shows_parts = shows_all || object->accesses.reads >= FEW_SAMPLES;
    AUTO_FREE char *name = brief_name(report, object);
    FILE *out = report->out;

    fprintf(out, "%4s  %s", share(&object->accesses, &report->profile->accesses).text, name);
    if (object->blocks > 1)
        fprintf(out, " (heap, %s blocks of %s%s)", text_count(object->blocks).text,
                object->size * object->blocks == object->allocated_bytes ? "" : "up to ",
                text_bytes(object->size).text);
    else if (object->size)
        fprintf(out, " (%s, %s)", object_kind_name(object->kind), text_bytes(object->size).text);
    else if (object->name[0] != '[')
        fprintf(out, " (%s)", object_kind_name(object->kind));
    if (report->profile->has_footprints && object->footprint_bytes &&
        (object->touched.span < LARGE_OBJECT || object->footprint_bytes != object->touched.bytes))
        fprintf(out, "  footprint %s", text_bytes(object->footprint_bytes).text);
    end_row(out, &object->accesses);
    if (shows_parts)
        print_fields(report, object);
    if (object->touched.span >= LARGE_OBJECT && (shows_all || samples_are_clustered(object)))
        print_strip(report, &object->touched);
}

static void print_objects(const struct text_page *report)
{
    const struct profile *profile = report->profile;
    u64 reads = profile->accesses.reads;
    AUTO_FREE char *heading =
        profile->has_footprints ? xstrdup("Data")
        : profile->read_source == READS_EXACT
            ? xasprintf("Reads (%s)", text_count(reads).text)
            : xasprintf("Reads (%s sample%s)", text_count(reads).text, plural(reads));

    each (object, profile->objects) {
        if (!BEGIN_ROW(report, heading, object, profile->objects))
            break;
        print_object(report, object);
    }
}

static void print_instructions(const struct text_page *report)
{
    const struct profile *profile = report->profile;

    each (instruction, profile->instructions) {
        const struct access_counts *counts = &instruction->accesses;
        AUTO_FREE char *function = abbreviated(instruction->function);
        bool has_line = site_has_line(instruction->site);

        if (!BEGIN_ROW(report, profile->has_footprints ? "Accessed by" : "Read by", instruction,
                       profile->instructions))
            break;
        fprintf(report->out, "%4s  %s%s%s  (%s at %s:0x%lx)",
                share(counts, &profile->accesses).text, function, has_line ? "  " : "",
                has_line ? instruction->site : "",
                text_bytes((counts->read_bytes + counts->write_bytes) /
                           (counts->reads + counts->writes))
                    .text,
                instruction->module, instruction->offset);
        end_row(report->out, counts);
    }
}

/* Code without debug information has only blocks. */
static bool lines_cover_much_code(const struct profile *profile)
{
    u64 with_lines = 0, all = 0;

    each (line, profile->lines)
        with_lines += line->instructions;
    each (block, profile->blocks)
        all += block->instructions * block->count;
    return with_lines > all / 4;
}

static void print_hottest_code(const struct text_page *report)
{
    const struct profile *profile = report->profile;
    int width = (int)strlen(text_count(profile->blocks->count).text);
    bool shows_lines = lines_cover_much_code(profile);

    each (line, shows_lines || report->layout.every_row ? profile->lines : nullptr) {
        AUTO_FREE char *function = abbreviated(line->function);

        if (!BEGIN_ROW(report, "Hottest lines", line, profile->lines))
            break;
        fprintf(report->out, "%*s×  %s  %s:%u\n",
                (int)strlen(text_count(profile->lines->count).text), text_count(line->count).text,
                function, text_base_name(line->file), line->number);
    }
    each (block, shows_lines ? nullptr : profile->blocks) {
        AUTO_FREE char *function = abbreviated(block->function);

        if (!BEGIN_ROW(report, "Hottest blocks", block, profile->blocks))
            break;
        fprintf(report->out, "%*s×  %s  (%lu instruction%s at %s:0x%lx)\n", width,
                text_count(block->count).text, function, block->instructions,
                plural(block->instructions), block->module, block->offset);
    }
}

static void print_context(FILE *out, const struct call_node *node)
{
    AUTO_FREE char *function = abbreviated(node->function);
    int callers = 0;

    fputs(function, out);
    for (const struct call_node *caller = node->parent; caller; caller = caller->parent) {
        AUTO_FREE char *name = abbreviated(caller->function);

        fprintf(out, " ← %s", callers == MAX_CALLERS ? "…" : name);
        if (callers++ == MAX_CALLERS)
            break;
    }
    if (node->parent && *node->site && *short_site(node) != '+')
        fprintf(out, "  %s", short_site(node));
}

static void print_ranking(const struct text_page *report)
{
    const struct ranked_footprint *ranks = report->profile->footprints;

    each (rank, arrlen(ranks) > 1 ? ranks : nullptr) {
        if (!BEGIN_ROW(report, "Largest footprints", rank, ranks))
            break;
        fprintf(report->out, "%8s  ", text_bytes(rank->footprint.bytes).text);
        if (rank->tid)
            fprintf(report->out, "thread %u  ", rank->tid);
        print_context(report->out, rank->node);
        fputc('\n', report->out);
    }
}

void print_memory(FILE *out, const struct profile *profile, struct text_layout layout,
                  struct text_marks *marks)
{
    struct text_page report = {out, profile, layout, marks};

    print_ranking(&report);
    if (profile->objects)
        print_totals(&report);
    print_objects(&report);
    /* Lines say much the same, and the first screen has room for only one list of code. */
    if (!profile->blocks || layout.every_row)
        print_instructions(&report);
    if (profile->blocks)
        print_hottest_code(&report);
}
