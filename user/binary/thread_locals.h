/* Where a file's thread-local variables are, seen from the thread pointer. */
#pragma once

#include "user/binary/binary.h"

/* Words that the loader fills in, and so gives away where it put a library's block. 0 if none. */
struct thread_local_clues {
    u64 offset_slot; /* holds the distance from the thread pointer to `offset` in the block */
    u64 offset;
    u64 module_slot; /* holds the block's index in the thread's table of blocks */
};

struct thread_local_clues binary_thread_local_clues(const struct binary *binary);
