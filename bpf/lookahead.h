/*
 * Memory as a chain of runs leaves it. While nothing else can write the target's memory, its one
 * thread may be followed far ahead, through whole loops. Stores then move on from the recipe's
 * small buffer into a cache of *lines*, which also saves most reads of the target. The next hit
 * starts with none.
 */
#pragma once

#include "state.h"

#define LINE_BYTES 128
#define LINE_PROBES 8

struct line {
    u64 tag, chain;
    u64 is_dirty;
    u8 bytes[LINE_BYTES + sizeof(u64)]; /* a whole word may be read at any offset */
};

static_assert(sizeof(struct line) % sizeof(u64) == 0, "words are aligned");

TABLE(lines, struct line, 1);

static __always_inline u64 line_tag(u64 address)
{
    return address | (LINE_BYTES - 1);
}

/* Neighbours in memory are neighbours here, unless their first place is taken. */
static __always_inline u32 line_place(u64 address, u32 probe)
{
    u64 number = address / LINE_BYTES;

    return (number + (number / LOOKAHEAD_LINES + probe) * (2 * probe + 1) * 0x9e3779b1) %
           LOOKAHEAD_LINES;
}

static __always_inline bool line_holds(const struct line *line, u64 address, u64 chain)
{
    return line->tag == line_tag(address) && line->chain == chain;
}

static __always_inline u64 *word_in(struct line *line, u64 address)
{
    return (u64 *)&line->bytes[address % LINE_BYTES];
}

static __always_inline u32 bytes_in_line(u64 address, u32 size)
{
    u32 room = LINE_BYTES - address % LINE_BYTES;

    return size < room ? size : room;
}

/*
 * Returns the line's place, or -1 if there is none or the memory cannot be read. A dirty line stays
 * for the whole chain, so the search ends at the first place without one.
 */
VERIFIED_ONCE int fetch_line(u64 address, u64 chain)
{
    struct line *line = nullptr;
    u32 place = 0;
    void *start;

    for (u32 probe = 0; probe < LINE_PROBES && !line; probe++) {
        place = line_place(address, probe);
        line = entry_at(&lines, place);
        if (!line || line_holds(line, address, chain))
            return (int)place;
        if (line->chain == chain && line->is_dirty)
            line = nullptr;
    }
    if (!line)
        return -1;
    line->is_dirty = line->tag = 0;
    start = (void *)(address - address % LINE_BYTES);
    /* The second can fault a page in, but it checks its destination under a lock. */
    if (bpf_probe_read_user(line->bytes, LINE_BYTES, start) &&
        bpf_copy_from_user(line->bytes, LINE_BYTES, start))
        return -1;
    line->tag = line_tag(address);
    line->chain = chain;
    return (int)place;
}

/* nullptr unless it is in its first place. */
static __always_inline struct line *line_at_hand(u64 address, u64 chain)
{
    struct line *line = entry_at(&lines, line_place(address, 0));

    return line && line_holds(line, address, chain) ? line : nullptr;
}

static __always_inline bool read_in_line(u64 address, u32 size, u64 chain, u64 *value)
{
    struct line *line = chain ? entry_at(&lines, fetch_line(address, chain)) : nullptr;

    if (!line)
        return recipe_read_memory(address, size, value);
    *value = cut_to_size(*word_in(line, address), size);
    return true;
}

/* What the program is going to read there. It is left in thread->loaded. */
VERIFIED_ONCE int load_ahead(struct thread *thread, u64 address, u32 size)
{
    enum recall recall;
    u64 chain, value = 0, rest = 0;
    u32 first;

    if (!thread)
        return false;
    recall = machine_recall(&thread->machine, address, size, &thread->loaded);
    if (recall != RECALL_NOT_STORED)
        return recall == RECALL_KNOWN;
    chain = thread->runs.lookahead;
    first = chain ? bytes_in_line(address, size) : size;
    if (!read_in_line(address, first, chain, &value) ||
        (first < size && !read_in_line(address + first, size - first, chain, &rest)))
        return false;
    thread->loaded = value | rest << (first * 8 & 63);
    return true;
}

static __always_inline bool write_in_line(struct run_state *state, u64 address, u32 size, u64 value)
{
    struct line *line = line_at_hand(address, state->lookahead);
    u64 mask = cut_to_size(~0UL, size), *word;

    barrier_var(line); /* merged with the lookup below, it would not be inlined */
    if (!line)
        line = entry_at(&lines, fetch_line(address, state->lookahead));
    if (!line)
        return false;
    word = word_in(line, address);
    *word = (*word & ~mask) | (value & mask);
    state->dirty_lines += !line->is_dirty;
    line->is_dirty = true;
    return true;
}

/* For stores whose values are all known. If any finds no line, they all stay pending. */
VERIFIED_ONCE int move_stores_to_lines(struct thread *thread)
{
    bool fits = true;

    if (!thread)
        return 0;
    for (u32 i = 0; i < MAX_PENDING_STORES && i < thread->machine.now.store_count && fits; i++) {
        const struct pending_store *store = &thread->machine.stores[i];
        u32 first = bytes_in_line(store->address, store->size);

        fits = write_in_line(&thread->runs, store->address, first, store->value) &&
               (first == store->size ||
                write_in_line(&thread->runs, store->address + first, store->size - first,
                              store->value >> (first * 8 & 63)));
    }
    if (fits)
        clear_stores(&thread->machine.now);
    thread->runs.is_out_of_lines = !fits;
    return 0;
}
