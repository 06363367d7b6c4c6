/* What was mapped where, and when. Accesses are summed late, when it may be something else. */
#pragma once

#include "bpf/shared/types.h"

#define FOREVER (~0UL)

struct mapped {
    u64 start, end;
    u64 since, until;
    const char *name;         /* compared by address; nullptr if it is not known */
    u64 base;                 /* of a file: where its offset 0 would be */
    u64 area_start, area_end; /* of the last mapping that the kernel reported here */
};

struct mapping_history {
    struct mapping_version *versions;
    struct mapped_space *spaces;
};

/* In the order of `since`. Nothing needs to be unmapped, as nothing is accessed there meanwhile. */
void history_add(struct mapping_history *history, u32 pid, struct mapped mapped);
void history_fork(struct mapping_history *history, u32 parent, u32 child);
/* The answer holds for its whole range of addresses and times, as far as the history goes. */
struct mapped history_find(struct mapping_history *history, u32 pid, u64 address, u64 time);
u64 history_size(const struct mapping_history *history);
void history_destroy(struct mapping_history *history);
