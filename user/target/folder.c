#include "user/target/folder.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/target/invoker.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>

#define PRIVATE_FILE 0600
#define PRIVATE_FOLDER 0700
#define OPEN_FOLDERS 4

static bool holds_only(const char *root, const char *inside, const struct folder_file *files,
                       struct error *error);

static bool is_listed(const char *root, const char *name, const struct folder_file *files,
                      struct error *error)
{
    AUTO_FREE char *as_folder = concat(name, "/", nullptr);

    for (const struct folder_file *file = files; file->name; file++) {
        AUTO_FREE char *path = concat(root, "/", name, nullptr);
        struct stat status;

        if (!strcmp(file->name, name) && !lstat(path, &status) && !S_ISDIR(status.st_mode))
            return true;
        if (text_starts_with(file->name, as_folder))
            return holds_only(root, as_folder, files, error);
    }
    return fail(error, "%s holds other files, such as %s; name a new folder", root, name);
}

static bool holds_only(const char *root, const char *inside, const struct folder_file *files,
                       struct error *error)
{
    AUTO_FREE char *path = concat(root, "/", inside, nullptr);
    DIR *folder = opendir(path);
    bool is_ours = true;

    if (!folder)
        return errno == ENOENT || fail_errno(error, "cannot write %s", root);
    for (const struct dirent *entry; is_ours && (entry = readdir(folder));) {
        AUTO_FREE char *name = concat(inside, entry->d_name, nullptr);

        is_ours = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
                  is_listed(root, name, files, error);
    }
    closedir(folder);
    return is_ours;
}

static bool write_file(const char *folder, const struct folder_file *file)
{
    AUTO_FREE char *path = concat(folder, "/", file->name, nullptr);
    AUTO_FREE char *parent = xstrndup(path, strrchr(path, '/') - path);
    AUTO_CLOSE int fd = -1;
    ssize_t written = 0;

    if (mkdir(parent, PRIVATE_FOLDER) && errno != EEXIST)
        return false;
    fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, PRIVATE_FILE);
    for (size_t done = 0; fd >= 0 && written >= 0 && done < arrlenu(file->bytes); done += written)
        written = write(fd, file->bytes + done, arrlenu(file->bytes) - done);
    return fd >= 0 && written >= 0 && !fsync(fd);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

/* The earlier folder ends up as `fresh` or `aside`. */
static bool swap_in(const char *fresh, const char *path, const char *aside)
{
    int saved_errno;

    if (!renameat2(AT_FDCWD, fresh, AT_FDCWD, path, RENAME_EXCHANGE))
        return true;
    /* There is none, or the file system cannot exchange, as NFS cannot. */
    if (rename(path, aside) && errno != ENOENT)
        return false;
    if (!rename(fresh, path))
        return true;
    saved_errno = errno;
    rename(aside, path);
    errno = saved_errno;
    return false;
}

static bool replace(const char *given, const struct folder_file *files, struct error *error)
{
    AUTO_FREE char *path = realpath(given, nullptr) ?: xstrdup(given);
    AUTO_FREE char *staging = nullptr, *fresh = nullptr, *aside = nullptr;
    bool is_done;

    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    if (!holds_only(path, "", files, error))
        return false;
    staging = concat(path, ".unfinished-XXXXXX", nullptr);
    if (!mkdtemp(staging))
        return fail_errno(error, "cannot write %s", given);
    fresh = concat(staging, "/new", nullptr);
    aside = concat(staging, "/old", nullptr);
    is_done = !mkdir(fresh, PRIVATE_FOLDER);
    for (const struct folder_file *file = files; is_done && file->name; file++)
        is_done = write_file(fresh, file);
    is_done =
        (is_done && swap_in(fresh, path, aside)) || fail_errno(error, "cannot write %s", given);
    if (is_done || access(aside, F_OK))
        nftw(staging, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return is_done;
}

bool folder_replace(const char *path, const struct folder_file *files, struct error *error)
{
    bool is_done;

    if (!borrow_invoker_rights())
        return fail_errno(error, "cannot write %s", path);
    is_done = replace(path, files, error);
    return_invoker_rights();
    return is_done;
}
