/* Writes to one destination in its format. delivery.h says when each of these is called. */
#pragma once

#include "user/cli/options.h"
#include "user/cli/output.h"

struct outlet {
    const struct options *options;
    const struct format *format;
    const char *path;
    struct output output;
    struct event_sink events; /* `write` is nullptr unless they are wanted */
    struct event_writer *lines;
    struct capture_writer *capture;
    FILE *scratch; /* holds a capture on its way to a pipe or a device */
    bool timeline_is_open, failed;
    struct error error;
};

bool outlet_open(struct outlet *outlet, const struct options *options,
                 const struct destination *destination, struct error *error);
void outlet_begin_events(struct outlet *outlet);
void outlet_write(struct outlet *outlet, const struct profile *profile);
void outlet_write_diff(struct outlet *outlet, const struct profile *const *profiles);
bool outlet_close(struct outlet *outlet, struct error *error);
