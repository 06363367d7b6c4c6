#include "user/trace/thread_storage.h"

#include "user/base/containers.h"
#include "user/binary/thread_locals.h"

#include <string.h>

#define GLIBC_TABLE_ENTRY 16
#define GLIBC_SURPLUS 4096 /* at most, for libraries that are loaded later */

static u64 read_word(const struct process *process, u64 address)
{
    u64 word;

    return process->is_live && process_read(process->live_thread, address, &word, sizeof word)
               ? word
               : 0;
}

static bool uses_glibc(const struct process *process)
{
    each (loaded, process->modules) {
        if (!strcmp(loaded->module->binary->soname ?: "", "libc.so.6"))
            return true;
    }
    return false;
}

/* 0 if not known, and out of all bounds for a block that was allocated apart. */
static u64 depth_of_block(const struct process *process, const struct loaded_module *loaded,
                          u64 thread_pointer)
{
    struct thread_local_clues clues;
    u64 value, table;

    if (loaded->module == process->program->modules[0])
        return loaded->module->binary->thread_local_depth;
    clues = binary_thread_local_clues(loaded->module->binary);
    value = clues.offset_slot ? read_word(process, loaded->bias + clues.offset_slot) : 0;
    if (value)
        return clues.offset - value;
    value = clues.module_slot && uses_glibc(process)
                ? read_word(process, loaded->bias + clues.module_slot)
                : 0;
    table = value ? read_word(process, thread_pointer + sizeof(u64)) : 0;
    return table ? thread_pointer - read_word(process, table + value * GLIBC_TABLE_ENTRY) : 0;
}

void update_thread_storage(struct thread_storage *storage, const struct process *process,
                           u64 thread_pointer)
{
    u64 deepest = GLIBC_SURPLUS, unplaced = 0;

    if (storage->modules == arrlen(process->modules))
        return;
    each (loaded, process->modules)
        deepest += loaded->module->binary->thread_local_size;
    for (; storage->modules < arrlen(process->modules); storage->modules++) {
        const struct loaded_module *loaded = &process->modules[storage->modules];
        struct binary *binary = loaded->module->binary;
        u64 depth = binary->thread_local_size ? depth_of_block(process, loaded, thread_pointer) : 0;

        if (!depth)
            unplaced += binary->thread_local_size;
        if (!depth || depth > deepest)
            continue;
        arrput(storage->blocks, ((struct storage_block){binary, depth, binary->thread_local_used}));
        storage->depth = MAX(storage->depth, depth);
    }
    storage->depth += unplaced;
}
