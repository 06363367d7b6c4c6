/* Vectors and maps are stb_ds's. This adds the few things that it lacks. */
#pragma once

#include "bpf/shared/types.h"

#include <stb/stb_ds.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h>

/* Points `item` at each element in turn. The vector must not grow meanwhile. */
#define each(item, vector)                                                                         \
    for (typeof(*(vector)) *item = (vector); item && item < (vector) + arrlen(vector); item++)

#define arrsort(vector, compare)                                                                   \
    ((vector) ? qsort(vector, arrlenu(vector), sizeof *(vector), compare) : (void)0)

#define arrclear(vector) ((vector) ? (void)(stbds_header(vector)->length = 0) : (void)0)

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline void release_vector(void *variable)
{
    arrfree(*(void **)variable);
}

#define AUTO_ARRFREE [[gnu::cleanup(release_vector)]]

/* These three are for elements whose first member is a u64 key. */
int compare_keys(const void *a, const void *b);
ptrdiff_t last_key_at_most(const void *elements, size_t count, size_t size, u64 key);
/* The index of the last element of a sorted vector whose key is at most `key`, or -1. */
#define arrfloor(vector, key) last_key_at_most(vector, arrlenu(vector), sizeof *(vector), key)

void free_strings(char **vector);
