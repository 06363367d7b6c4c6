/* A profile, and perhaps its events, in one SQLite file. docs/captures.md has the layout. */
#pragma once

#include "user/base/error.h"
#include "user/profile/event.h"
#include "user/profile/profile.h"

struct capture_writer;

/* `fd` is an empty regular file, open for reading and writing. It stays the caller's. */
struct capture_writer *capture_writer_create(int fd);
void capture_writer_destroy(struct capture_writer *writer);
/* Its flush fails once a write has. */
struct event_sink capture_writer_sink(struct capture_writer *writer);
/* Until this has succeeded the file is marked as unfinished. The error is only the reason. */
bool capture_writer_finish(struct capture_writer *writer, const struct profile *profile,
                           struct error *error);

/* Fills a new profile. Nothing in the file is trusted. */
bool capture_read(const char *path, struct profile *profile, struct error *error);
bool capture_has_events(const char *path);
/* The events' strings are put in `profile`. A sink whose flush fails ends it early, but well. */
bool capture_replay(const char *path, struct profile *profile, const struct event_sink *sink,
                    struct error *error);
