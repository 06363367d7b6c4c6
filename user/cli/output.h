/* Where the report goes. A file is opened at once, but keeps its contents until there is news. */
#pragma once

#include "user/base/error.h"

#include <stdio.h>

struct output {
    FILE *file;
    FILE *spool;      /* if there is one, it takes what goes to `file` */
    const char *path; /* NULL for standard output */
    bool was_created, has_begun;
};

bool output_open(struct output *output, const char *path, struct error *error);
void output_begin(struct output *output);
/* Reports any write that failed. A reader that has gone away is no failure. */
bool output_close(struct output *output, struct error *error);
int output_columns(FILE *file);
/* Where to write what must not wait for a slow reader. */
FILE *output_without_delay(struct output *output, struct error *error);
