#include "user/base/nameless_file.h"

#include <fcntl.h>
#include <stdlib.h>

int open_nameless_file(const char *contents, int flags, struct error *error)
{
    const char *folder = getenv("TMPDIR") ?: "/var/tmp"; /* /tmp may be memory */
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC | flags, 0600);

    if (file < 0)
        fail_errno(error, "cannot keep %s in %s; set TMPDIR", contents, folder);
    return file;
}
