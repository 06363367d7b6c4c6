/* Events, packed into zlib blocks. */
#pragma once

#include "user/capture/database.h"
#include "user/capture/schema.h"
#include "user/profile/event.h"

#define MAX_EVENT_FIELDS 64

struct event_packer {
    struct database *database;
    sqlite3_stmt *insert;
    struct event_log log;
    struct {
        const char *key;
        u64 value;
    } *string_numbers;
    u8 *block; /* vector */
    struct trace_event last;
    u64 last_numbers[MAX_EVENT_FIELDS];
};

/* Starts a packer that is all zeros. */
struct event_sink event_packer_sink(struct event_packer *packer, struct database *database);
void event_packer_finish(struct event_packer *packer);
void event_packer_destroy(struct event_packer *packer);

void events_unpack(struct database *database, const struct event_log *log, const char *empty_string,
                   const struct event_sink *sink);
