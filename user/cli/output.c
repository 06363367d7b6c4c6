#include "user/cli/output.h"

#include "user/cli/spool.h"
#include "user/target/invoker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_COLUMNS 120
#define PUBLIC 0644
#define PRIVATE 0600 /* a report shows addresses and names from inside the target */

static int open_in_place(struct output *output)
{
    int fd = open_as_invoker(output->path, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, PRIVATE);

    output->was_created = fd >= 0;
    return fd < 0 && errno == EEXIST ? open_as_invoker(output->path, O_WRONLY | O_CLOEXEC, 0) : fd;
}

bool output_open(struct output *output, const char *path, enum output_kind kind,
                 struct error *error)
{
    struct stat old;
    int fd;

    *output = (struct output){.file = stdout, .path = path};
    if (!path)
        return true;
    if (stat(path, &old))
        old.st_mode = S_IFREG | PUBLIC;
    fd = kind == OUTPUT_IN_PLACE || !S_ISREG(old.st_mode)
             ? open_in_place(output)
             : replacement_begin(&output->replacement, path,
                                 kind == OUTPUT_PUBLIC ? old.st_mode & DEFFILEMODE : PRIVATE);
    output->file = fd < 0 ? nullptr : fdopen(fd, "w");
    if (output->file)
        return true;
    fail_errno(error, "cannot write %s", path);
    replacement_end(&output->replacement);
    return false;
}

void output_begin(struct output *output)
{
    /* It fails for a pipe or a device. ext4 flushes a truncated file on close, so a new one is left
     * alone.
     */
    if (output->path && !output->replacement.path && !output->has_begun && !output->was_created &&
        ftruncate(fileno(output->file), 0))
        errno = 0;
    output->has_begun = true;
}

static bool replace_old_file(struct output *output)
{
    int fd = fileno(output->file);

    return !fflush(output->file) && !(output->must_last && fsync(fd)) &&
           replacement_commit(&output->replacement, fd);
}

bool output_close(struct output *output, struct error *error)
{
    struct pollfd pipe = {.fd = fileno(output->file)};
    bool failed = (output->spool && fclose(output->spool)) || ferror(output->file);
    bool reader_is_gone = poll(&pipe, 1, 0) > 0;

    if (output->replacement.path && output->has_begun)
        failed = failed || !replace_old_file(output);
    failed |= output->path ? fclose(output->file) : fflush(output->file);
    if (failed && !reader_is_gone)
        fail_errno(error, "cannot write %s", output->path ?: "the output");
    if (output->path && output->was_created && !output->has_begun)
        unlink(output->path);
    replacement_end(&output->replacement);
    return !failed || reader_is_gone;
}

int output_columns(FILE *file)
{
    struct winsize size;

    return !ioctl(fileno(file), TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
}

FILE *output_without_delay(struct output *output, struct error *error)
{
    struct stat status;

    if (!fstat(fileno(output->file), &status) && S_ISREG(status.st_mode))
        return output->file;
    output->spool = spool_open(output->file, error);
    return output->spool;
}
