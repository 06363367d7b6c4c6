/* Leads those standard streams that are terminals elsewhere for a while. */
#pragma once

#include "user/base/error.h"

#include <sys/types.h>

struct diversion {
    int originals[3]; /* -1 for a stream that is left alone */
    int file;
    off_t relayed;
};

bool diversion_begin(struct diversion *diversion, struct error *error);
/* For this process. A child keeps the streams that it was born with. */
void diversion_end(struct diversion *diversion);
/* Writes out what has arrived since the last time. */
void diversion_relay(struct diversion *diversion, int destination);
void diversion_destroy(struct diversion *diversion);
