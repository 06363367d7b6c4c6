/* The ELF files that a process has loaded. Each file is opened once, however many use it. */
#pragma once

#include "user/binary/binary.h"
#include "user/target/procfs.h"

struct image {
    struct binary *binary;
    u64 bias;
};

struct known_file {
    dev_t device;
    ino_t inode;
    struct binary *binary; /* nullptr if it cannot be read as ELF */
    struct error why_not;
};

struct file_cache {
    struct known_file **files;
};

void file_cache_destroy(struct file_cache *cache);

/* The process's executable, or nullptr with the reason. */
struct binary *executable_of(struct file_cache *cache, pid_t pid, struct error *error);
/* A vector in the order of the mappings. */
struct image *images_of(struct file_cache *cache, pid_t pid, const struct mapping *mappings);
/* Likewise, as they are now. nullptr with the reason if there are none. */
struct image *images_of_process(struct file_cache *cache, pid_t id, struct error *error);
