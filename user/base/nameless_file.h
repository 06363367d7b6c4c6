#pragma once

#include "user/base/error.h"

/* In TMPDIR, for reading and writing. `contents` is for the message. Returns an fd, or -1. */
int open_nameless_file(const char *contents, int flags, struct error *error);
