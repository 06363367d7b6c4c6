/* Keeps output on disk until its reader is ready for it, so that a slow reader holds nothing up. */
#pragma once

#include "user/base/error.h"

#include <stdio.h>

/* A stream that ends up in `destination`. Closing it waits for that, and fails if a write did. */
FILE *spool_open(FILE *destination, struct error *error);
/* An empty file on disk that is gone when it is closed. */
FILE *scratch_open(struct error *error);
