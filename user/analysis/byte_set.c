#include "user/analysis/byte_set.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <string.h>

#define PAGE_LINES (SET_PAGE / SET_LINE)
#define PACKED_LINES 8 /* a page with more has a word for every line */

/* Shared by all pages that one range covered. Never written, as it lacks no bit. */
static u64 whole_page[PAGE_LINES] = {[0 ... PAGE_LINES - 1] = EVERY_BIT};

void byte_set_destroy(struct byte_set *set)
{
    for (u64 i = 0; i < set->capacity; i++) {
        if (set->slots[i].lines != whole_page)
            free(set->slots[i].lines);
    }
    free(set->slots);
    *set = (struct byte_set){};
}

static void make_room(struct byte_set *set, u64 pages)
{
    struct byte_set old = *set;

    if (pages * 2 <= set->capacity)
        return;
    for (set->capacity = 2; set->capacity < pages * 2;)
        set->capacity *= 2;
    set->slots = NEW_ARRAY(struct set_page, set->capacity);
    for (u64 i = 0; i < old.capacity; i++) {
        if (old.slots[i].stored)
            *byte_set_slot(set, old.slots[i].space, old.slots[i].number) = old.slots[i];
    }
    free(old.slots);
}

/* The caller must add bits to it before it uses the set again. */
static struct set_page *page_to_fill(struct byte_set *set, u32 space, u64 number)
{
    struct set_page *page = set->slots ? byte_set_slot(set, space, number) : nullptr;

    if (page && page->stored)
        return page;
    make_room(set, ++set->pages);
    page = byte_set_slot(set, space, number);
    *page = (struct set_page){.number = number, .space = space};
    return page;
}

static u64 bits_of(const struct set_page *page, u64 line)
{
    const u64 *word = set_page_line(page, line);

    return word ? *word : 0;
}

static u64 *store_line(struct set_page *page, u64 line)
{
    int count = __builtin_popcountl(page->stored);
    u64 *word;

    if (count == PACKED_LINES) {
        u64 *lines = NEW_ARRAY(u64, PAGE_LINES);

        for (u64 i = 0; i < PAGE_LINES; i++)
            lines[i] = bits_of(page, i);
        free(page->lines);
        page->lines = lines;
        page->stored = EVERY_BIT;
        return &lines[line];
    }
    page->lines = page->lines ?: NEW_ARRAY(u64, PACKED_LINES);
    page->stored |= 1UL << line;
    word = &page->lines[__builtin_popcountl(page->stored & ((1UL << line) - 1))];
    memmove(word + 1, word, (page->lines + count - word) * sizeof *word);
    *word = 0;
    return word;
}

static void add_bits(struct byte_set *set, struct set_page *page, u64 line, u64 bits)
{
    u64 *word = set_page_line(page, line) ?: store_line(page, line);

    if (!(bits & ~*word))
        return;
    set->lines += !*word;
    set->bytes += __builtin_popcountl(bits & ~*word);
    *word |= bits;
}

static void fill_page(struct byte_set *set, struct set_page *page)
{
    if (page->lines == whole_page)
        return;
    for (u64 line = 0; page->stored && line < PAGE_LINES; line++) {
        set->lines -= bits_of(page, line) != 0;
        set->bytes -= __builtin_popcountl(bits_of(page, line));
    }
    free(page->lines);
    page->lines = whole_page;
    page->stored = EVERY_BIT;
    set->lines += PAGE_LINES;
    set->bytes += SET_PAGE;
}

static u64 within(u64 unit, u64 address, u64 size)
{
    return MIN(size, unit - address % unit);
}

void byte_set_add_slowly(struct byte_set *set, u32 space, u64 address, u64 size)
{
    for (u64 step; size; address += step, size -= step) {
        struct set_page *page = page_to_fill(set, space, address / SET_PAGE);

        step = within(SET_PAGE, address, size);
        if (step == SET_PAGE) {
            fill_page(set, page);
        } else {
            step = within(SET_LINE, address, size);
            add_bits(set, page, address % SET_PAGE / SET_LINE, line_bits(address, step));
        }
    }
}

u64 byte_set_overlap_slowly(const struct byte_set *set, u32 space, u64 address, u64 size)
{
    u64 overlap = 0;

    for (u64 step; size && set->slots; address += step, size -= step) {
        const struct set_page *page = byte_set_slot(set, space, address / SET_PAGE);

        if (!page->stored || page->lines == whole_page) {
            step = within(SET_PAGE, address, size);
            overlap += page->stored ? step : 0;
        } else {
            step = within(SET_LINE, address, size);
            overlap += __builtin_popcountl(bits_of(page, address % SET_PAGE / SET_LINE) &
                                           line_bits(address, step));
        }
    }
    return overlap;
}

void byte_set_add_all(struct byte_set *set, const struct byte_set *other)
{
    /* Pages come in the order of their hashes, and would pile up in a smaller table. */
    make_room(set, set->pages + other->pages);
    for (u64 i = 0; i < other->capacity; i++) {
        const struct set_page *from = &other->slots[i];
        struct set_page *page =
            from->stored ? page_to_fill(set, from->space, from->number) : nullptr;

        if (from->lines == whole_page) {
            fill_page(set, page);
            continue;
        }
        for (u64 left = from->stored; left; left &= left - 1) {
            u64 line = __builtin_ctzl(left);

            if (bits_of(from, line))
                add_bits(set, page, line, bits_of(from, line));
        }
    }
}

void byte_set_absorb(struct byte_set *set, struct byte_set *other)
{
    if (other->pages > set->pages) {
        struct byte_set larger = *other;

        *other = *set;
        *set = larger;
    }
    byte_set_add_all(set, other);
    byte_set_destroy(other);
}

struct run {
    u64 start, end;
    void (*visit)(void *context, u64 start, u64 end);
    void *context;
};

static void extend_run(struct run *run, u64 address, u64 bits)
{
    while (bits) {
        u64 first = __builtin_ctzl(bits), after = ~(bits >> first);
        u64 length = after ? (u64)__builtin_ctzl(after) : SET_LINE;

        if (address + first != run->end) {
            if (run->end != run->start)
                run->visit(run->context, run->start, run->end);
            run->start = address + first;
        }
        run->end = address + first + length;
        bits &= ~line_bits(first, length);
    }
}

void byte_set_each_run(const struct byte_set *set, void (*visit)(void *context, u64 start, u64 end),
                       void *context)
{
    AUTO_ARRFREE struct set_page *pages = nullptr;
    struct run run = {.visit = visit, .context = context};
    u64 lines[PAGE_LINES] = {};

    for (u64 i = 0; i < set->capacity; i++) {
        if (set->slots[i].stored)
            arrput(pages, set->slots[i]);
    }
    arrsort(pages, compare_keys);
    each (page, pages) {
        for (u64 line = 0; line < PAGE_LINES; line++)
            lines[line] |= bits_of(page, line);
        if (page != &arrlast(pages) && page[1].number == page->number)
            continue;
        for (u64 line = 0; line < PAGE_LINES; line++)
            extend_run(&run, page->number * SET_PAGE + line * SET_LINE, lines[line]);
        memset(lines, 0, sizeof lines);
    }
    if (run.end != run.start)
        visit(context, run.start, run.end);
}
