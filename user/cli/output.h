/* Where the report goes. A file is opened at once, but keeps its contents until there is news. */
#pragma once

#include "user/cli/replacement.h"

#include <stdio.h>

struct output {
    FILE *file;
    FILE *spool;      /* if there is one, it takes what goes to `file` */
    const char *path; /* nullptr for standard output */
    struct replacement replacement;
    bool was_created, has_begun;
    bool must_last; /* a replacement is on the disk before it takes the old file's place */
};

enum output_kind {
    OUTPUT_IN_PLACE,
    /* A regular file is replaced as a whole by one that is: */
    OUTPUT_PRIVATE,
    OUTPUT_PUBLIC /* or as open to others as the old one */
};

bool output_open(struct output *output, const char *path, enum output_kind kind,
                 struct error *error);
/* Without this, closing leaves the file as it was. */
void output_begin(struct output *output);
/* Reports any write that failed. A reader that has gone away is no failure. */
bool output_close(struct output *output, struct error *error);
int output_columns(FILE *file);
/* Where to write what must not wait for a slow reader. */
FILE *output_without_delay(struct output *output, struct error *error);
