#include "user/cli/options.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/cli/usage.h"
#include "user/cli/values.h"

#include <argp.h>
#include <limits.h>
#include <string.h>

enum {
    OPTION_INTO = 256,
    OPTION_READS,
    OPTION_EVENTS,
    OPTION_FORMAT,
    OPTION_ALL,
    OPTION_BUDGET,
    OPTION_FOOTPRINT,
    OPTION_THREADS,
    OPTION_CHECK,
    OPTION_CONTAINER,
    OPTION_CGROUP,
    OPTION_SLOWER,
    OPTION_ARGS,
    OPTION_CYCLES,
    OPTION_TUI,
    OPTION_INTERVAL,
    OPTION_FLAT,
    OPTION_DIFF
};

static const struct argp_option option_table[] = {
    {.doc = "What to trace:", .group = 1},
    {"pid", 'p', "PID", 0, "Attach to this process and its children", 1},
    {"container", OPTION_CONTAINER, "NAME", 0,
     "Attach to every process of a container, by its name or id", 1},
    {"cgroup", OPTION_CGROUP, "PATH", 0, "Attach to every process of a cgroup", 1},
    {"function", 'f', "FUNC", 0,
     "The root: a name, a demangled C++ or Rust name, a glob, LIB:name, file.c:name or "
     "LIB:0xOFFSET. May be repeated",
     1},
    {"depth", 'D', "DEPTH", 0, "Show only so many levels of calls; 0 is the root alone", 1},
    {"leaf", 'N', "FUNC", 0, "Do not look inside FUNC. May be repeated", 1},
    {"into", OPTION_INTO, "LIB", 0, "Follow calls into a C or C++ runtime library, such as libc",
     1},
    {"reads", OPTION_READS, "SOURCE", 0,
     "Where memory reads come from: auto, pmu, timer, exact or off", 1},
    {"footprint", OPTION_FOOTPRINT, NULL, 0,
     "Trace every read and write, and show how much memory each call touches", 1},
    {"slower", OPTION_SLOWER, "TIME", 0, "Keep the calls of the root that take longer, such as 1ms",
     1},
    {"args", OPTION_ARGS, "EXPR,...", OPTION_ARG_OPTIONAL,
     "Record the root's arguments and return value, or just these, such as req->path or arg0:str",
     1},
    {"budget", OPTION_BUDGET, "SHARE", 0,
     "The most of any thread's time that tracing may take, such as 5%, or off. Default: 5% when "
     "attached, off for a command and for exact reads",
     1},
    {.doc = "When to stop (otherwise at Ctrl-C or the target's exit):", .group = 2},
    {"duration", 'd', "TIME", 0, "After this long, such as 10s or 500ms; a bare number is seconds",
     2},
    {"count", 'n', "COUNT", 0, "After so many calls of the root", 2},
    {.doc = "Output:", .group = 3},
    {"events", OPTION_EVENTS, NULL, 0, "Print each event as it happens, in place of the summary",
     3},
    {"format", OPTION_FORMAT, "NAME", 0,
     "By default the extension of -o decides, and .fnb is a capture. One of", 3},
    {"output", 'o', "FILE", 0, "Write to FILE, not to standard output, which is -. May be repeated",
     3},
    {"interval", OPTION_INTERVAL, "TIME", 0, "Rewrite the file of -o this often while tracing", 3},
    {"tui", OPTION_TUI, NULL, 0, "Show a live tree that can be folded, searched and sorted", 3},
    {"flat", OPTION_FLAT, NULL, 0, "Rank functions by their own time, in place of the tree", 3},
    {"diff", OPTION_DIFF, NULL, 0, "With report: show what changed between two captures", 3},
    {"threads", OPTION_THREADS, NULL, 0, "Split the report by thread", 3},
    {"cycles", OPTION_CYCLES, NULL, 0, "Show times in cycles of the time-stamp counter", 3},
    {"check", OPTION_CHECK, NULL, 0, "With locks: exit 3 on a deadlock, an inversion or a misuse",
     3},
    {"all", OPTION_ALL, NULL, 0, "Show every row of the text report, not only the heaviest", 3},
    {0},
};

static const char usage[] =
    "-p PID -f FUNC\n"
    "-f FUNC -- COMMAND [ARG...]\n"
    "locks (-p PID | --container NAME | --cgroup PATH | -- COMMAND [ARG...]) [-f FUNC]\n"
    "report FILE.fnb...\n"
    "list (-p PID | FILE) [PATTERN]\n"
    "doctor";

static const char about[] =
    "Show what one function and everything it calls did in a live process: the call tree with "
    "times, the memory it read and the locks it took.\v"
    "Examples:\n"
    "  sudo fnbpf -p $(pidof redis-server) -f processCommand -d 10s\n"
    "  sudo fnbpf -f parse_file -- ./compiler input.c\n"
    "  sudo fnbpf -p 4211 -f 'Server::handle' --events -n 1\n"
    "  sudo fnbpf -p 4211 -f libz:deflate -o deflate.json\n"
    "  sudo fnbpf -p 4211 -f handle -d 10s -o run.fnb\n"
    "  fnbpf report --diff before.fnb after.fnb\n"
    "  fnbpf list ./server 'cache_*'";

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

static const char *name_of_option(int key)
{
    const struct argp_option *option = option_table;

    while (option->key != key)
        option++;
    return option->name;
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
               (struct destination){.path = strcmp(value, "-") ? value : NULL});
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
    case ARGP_KEY_ARG:
        parse_argument(options, state, value);
        break;
    case ARGP_KEY_END:
        settle_options(options);
        break;
    default:
        if (!parse_trace_option(options, key, value))
            return ARGP_ERR_UNKNOWN;
        options->trace_option = name_of_option(key);
    }
    return 0;
}

static char *complete_help(int key, const char *text, void *options)
{
    AUTO_FREE char *names = format_names();

    (void)options;
    return key == OPTION_FORMAT ? concat(text, " ", names, NULL) : (char *)text;
}

void options_parse(struct options *options, int argc, char **argv)
{
    static const struct argp parser = {.options = option_table,
                                       .parser = parse_option,
                                       .args_doc = usage,
                                       .doc = about,
                                       .help_filter = complete_help};

    *options =
        (struct options){.trace = {.max_depth = UNLIMITED_DEPTH, .reads = WANT_BEST_SAMPLES}};
    argp_err_exit_status = EXIT_BAD_USAGE;
    argv[0] = "fnbpf";
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, options);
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
