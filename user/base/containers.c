#include "user/base/memory.h"

#define STB_DS_IMPLEMENTATION
#define STBDS_REALLOC(context, pointer, size) xrealloc(pointer, size)
#define STBDS_FREE(context, pointer) free(pointer)
#include "user/base/containers.h"

int compare_keys(const void *a, const void *b)
{
    return COMPARE(*(const u64 *)a, *(const u64 *)b);
}

ptrdiff_t last_key_at_most(const void *elements, size_t count, size_t size, u64 key)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (*(const u64 *)((const char *)elements + middle * size) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return (ptrdiff_t)low - 1;
}

void free_strings(char **vector)
{
    each (string, vector)
        free(*string);
    arrfree(vector);
}
