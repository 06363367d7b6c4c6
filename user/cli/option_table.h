/* The one account of the command line. The help, the man page and the completions come from it. */
#pragma once

#include <argp.h>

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

struct subcommand {
    const char *name, *purpose;
};

/* These two end with zeros. */
extern const struct argp_option option_table[];
extern const struct subcommand subcommands[];
/* A line for each. */
extern const char usage_lines[], example_lines[];
extern const char tool_summary[];

const struct argp_option *option_with_key(int key);
/* The caller frees both. The second gives words to offer, joined by spaces, or nullptr. */
char *option_description(const struct argp_option *option);
char *option_choices(const struct argp_option *option);
