#pragma once

#include "user/trace/trace.h"

enum {
    EXIT_BAD_USAGE = 2
};

enum command {
    COMMAND_TRACE,
    COMMAND_LIST,
    COMMAND_DOCTOR
};

enum format {
    FORMAT_UNSET,
    FORMAT_TEXT,
    FORMAT_JSON
};

struct options {
    enum command command;
    struct trace_options trace;
    enum format format;
    const char *output;
    bool has_budget, events, every_row;
    const char *list_file, *list_pattern;
};

/* Exits on bad usage, and after --help. */
void options_parse(struct options *options, int argc, char **argv);
void options_destroy(struct options *options);
