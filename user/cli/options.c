#include "user/cli/options.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/cli/option_table.h"
#include "user/cli/usage.h"
#include "user/cli/values.h"

#include <limits.h>
#include <string.h>

static u64 number_between(const char *text, u64 least, u64 most, const char *expectation)
{
    u64 number;

    if (!parse_count(text, &number) || number < least || number > most)
        bad_usage("%s, not '%s'", expectation, text);
    return number;
}

static u64 duration_for(const char *option, const char *text)
{
    u64 ns;

    if (!parse_duration(text, &ns))
        bad_usage("%s takes a time such as 10s or 500ms, not '%s'", option, text);
    return ns;
}

static void add_words(char ***words, char *list)
{
    for (char *word; (word = strsep(&list, ","));)
        arrput(*words, word);
}

static void add_pattern(struct pattern **patterns, const char *text, char option)
{
    arrput(*patterns, pattern_create(text));
    if (!arrlast(*patterns).name[0])
        bad_usage("-%c takes the name of a function, not '%s'", option, text);
}

static void parse_pid(struct options *options, const char *text)
{
    if (options->trace.pid)
        bad_usage("-p takes one process; its children are followed too");
    options->trace.pid = (pid_t)number_between(text, 1, INT_MAX, "-p takes the id of one process");
}

static void parse_reads(struct options *options, const char *source)
{
    static const char *const names[] = {[WANT_NO_READS] = "off",
                                        [WANT_BEST_SAMPLES] = "auto",
                                        [WANT_TIMER_SAMPLES] = "timer",
                                        [WANT_PMU_SAMPLES] = "pmu",
                                        [WANT_EXACT_READS] = "exact"};
    size_t index = 0;

    while (index < COUNT_OF(names) && strcasecmp(source, names[index]) != 0)
        index++;
    if (index == COUNT_OF(names))
        bad_usage("--reads takes auto, pmu, timer, exact or off, not '%s'", source);
    options->trace.reads = index;
}

static void parse_argument(struct options *options, struct argp_state *state, char *argument)
{
    if (options->command == COMMAND_LIST) {
        if (options->list_pattern)
            bad_usage("list takes one pattern; put quotes around a glob such as 'cache_*'");
        *(options->list_file ? &options->list_pattern : &options->list_file) = argument;
    } else if (options->command == COMMAND_REPORT) {
        arrput(options->captures, argument);
    } else if (state->quoted && state->next > state->quoted) {
        options->trace.command = state->argv + state->next - 1;
        state->next = state->argc;
    } else if (!state->arg_num && !strcmp(argument, "list")) {
        options->command = COMMAND_LIST;
    } else if (!state->arg_num && !strcmp(argument, "report")) {
        options->command = COMMAND_REPORT;
    } else if (!state->arg_num && !strcmp(argument, "locks")) {
        options->trace.audits_locks = true;
    } else if (!state->arg_num && !strcmp(argument, "doctor")) {
        options->command = COMMAND_DOCTOR;
    } else if (options->trace.pid && !argument[strspn(argument, "0123456789")]) {
        parse_pid(options, argument);
    } else if (format_of_file(argument) && format_of_file(argument)->is_capture) {
        bad_usage("unexpected '%s'; `fnbpf report` shows a capture, and -o makes one", argument);
    } else {
        bad_usage("unexpected '%s'; a command to launch goes last, after --", argument);
    }
}

