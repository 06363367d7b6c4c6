/* Allocation that never returns nullptr, and resources that are tied to a scope. */
#pragma once

#include <libiberty/libiberty.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NEW(type) ((type *)xcalloc(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)xcalloc(count, sizeof(type)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline void release_memory(void *variable)
{
    free(*(void **)variable);
}

static inline void release_fd(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static inline void release_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

#define AUTO_FREE [[gnu::cleanup(release_memory)]]
#define AUTO_CLOSE [[gnu::cleanup(release_fd)]]
#define AUTO_FCLOSE [[gnu::cleanup(release_file)]]

/* Hands a scoped pointer over to a new owner. */
#define TAKE(variable)                                                                             \
    ({                                                                                             \
        typeof(variable) taken = (variable);                                                       \
        (variable) = nullptr;                                                                      \
        taken;                                                                                     \
    })
