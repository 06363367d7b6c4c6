/* A set of addresses, at a bit for each byte of a cache line that has any. All zero is empty. */
#pragma once

#include "bpf/shared/types.h"

#include <stddef.h>

#define SET_LINE 64UL
#define SET_PAGE 4096UL
#define EVERY_BIT (~0UL)

struct set_page {
    u64 number;
    u64 stored; /* a bit for each line that has a word in `lines`; 0 in a free slot */
    u64 *lines;
    u32 space;
};

/* Equal addresses in different spaces, such as two processes, are different bytes. */
struct byte_set {
    struct set_page *slots;
    u64 capacity;
    u64 bytes, lines, pages;
};

void byte_set_destroy(struct byte_set *set);

void byte_set_add_slowly(struct byte_set *set, u32 space, u64 address, u64 size);
u64 byte_set_overlap_slowly(const struct byte_set *set, u32 space, u64 address, u64 size);
void byte_set_add_all(struct byte_set *set, const struct byte_set *other);
/* Empties `other`. Takes time only for the smaller of the two. */
void byte_set_absorb(struct byte_set *set, struct byte_set *other);
/* Visits the longest runs of addresses that are in any space, in ascending order. */
void byte_set_each_run(const struct byte_set *set, void (*visit)(void *context, u64 start, u64 end),
                       void *context);

/*
 * The rest runs several times for each access of an exact trace, which is also why the table is not
 * stb_ds's.
 */

/* The page's slot, or the free one that it would get. The set must have slots. */
static inline struct set_page *byte_set_slot(const struct byte_set *set, u32 space, u64 number)
{
    u64 at = (number ^ (u64)space << 40) * 0x9e3779b97f4a7c15 >> 1 >> __builtin_clzl(set->capacity);
    struct set_page *page = &set->slots[at];

    while ((page->number != number || page->space != space) && page->stored)
        page = &set->slots[++at & (set->capacity - 1)];
    return page;
}

/* nullptr if the line has no word. */
static inline u64 *set_page_line(const struct set_page *page, u64 line)
{
    if (page->stored == EVERY_BIT)
        return &page->lines[line];
    if (!(page->stored >> line & 1))
        return nullptr;
    line = page->stored & ((1UL << line) - 1);
    return &page->lines[line ? __builtin_popcountl(line) : 0];
}

/* For 1 to 64 bytes within one line. */
static inline u64 line_bits(u64 address, u64 size)
{
    return EVERY_BIT >> (SET_LINE - size) << address % SET_LINE;
}

static inline u64 *byte_set_line(const struct byte_set *set, u32 space, u64 address)
{
    return set->slots ? set_page_line(byte_set_slot(set, space, address / SET_PAGE),
                                      address % SET_PAGE / SET_LINE)
                      : nullptr;
}

[[gnu::always_inline]] static inline void byte_set_add(struct byte_set *set, u32 space, u64 address,
                                                       u64 size)
{
    u64 *line =
        size - 1 < SET_LINE - address % SET_LINE ? byte_set_line(set, space, address) : nullptr;
    u64 bits = line ? line_bits(address, size) : 0;

    if (line && (*line & bits) == bits)
        return;
    if (line && *line && !(*line & bits)) {
        *line |= bits;
        set->bytes += size;
    } else {
        byte_set_add_slowly(set, space, address, size);
    }
}

/* How many of these bytes are in the set. */
static inline u64 byte_set_overlap(const struct byte_set *set, u32 space, u64 address, u64 size)
{
    if (size - 1 < SET_LINE - address % SET_LINE) {
        const u64 *line = byte_set_line(set, space, address);
        u64 bits = line_bits(address, size);

        if (!line || !(*line & bits))
            return 0;
        if ((*line & bits) == bits)
            return size;
    }
    return byte_set_overlap_slowly(set, space, address, size);
}
