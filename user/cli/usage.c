#include "user/cli/usage.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <stdarg.h>
#include <string.h>

#define DEFAULT_BUDGET 0.05

void bad_usage(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "fnbpf: %s\n", text_printable(xvasprintf(format, arguments)));
    va_end(arguments);
    exit(EXIT_BAD_USAGE);
}

static void check_list(struct options *options)
{
    if (arrlen(options->destinations) > 1 || !format_is_plain(options->destinations->format))
        bad_usage("list writes to one place, as text or json");
    if (options->trace.pid && options->list_pattern)
        bad_usage("list takes -p PID or a file, not both");
    if (options->trace.pid)
        options->list_pattern = TAKE(options->list_file);
    else if (!options->list_file)
        bad_usage("list what? Give a file or -p PID");
}

static void settle_reads(struct options *options)
{
    struct trace_options *trace = &options->trace;

    if (trace->footprint && trace->reads != WANT_BEST_SAMPLES && trace->reads != WANT_EXACT_READS)
        bad_usage("--footprint needs every access; leave out --reads");
    if (trace->footprint)
        trace->reads = WANT_EXACT_READS;
    if (trace->reads != WANT_EXACT_READS)
        return;
    trace->burst_budget = trace->budget;
    trace->budget = 0;
    if (!trace->command && !trace->max_roots && !trace->duration_ns)
        trace->max_roots = 1;
}

static void settle_audit(struct trace_options *trace)
{
    if (trace->reads > WANT_BEST_SAMPLES)
        bad_usage("`fnbpf locks` shows no reads; leave out --reads and --footprint");
    if (trace->max_roots && !trace->roots)
        bad_usage("-n counts the calls of a function; give -f FUNC, or -d for a time");
    trace->reads = WANT_NO_READS;
    trace->max_depth = 0;
    trace->burst_budget = trace->budget;
    trace->budget = 0;
}

static void check_trace(struct options *options)
{
    const struct trace_options *trace = &options->trace;
    int targets = !!trace->pid + !!trace->command + !!trace->container + !!trace->cgroup;

    if (targets > 1)
        bad_usage("give -p PID or a command, not both; likewise --container and --cgroup");
    if (!targets)
        bad_usage("trace what? Give -p PID, or a command after --; `fnbpf --help` has examples");
    if (!trace->roots && !trace->audits_locks)
        bad_usage("trace which function? Give -f FUNC; `fnbpf list` shows what there is");
    if (options->check && !trace->audits_locks)
        bad_usage("--check goes with `fnbpf locks`");
    if (options->diff)
        bad_usage("--diff goes with `fnbpf report`");
    settle_reads(options);
    if (!options->has_budget && !options->trace.command && options->trace.reads != WANT_EXACT_READS)
        options->trace.budget = DEFAULT_BUDGET;
    if (trace->audits_locks)
        settle_audit(&options->trace);
}

static void check_report(const struct options *options)
{
    const struct trace_options *trace = &options->trace;

    if (!options->captures)
        bad_usage("report on what? Give a capture, which `fnbpf -o FILE.fnb` makes");
    if (options->trace_option)
        bad_usage("--%s goes with a trace; a capture has what it has", options->trace_option);
    if (options->diff && arrlen(options->captures) != 2)
        bad_usage("--diff compares two captures: the one before, then the one after");
    if (options->diff &&
        (options->events || options->tui || options->check || options->layout.cycles))
        bad_usage("--diff does not go with --events, --tui, --check or --cycles");
    if (trace->by_thread && arrlen(options->captures) > 1)
        bad_usage("--threads takes one capture");
    if (options->events && (arrlen(options->captures) > 1 || trace->roots || trace->leaves ||
                            trace->max_depth != UNLIMITED_DEPTH))
        bad_usage("--events replays the whole of one capture, so it takes no -f, -D or -N");
}

/* With several destinations, --format is for those whose names do not say. */
static const struct format *format_for(const struct options *options, const char *path)
{
    const char *extension = path ? strrchr(text_base_name(path), '.') : nullptr;
    const struct format *implied = path ? format_of_file(path) : nullptr;

    if (options->named_format && (!implied || arrlen(options->destinations) == 1))
        return options->named_format;
    if (!implied && extension && text_in_list(extension + 1, "svg png pdf csv gz xml"))
        bad_usage("fnbpf does not write %s files; give --format with %s", extension,
                  format_names());
    return implied ?: formats;
}

static void check_destination(const struct options *options, const struct destination *destination)
{
    const struct format *format = destination->format;

    for (const struct destination *other = options->destinations; other < destination; other++) {
        if (!strcmp(other->path ?: "-", destination->path ?: "-"))
            bad_usage("-o %s is given twice", other->path ?: "-");
    }
    if (format->write_folder && !destination->path)
        bad_usage("%s is a folder of files; name it with -o", format->name);
    if (format->is_binary && !destination->path && isatty(STDOUT_FILENO))
        bad_usage("%s is not for a terminal; give -o FILE, or send it down a pipe", format->name);
    if (options->diff && !format_is_plain(format))
        bad_usage("--diff is written as text or json, not as %s", format->name);
    if (options->interval_ns &&
        (!destination->path || format->write_folder || format->open_timeline))
        bad_usage("--interval rewrites a file that holds a summary, such as -o fnbpf.prom");
}

static void check_output(const struct options *options)
{
    const char *first = options->destinations->format->name;
    bool takes_flat = false, takes_events = false;

    each (destination, options->destinations) {
        const struct format *format = destination->format;

        check_destination(options, destination);
        takes_flat |= format_is_plain(format);
        takes_events |= format_is_plain(format) || format->is_capture || format->open_timeline;
    }
    if (options->events && !takes_events)
        bad_usage("%s has no room for events; leave out --events", first);
    if (options->flat && !takes_flat)
        bad_usage("--flat is written as text or json, not as %s", first);
    if (options->tui && options->interval_ns)
        bad_usage("--tui does not go with --interval");
    if (options->events && (options->flat || options->tui || options->interval_ns))
        bad_usage("--events takes the place of --flat, --tui and --interval");
}

void settle_options(struct options *options)
{
    if (!options->destinations)
        arrput(options->destinations, (struct destination){});
    each (destination, options->destinations)
        destination->format = format_for(options, destination->path);
    if (options->command == COMMAND_LIST)
        check_list(options);
    else if (options->command == COMMAND_REPORT)
        check_report(options);
    else if (options->command == COMMAND_TRACE)
        check_trace(options);
    if (options->command == COMMAND_REPORT || options->command == COMMAND_TRACE)
        check_output(options);
}
