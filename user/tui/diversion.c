/* Output waits in a file: a pipe could block the command, and would kill it if fnbpf died. */
#include "user/tui/diversion.h"

#include "user/base/memory.h"
#include "user/base/nameless_file.h"

#include <fcntl.h>
#include <sys/stat.h>

bool diversion_begin(struct diversion *diversion, struct error *error)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (nothing < 0)
        return fail_errno(error, "cannot open /dev/null");
    *diversion =
        (struct diversion){.file = open_nameless_file("output during --tui", O_APPEND, error)};
    if (diversion->file < 0)
        return false;
    /* It has no name, and a command that runs as the user may open it again as /dev/stderr. */
    fchmod(diversion->file, 0622);
    for (int stream = 0; stream < 3; stream++) {
        diversion->originals[stream] = isatty(stream) ? fcntl(stream, F_DUPFD_CLOEXEC, 3) : -1;
        if (diversion->originals[stream] >= 0)
            dup2(stream == STDIN_FILENO ? nothing : diversion->file, stream);
    }
    return true;
}

void diversion_end(struct diversion *diversion)
{
    for (int stream = 0; stream < 3; stream++) {
        AUTO_CLOSE int original = diversion->originals[stream];

        if (original >= 0)
            dup2(original, stream);
    }
}

void diversion_relay(struct diversion *diversion, int destination)
{
    struct stat status;
    char buffer[1 << 14];

    if (fstat(diversion->file, &status))
        return;
    if (status.st_size < diversion->relayed)
        diversion->relayed = 0;
    while (diversion->relayed < status.st_size) {
        ssize_t length = pread(diversion->file, buffer, sizeof buffer, diversion->relayed);

        if (length <= 0 || (length = write(destination, buffer, length)) <= 0)
            break;
        diversion->relayed += length;
    }
    fallocate(diversion->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, diversion->relayed);
}

void diversion_destroy(struct diversion *diversion)
{
    close(diversion->file);
}
