#include "user/cli/option_table.h"

#include "user/base/memory.h"
#include "user/report/formats.h"

const struct argp_option option_table[] = {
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
    {"footprint", OPTION_FOOTPRINT, nullptr, 0,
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
    {"events", OPTION_EVENTS, nullptr, 0, "Print each event as it happens, in place of the summary",
     3},
    {"format", OPTION_FORMAT, "NAME", 0,
     "The format of the output. By default the extension of -o decides, and .fnb is a capture. One "
     "of",
     3},
    {"output", 'o', "FILE", 0, "Write to FILE, not to standard output, which is -. May be repeated",
     3},
    {"interval", OPTION_INTERVAL, "TIME", 0, "Rewrite the file of -o this often while tracing", 3},
    {"tui", OPTION_TUI, nullptr, 0, "Show a live tree that can be folded, searched and sorted", 3},
    {"flat", OPTION_FLAT, nullptr, 0, "Rank functions by their own time, in place of the tree", 3},
    {"diff", OPTION_DIFF, nullptr, 0, "With report: show what changed between two captures", 3},
    {"threads", OPTION_THREADS, nullptr, 0, "Split the report by thread", 3},
    {"cycles", OPTION_CYCLES, nullptr, 0, "Show times in cycles of the time-stamp counter", 3},
    {"check", OPTION_CHECK, nullptr, 0,
     "With locks: exit 3 on a deadlock, an inversion or a misuse", 3},
    {"all", OPTION_ALL, nullptr, 0, "Show every row of the text report, not only the heaviest", 3},
    {.doc = "Other:", .group = 4},
    {"help", 'h', nullptr, 0, "Show the options, with examples", 4},
    {"usage", 0, nullptr, OPTION_ALIAS | OPTION_HIDDEN, "", 4},
    {"version", 'V', nullptr, 0, "Show the version", 4},
    {},
};

const struct subcommand subcommands[] = {
    {"locks", "Audit the locks of a process, command, cgroup or container"},
    {"report", "Show, merge, convert or compare captures; needs no root"},
    {"list", "List the functions that can be traced"},
    {"doctor", "Say what this kernel, CPU and user can do, and how to fix the rest"},
    {},
};

const char usage_lines[] =
    "-p PID -f FUNC\n"
    "-f FUNC -- COMMAND [ARG...]\n"
    "locks (-p PID | --container NAME | --cgroup PATH | -- COMMAND [ARG...]) [-f FUNC]\n"
    "report FILE.fnb...\n"
    "list (-p PID | FILE) [PATTERN]\n"
    "doctor";

const char tool_summary[] =
    "Show what one function and everything it calls did in a live process: the call tree with "
    "times, the memory it read and the locks it took.";

const char example_lines[] = "sudo fnbpf -p $(pidof redis-server) -f processCommand -d 10s\n"
                             "sudo fnbpf -f parse_file -- ./compiler input.c\n"
                             "sudo fnbpf -p 4211 -f handle --slower 1ms --args\n"
                             "sudo fnbpf -p 4211 -f 'Server::handle' --events -n 1\n"
                             "sudo fnbpf -p 4211 -f libz:deflate --footprint\n"
                             "sudo fnbpf -p 4211 -f handle -d 10s -o run.fnb\n"
                             "sudo fnbpf locks --container web -d 30s\n"
                             "fnbpf report --diff before.fnb after.fnb\n"
                             "fnbpf list ./server 'cache_*'";

const struct argp_option *option_with_key(int key)
{
    const struct argp_option *option = option_table;

    while (option->doc && option->key != key)
        option++;
    return option;
}

char *option_description(const struct argp_option *option)
{
    AUTO_FREE char *names = format_names();

    return concat(option->doc, option->key == OPTION_FORMAT ? " " : nullptr, names, nullptr);
}

char *option_choices(const struct argp_option *option)
{
    char *names;

    if (option->key == OPTION_READS)
        return xstrdup("auto pmu timer exact off");
    if (option->key == OPTION_BUDGET)
        return xstrdup("off 1% 5% 20%");
    if (option->key != OPTION_FORMAT)
        return nullptr;
    names = xstrdup(formats->name);
    for (const struct format *format = formats + 1; format->name; format++)
        names = reconcat(names, names, " ", format->name, nullptr);
    return names;
}
