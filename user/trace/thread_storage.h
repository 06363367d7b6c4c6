/* The thread-local storage that lies below each thread pointer of a process. */
#pragma once

#include "user/trace/session.h"

struct storage_block {
    struct binary *binary;
    u64 depth, size; /* it begins `depth` bytes below the thread pointer */
};

struct thread_storage {
    struct storage_block *blocks; /* those whose place is known */
    u64 depth;                    /* of them all */
    ptrdiff_t modules;
};

/* Looks at the modules that are new since the last call. */
void update_thread_storage(struct thread_storage *storage, const struct process *process,
                           u64 thread_pointer);
