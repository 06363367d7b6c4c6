#pragma once

#include "user/report/formats.h"
#include "user/trace/trace.h"

enum {
    EXIT_BAD_USAGE = 2,
    EXIT_FINDING
};

enum command {
    COMMAND_TRACE,
    COMMAND_REPORT,
    COMMAND_LIST,
    COMMAND_DOCTOR
};

struct destination {
    const char *path; /* nullptr for standard output */
    const struct format *format;
};

struct options {
    enum command command;
    struct trace_options trace;
    const struct format *named_format; /* or nullptr */
    struct destination *destinations;  /* vector, never empty */
    struct text_layout layout;
    u64 interval_ns;
    bool has_budget, events, check, tui, flat, diff;
    const char **captures;    /* vector */
    const char *trace_option; /* one that was given and that only a trace can heed */
    const char *list_file, *list_pattern;
};

/* Exits on bad usage, and after --help. */
void options_parse(struct options *options, int argc, char **argv);
void options_destroy(struct options *options);
