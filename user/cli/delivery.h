/* Takes a profile and its events, from a trace or a capture, to where the options send them. */
#pragma once

#include "user/cli/options.h"
#include "user/cli/output.h"

struct delivery {
    const struct options *options;
    struct output output;
    struct event_sink events; /* `write` is NULL unless they are wanted */
    struct event_writer *lines;
    struct capture_writer *capture;
    FILE *scratch; /* holds a capture on its way to a pipe or a device */
    bool timeline_is_open, failed;
    struct error error;
};

bool delivery_open(struct delivery *delivery, const struct options *options, struct error *error);
/* Before the first event, once it is sure that the old contents of the file are to go. */
void delivery_begin_events(struct delivery *delivery);
void delivery_write(struct delivery *delivery, const struct profile *profile);
void delivery_write_diff(struct delivery *delivery, const struct profile *const *profiles);
/* Reports any write that failed. */
bool delivery_close(struct delivery *delivery, struct error *error);

/* Replaces the file in one go, without waiting for the disk. */
bool deliver_snapshot(const struct options *options, const struct profile *profile,
                      struct error *error);
