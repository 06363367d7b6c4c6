/* An allocator that gives the same addresses in every run, under Valgrind too. It never reuses, and
 * is for one thread. */
#pragma once

#include <stdlib.h>
#include <string.h>

#define GRAIN 16

static _Alignas(4096) char static_heap[256 << 20];
static size_t static_heap_used;

void *malloc(size_t size)
{
    size_t bytes = (size + 2 * GRAIN - 1) / GRAIN * GRAIN;
    char *block = static_heap + static_heap_used;

    static_heap_used += bytes;
    if (block + bytes > static_heap + sizeof static_heap)
        abort();
    memcpy(block, &size, sizeof size);
    return block + GRAIN;
}

void free(void *block)
{
    (void)block;
}

/* What libc has taken by now depends on the environment. */
__attribute__((constructor)) static void start_at_a_known_place(void)
{
    static_heap_used = 1 << 20;
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *block, size_t size)
{
    size_t old_size = 0;

    if (block)
        memcpy(&old_size, (char *)block - GRAIN, sizeof old_size);
    return memcpy(malloc(size), block ?: "", old_size < size ? old_size : size);
}
