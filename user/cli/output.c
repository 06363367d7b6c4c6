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
#define PRIVATE 0600 /* a report shows addresses and names from inside the target */

bool output_open(struct output *output, const char *path, struct error *error)
{
    int fd;

    *output = (struct output){.file = stdout, .path = path};
    if (!path)
        return true;
    fd = open_as_invoker(path, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, PRIVATE);
    output->was_created = fd >= 0;
    if (fd < 0 && errno == EEXIST)
        fd = open_as_invoker(path, O_WRONLY | O_CLOEXEC, 0);
    output->file = fd < 0 ? NULL : fdopen(fd, "w");
    return output->file || fail_errno(error, "cannot write %s", path);
}

void output_begin(struct output *output)
{
    /* It fails for a pipe or a device, which have nothing to clear. */
    if (output->path && !output->has_begun && ftruncate(fileno(output->file), 0))
        errno = 0;
    output->has_begun = true;
}

bool output_close(struct output *output, struct error *error)
{
    struct pollfd pipe = {.fd = fileno(output->file)};
    bool failed = (output->spool && fclose(output->spool)) || ferror(output->file);
    bool reader_is_gone = poll(&pipe, 1, 0) > 0;

    failed |= output->path ? fclose(output->file) : fflush(output->file);
    if (output->path && output->was_created && !output->has_begun)
        unlink(output->path);
    return !failed || reader_is_gone ||
           fail_errno(error, "cannot write %s", output->path ?: "the output");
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
