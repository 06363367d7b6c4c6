/* The heap blocks of one process, by address. No two overlap. */
#pragma once

#include "bpf/shared/types.h"

struct block {
    u64 start, end;
    u64 born_ns;
    u32 origin;     /* never 0 */
    bool is_mapped; /* it has pages of its own, which only munmap can give to another */
};

/* A sorted vector of short sorted vectors. Starts out as zeros. */
struct block_map {
    struct block_run *runs;
};

/* If the address is in no block, this is the gap around it, with origin 0. */
struct block block_at(const struct block_map *map, u64 address);
/* Blocks that it overlaps must have ended unseen, so all of each goes. */
void block_add(struct block_map *map, struct block block);
/* These two spare blocks born after `time_ns`, which have taken the place of those meant. */
void block_remove(struct block_map *map, u64 start, u64 time_ns);
void blocks_cut(struct block_map *map, u64 start, u64 end, u64 time_ns);
void blocks_keep_only_mapped(struct block_map *map);
struct block_map blocks_copy(const struct block_map *map);
void blocks_clear(struct block_map *map);
