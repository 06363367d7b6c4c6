/* A folder of files that appears whole or not at all, and belongs to the user who called sudo. */
#pragma once

#include "bpf/shared/types.h"
#include "user/base/error.h"

struct folder_file {
    const char *name; /* at most one folder deep; nullptr ends a list */
    u8 *bytes;        /* vector */
};

/* An earlier folder is replaced only if it holds nothing but files of these names. */
bool folder_replace(const char *path, const struct folder_file *files, struct error *error);
