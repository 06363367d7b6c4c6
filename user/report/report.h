#pragma once

#include "user/profile/event.h"
#include "user/profile/profile.h"

#include <stdio.h>

struct text_layout {
    int columns;
    bool every_row; /* or only the ones that matter most */
    bool cycles;    /* of the time-stamp counter, in place of seconds */
};

void report_text(FILE *out, const struct profile *profile, struct text_layout layout);
void report_json(FILE *out, const struct profile *profile);

struct event_writer *event_writer_create(FILE *out, bool json);
void event_writer_destroy(struct event_writer *writer);
struct event_sink event_writer_sink(struct event_writer *writer);
