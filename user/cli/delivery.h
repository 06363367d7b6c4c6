/* Takes a profile and its events, from a trace or a capture, to every destination. */
#pragma once

#include "user/cli/options.h"

struct delivery {
    struct outlet *outlets;   /* vector of those that are open */
    struct event_sink events; /* `write` is nullptr unless they are wanted */
};

/* It must stay where it is until it is closed. */
bool delivery_open(struct delivery *delivery, const struct options *options, struct error *error);
/* Before the first event, once it is sure that the old contents of the files are to go. */
void delivery_begin_events(struct delivery *delivery);
void delivery_write(struct delivery *delivery, const struct profile *profile);
void delivery_write_diff(struct delivery *delivery, const struct profile *const *profiles);
/* Reports the first write that failed. */
bool delivery_close(struct delivery *delivery, struct error *error);
bool delivery_has_terminal(const struct delivery *delivery);

/* Replaces each file in one go, without waiting for the disk. */
bool deliver_snapshot(const struct options *options, const struct profile *profile,
                      struct error *error);
