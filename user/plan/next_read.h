#pragma once

#include "bpf/shared/recipe.h"
#include "user/binary/binary.h"

struct predicted_read {
    u64 instruction; /* in the file */
    u64 address;     /* in the process */
    u32 size;
    bool is_thread_local;
};

/*
 * The first read that a thread at `ip` (in the file) will make within the same function. It follows
 * from the registers alone, so it is certain. False if they do not decide it.
 */
bool next_read(const struct binary *binary, u64 ip, const struct registers *registers,
               struct predicted_read *read);
