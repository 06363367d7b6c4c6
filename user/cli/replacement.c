/* Where the file system allows, the file has no name until the end, so a kill leaves nothing. */
#include "user/cli/replacement.h"

#include "user/base/clock.h"
#include "user/base/memory.h"
#include "user/target/invoker.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>

static int create(struct replacement *replacement, const char *path, mode_t mode)
{
    AUTO_FREE char *copy = nullptr;
    const char *folder;
    int fd;

    replacement->path = realpath(path, nullptr) ?: xstrdup(path);
    copy = xstrdup(replacement->path);
    folder = dirname(copy);
    replacement->temporary = xasprintf("%s/.fnbpf-%d-%lx.tmp", folder, getpid(), now_ns());
    if (faccessat(AT_FDCWD, replacement->path, W_OK, AT_EACCESS) && errno != ENOENT)
        return -1;
    fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (fd >= 0)
        return fd;
    fd = open(replacement->temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    replacement->is_linked = fd >= 0;
    return fd;
}

int replacement_begin(struct replacement *replacement, const char *path, mode_t mode)
{
    int fd = borrow_invoker_rights() ? create(replacement, path, mode) : -1;

    return_invoker_rights();
    return fd;
}

static bool put_in_place(struct replacement *replacement, int fd)
{
    AUTO_FREE char *nameless = xasprintf("/proc/self/fd/%d", fd);

    if (!replacement->is_linked &&
        linkat(AT_FDCWD, nameless, AT_FDCWD, replacement->temporary, AT_SYMLINK_FOLLOW))
        return false;
    replacement->is_linked = rename(replacement->temporary, replacement->path) != 0;
    return !replacement->is_linked;
}

bool replacement_commit(struct replacement *replacement, int fd)
{
    bool is_in_place = borrow_invoker_rights() && put_in_place(replacement, fd);

    return_invoker_rights();
    return is_in_place;
}

void replacement_end(struct replacement *replacement)
{
    if (replacement->is_linked && borrow_invoker_rights())
        unlink(replacement->temporary);
    return_invoker_rights();
    free(replacement->path);
    free(replacement->temporary);
}
