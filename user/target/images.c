#include "user/target/images.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

void file_cache_destroy(struct file_cache *cache)
{
    each (file, cache->files) {
        binary_destroy((*file)->binary);
        free(*file);
    }
    arrfree(cache->files);
}

/* `link` is in /proc, so it leads to the file that is mapped even if that was deleted or replaced.
 */
static struct known_file *file_behind(struct file_cache *cache, const char *link, const char *name)
{
    struct known_file *file;
    struct stat status;

    if (stat(link, &status))
        return nullptr;
    each (known, cache->files) {
        if ((*known)->device == status.st_dev && (*known)->inode == status.st_ino)
            return *known;
    }
    file = NEW(struct known_file);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    if (S_ISREG(status.st_mode))
        file->binary = binary_create(link, name, &file->why_not);
    arrput(cache->files, file);
    return file;
}

/* Debian's redis-server is a link to redis-check-rdb, and nobody knows it by that name. */
static void prefer_name_it_was_run_by(pid_t pid, char *path, size_t capacity)
{
    AUTO_FREE char *name = process_name(pid);
    AUTO_FREE char *sibling = xasprintf("%.*s%s", (int)(text_base_name(path) - path), path, name);
    AUTO_FREE char *destination = realpath(sibling, nullptr);

    if (destination && !strcmp(destination, path) && !text_starts_with(text_base_name(path), name))
        snprintf(path, capacity, "%s", sibling);
}

struct binary *executable_of(struct file_cache *cache, pid_t pid, struct error *error)
{
    AUTO_FREE char *link = xasprintf("/proc/%d/exe", pid);
    char name[PATH_MAX] = "";
    const struct known_file *file = nullptr;

    if (readlink(link, name, sizeof name - 1) > 0) {
        drop_deleted_mark(name);
        prefer_name_it_was_run_by(pid, name, sizeof name);
        file = file_behind(cache, link, name);
    }
    if (!file && errno == EACCES)
        fail(error,
             "not allowed to look into process %d: that takes root or CAP_SYS_PTRACE, so use sudo",
             pid);
    else if (!file)
        fail(error, "process %d runs no program: it has exited, or it is a kernel thread", pid);
    else if (!file->binary)
        *error = file->why_not;
    return file ? file->binary : nullptr;
}

static bool find_bias(const struct binary *binary, const struct mapping *mapping, u64 *bias)
{
    each (segment, binary->segments) {
        if (segment->executable && segment->offset + segment->file_size > mapping->offset &&
            segment->offset < mapping->offset + (mapping->end - mapping->start)) {
            *bias = mapping->start - mapping->offset + segment->offset - segment->address;
            return true;
        }
    }
    return false;
}

struct image *images_of(struct file_cache *cache, pid_t pid, const struct mapping *mappings)
{
    struct image *images = nullptr;

    each (mapping, mappings) {
        AUTO_FREE char *link = nullptr;
        const struct known_file *file;
        struct image image;

        if (!mapping->executable || !mapping->inode)
            continue;
        link = xasprintf("/proc/%d/map_files/%lx-%lx", pid, mapping->start, mapping->end);
        file = file_behind(cache, link, mapping->name);
        /* Those links take CAP_CHECKPOINT_RESTORE. The path does not, if the file is still there.
         */
        if (!file && errno == EPERM) {
            free(link);
            link = xasprintf("/proc/%d/root%s", pid, mapping->name);
            file = file_behind(cache, link, mapping->name);
            file = file && file->inode == mapping->inode ? file : nullptr;
        }
        image.binary = file ? file->binary : nullptr;
        if (image.binary && find_bias(image.binary, mapping, &image.bias) &&
            !(images && arrlast(images).binary == image.binary &&
              arrlast(images).bias == image.bias))
            arrput(images, image);
    }
    return images;
}

struct image *images_of_process(struct file_cache *cache, pid_t id, struct error *error)
{
    struct mapping *mappings;
    struct image *images;
    pid_t pid;

    if (!process_find(id, &pid, error))
        return nullptr;
    pid = process_live_thread(pid);
    mappings = mappings_read(pid);
    images = images_of(cache, pid, mappings);
    mappings_free(mappings);
    if (!images)
        executable_of(cache, pid, error);
    return images;
}
