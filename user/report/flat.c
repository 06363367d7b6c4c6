/* Functions ranked by their own time, whatever called them. */
#include "user/profile/flat.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/flat.h"
#include "user/report/json_output.h"
#include "user/report/text_parts.h"

#define MAX_ROWS 30
#define MAX_NAME_WIDTH 60

static void print_function(FILE *out, const struct profile *profile,
                           const struct flat_function *flat, u64 whole_ns, int name_width,
                           struct text_marks *marks)
{
    AUTO_FREE char *name = abbreviated(flat->function);
    AUTO_FREE char *calls = flat->counted ? call_count(flat->calls, flat->estimated) : xstrdup("?");
    AUTO_FREE char *total =
        concat(flat->total_is_partial ? "≥" : "",
               marked_duration(flat->total_ns, flat->total_error_ns, marks).text, nullptr);

    marks->estimated_count |= flat->estimated;
    marks->unknown_count |= !flat->counted;
    marks->recursion |= flat->total_is_partial;
    print_padded(out, marked_duration(flat->self_ns, flat->self_error_ns, marks).text, 10);
    print_padded(out, text_percent((double)flat->self_ns, (double)whole_ns).text, 6);
    print_padded(out, total, 12);
    print_padded(out, calls, 14);
    print_padded(
        out,
        flat->reads ? text_percent((double)flat->reads, (double)profile->accesses.reads).text : "",
        7);
    fputs("  ", out);
    print_padded(out, name, -name_width);
    fprintf(out, "  %s\n", flat->module);
}

void report_flat_text(FILE *out, const struct profile *profile, struct text_layout layout)
{
    AUTO_ARRFREE struct flat_function *functions = flatten(profile);
    ptrdiff_t count = arrlen(functions), shown = layout.every_row ? count : MIN(count, MAX_ROWS);
    struct text_marks marks = {.cycles_per_second = layout.cycles ? profile->cycles_per_second : 0};
    int name_width = 0;
    u64 whole_ns = 0;

    each (root, profile->roots)
        whole_ns += (*root)->total_ns;
    for (ptrdiff_t i = 0; i < shown; i++) {
        AUTO_FREE char *name = abbreviated(functions[i].function);

        name_width = MIN(MAX(name_width, text_width(name)), MAX_NAME_WIDTH);
    }
    fprintf(out, "%s function%s in %s   %s   overhead %s%.1f%%\n\n", text_count(count).text,
            count == 1 ? "" : "s", profile->target_name, text_duration(profile->duration_ns).text,
            profile->is_sampled ? "~" : "", profile->overhead * 100);
    fputs("      self share       total         calls  reads  function\n", out);
    for (ptrdiff_t i = 0; i < shown; i++)
        print_function(out, profile, &functions[i], whole_ns, name_width, &marks);
    if (shown < count)
        fprintf(out, "%51s… %s more\n", "", text_count(count - shown).text);
    fputc('\n', out);
    if (marks.recursion)
        fputs("≥ total: leaves out its calls back into a function that called it.\n", out);
    marks.recursion = false;
    marks.hidden_rows = shown < count;
    print_notes_and_marks(out, profile, &marks);
}

void write_flat_figures(FILE *out, const struct flat_function *flat)
{
    fprintf(out,
            "\"calls\":%lu,\"estimated\":%s,\"counted\":%s,\"contexts\":%lu,\"self_ns\":%lu,"
            "\"self_error_ns\":%lu,\"total_ns\":%lu,\"total_error_ns\":%lu,"
            "\"total_is_partial\":%s,\"reads\":%lu",
            flat->calls, boolean(flat->estimated), boolean(flat->counted), flat->contexts,
            flat->self_ns, flat->self_error_ns, flat->total_ns, flat->total_error_ns,
            boolean(flat->total_is_partial), flat->reads);
}

void write_trace_summary(struct json *json, const struct profile *profile)
{
    fprintf(json->out,
            "\"target\":{\"name\":%s,\"pid\":%u},\"duration_ns\":%lu,\"complete\":%s,\"notes\":[",
            quoted(json, profile->target_name), profile->pid, profile->duration_ns,
            boolean(profile->complete));
    each (note, profile->notes)
        fprintf(json->out, "%s%s", separator(note, profile->notes), quoted(json, *note));
    fputc(']', json->out);
}

void report_flat_json(FILE *out, const struct profile *profile)
{
    AUTO_ARRFREE struct flat_function *functions = flatten(profile);
    struct json json = {.out = out, .profile = profile};

    fputs("{\"schema\":1,", out);
    write_trace_summary(&json, profile);
    fputs(",\n\"functions\":[", out);
    each (flat, functions) {
        fprintf(out, "%s{\"function\":%s,\"module\":%s,", separator(flat, functions),
                quoted(&json, flat->function), quoted(&json, flat->module));
        write_flat_figures(out, flat);
        fputc('}', out);
    }
    fputs("]}\n", out);
    json_strings_destroy(json.strings);
}
