#include "user/analysis/blocks.h"

#include "user/base/containers.h"

#include <string.h>

#define LONGEST_RUN 256

struct block_run {
    u64 start;            /* of its first block */
    struct block *blocks; /* never empty */
};

/* Of the last block that starts at or before an address; both -1 if there is none. */
struct position {
    ptrdiff_t run, index;
};

static struct position position_of(const struct block_map *map, u64 address)
{
    ptrdiff_t run = arrfloor(map->runs, address);

    return (struct position){run, run < 0 ? -1 : arrfloor(map->runs[run].blocks, address)};
}

static struct block *block_in(const struct block_map *map, struct position at)
{
    return at.run < 0 ? nullptr : &map->runs[at.run].blocks[at.index];
}

static u64 next_start(const struct block_map *map, struct position at)
{
    if (at.run >= 0 && at.index + 1 < arrlen(map->runs[at.run].blocks))
        return map->runs[at.run].blocks[at.index + 1].start;
    return at.run + 1 < arrlen(map->runs) ? map->runs[at.run + 1].start : ~0UL;
}

struct block block_at(const struct block_map *map, u64 address)
{
    struct position at = position_of(map, address);
    const struct block *before = block_in(map, at);

    if (before && address < before->end)
        return *before;
    return (struct block){.start = before ? before->end : 0, .end = next_start(map, at)};
}

static void delete_at(struct block_map *map, struct position at)
{
    struct block_run *run = &map->runs[at.run];

    arrdel(run->blocks, at.index);
    if (arrlen(run->blocks)) {
        run->start = run->blocks[0].start;
        return;
    }
    arrfree(run->blocks);
    arrdel(map->runs, at.run);
}

static struct block_run run_of(const struct block *blocks, size_t count)
{
    struct block_run run = {.start = blocks->start};

    memcpy(arraddnptr(run.blocks, count), blocks, count * sizeof *blocks);
    return run;
}

/* Into a gap. */
static void insert(struct block_map *map, struct block block)
{
    struct position at = position_of(map, block.start);
    struct block_run *run, upper;

    if (!arrlen(map->runs)) {
        arrput(map->runs, run_of(&block, 1));
        return;
    }
    at.run = MAX(at.run, 0);
    run = &map->runs[at.run];
    arrins(run->blocks, at.index + 1, block);
    run->start = run->blocks[0].start;
    if (arrlen(run->blocks) < LONGEST_RUN)
        return;
    upper = run_of(run->blocks + LONGEST_RUN / 2, LONGEST_RUN / 2);
    arrsetlen(run->blocks, LONGEST_RUN / 2);
    arrins(map->runs, at.run + 1, upper);
}

void block_add(struct block_map *map, struct block block)
{
    if (block.end <= block.start)
        return;
    for (;;) {
        struct position at = position_of(map, block.end - 1);

        if (at.run < 0 || block_in(map, at)->end <= block.start)
            break;
        delete_at(map, at);
    }
    insert(map, block);
}

void block_remove(struct block_map *map, u64 start, u64 time_ns)
{
    struct position at = position_of(map, start);
    const struct block *block = block_in(map, at);

    if (block && start < block->end && block->born_ns <= time_ns)
        delete_at(map, at);
}

void blocks_cut(struct block_map *map, u64 start, u64 end, u64 time_ns)
{
    for (u64 below = end; below > start;) {
        struct position at = position_of(map, below - 1);
        struct block head, tail;

        if (at.run < 0 || block_in(map, at)->end <= start)
            return;
        head = tail = *block_in(map, at);
        below = head.start;
        if (head.born_ns > time_ns)
            continue;
        delete_at(map, at);
        head.end = start;
        tail.start = end;
        block_add(map, head);
        block_add(map, tail);
    }
}

void blocks_keep_only_mapped(struct block_map *map)
{
    struct block_map kept = {};

    each (run, map->runs) {
        each (block, run->blocks) {
            if (block->is_mapped)
                insert(&kept, *block);
        }
    }
    blocks_clear(map);
    *map = kept;
}

struct block_map blocks_copy(const struct block_map *map)
{
    struct block_map copy = {};

    each (run, map->runs)
        arrput(copy.runs, run_of(run->blocks, arrlenu(run->blocks)));
    return copy;
}

void blocks_clear(struct block_map *map)
{
    each (run, map->runs)
        arrfree(run->blocks);
    arrfree(map->runs);
}