/* Those that mean nothing for a capture. Returns false for any other. */
static bool parse_trace_option(struct options *options, int key, char *value)
{
    struct trace_options *trace = &options->trace;

    switch (key) {
    case 'p':
        parse_pid(options, value);
        break;
    case OPTION_CONTAINER:
    case OPTION_CGROUP:
        *(key == OPTION_CGROUP ? &trace->cgroup : &trace->container) = value;
        break;
    case 'n':
        trace->max_roots = number_between(value, 1, LONG_MAX, "-n takes a count such as 100");
        break;
    case 'd':
        trace->duration_ns = duration_for("-d", value);
        break;
    case OPTION_SLOWER:
        trace->slower_ns = duration_for("--slower", value);
        break;
    case OPTION_INTERVAL:
        options->interval_ns = duration_for("--interval", value);
        break;
    case OPTION_ARGS:
        trace->wants_arguments = true;
        add_words(&trace->arguments, value);
        break;
    case OPTION_INTO:
        add_words(&trace->followed_libraries, value);
        break;
    case OPTION_READS:
        parse_reads(options, value);
        break;
    case OPTION_BUDGET:
        options->has_budget = true;
        if (!parse_budget(value, &trace->budget))
            bad_usage("--budget takes a percentage from 0.1%% to 100%%, or off; not '%s'", value);
        break;
    case OPTION_FOOTPRINT:
        trace->footprint = true;
        break;
    default:
        return false;
    }
    return true;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct options *options = state->input;
    struct trace_options *trace = &options->trace;

    switch (key) {
    case 'f':
    case 'N':
        add_pattern(key == 'f' ? &trace->roots : &trace->leaves, value, (char)key);
        break;
    case 'D':
        trace->max_depth = number_between(value, 0, INT_MAX, "-D takes a depth such as 2");
        break;
    case OPTION_CYCLES:
        options->layout.cycles = true;
        break;
    case OPTION_FLAT:
        options->flat = true;
        break;
    case OPTION_DIFF:
        options->diff = true;
        break;
    case OPTION_TUI:
        options->tui = true;
        break;
    case 'o':
        arrput(options->destinations,
               (struct destination){.path = strcmp(value, "-") ? value : nullptr});
        break;
    case OPTION_EVENTS:
        options->events = true;
        break;
    case OPTION_THREADS:
        trace->by_thread = true;
        break;
    case OPTION_CHECK:
        options->check = trace->stops_at_deadlock = true;
        break;
    case OPTION_ALL:
        options->layout.every_row = true;
        break;
    case OPTION_FORMAT:
        options->named_format = format_named(value);
        if (!options->named_format)
            bad_usage("--format takes %s; not '%s'", format_names(), value);
        break;
    case 'h':
        argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
        break;
    case 'V':
        puts("fnbpf " VERSION);
        exit(EXIT_SUCCESS);
    case ARGP_KEY_ARG:
        parse_argument(options, state, value);
        break;
    case ARGP_KEY_END:
        settle_options(options);
        break;
    default:
        if (!parse_trace_option(options, key, value))
            return ARGP_ERR_UNKNOWN;
        options->trace_option = option_with_key(key)->name;
    }
    return 0;
}

static void print_indented(FILE *out, const char *lines)
{
    for (size_t length; *lines; lines += length + !!lines[length]) {
        length = strcspn(lines, "\n");
        fprintf(out, "  %.*s\n", (int)length, lines);
    }
}

static char *complete_help(int key, const char *text, void *)
{
    char *ending;
    size_t size;
    FILE *out;

    if (key == OPTION_FORMAT)
        return option_description(option_with_key(key));
    if (key != ARGP_KEY_HELP_POST_DOC)
        return (char *)text;
    out = open_memstream(&ending, &size);
    fputs("Commands:\n", out);
    for (const struct subcommand *command = subcommands; command->name; command++)
        fprintf(out, "  %-8s%s\n", command->name, command->purpose);
    fputs("\nExamples:\n", out);
    print_indented(out, example_lines);
    fclose(out);
    return ending;
}

void options_parse(struct options *options, int argc, char **argv)
{
    static const struct argp parser = {.options = option_table,
                                       .parser = parse_option,
                                       .args_doc = usage_lines,
                                       .doc = tool_summary,
                                       .help_filter = complete_help};

    *options =
        (struct options){.trace = {.max_depth = UNLIMITED_DEPTH, .reads = WANT_BEST_SAMPLES}};
    argp_err_exit_status = EXIT_BAD_USAGE;
    argv[0] = "fnbpf";
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER | ARGP_NO_HELP, nullptr, options);
}

void options_destroy(struct options *options)
{
    each (pattern, options->trace.roots)
        pattern_destroy(pattern);
    each (pattern, options->trace.leaves)
        pattern_destroy(pattern);
    arrfree(options->trace.roots);
    arrfree(options->trace.leaves);
    arrfree(options->trace.followed_libraries);
    arrfree(options->trace.arguments);
    arrfree(options->captures);
    arrfree(options->destinations);
}
