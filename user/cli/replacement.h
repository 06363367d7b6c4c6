/* A file that takes the place of another only once it is whole. It belongs to the sudo user. */
#pragma once

#include "user/base/error.h"

#include <sys/types.h>

struct replacement {
    char *path;
    char *temporary;
    bool is_linked; /* under the temporary name */
};

/* Returns a descriptor for reading and writing, or -1. These two set errno. */
int replacement_begin(struct replacement *replacement, const char *path, mode_t mode);
bool replacement_commit(struct replacement *replacement, int fd);
/* Removes the file unless it was committed. */
void replacement_end(struct replacement *replacement);
