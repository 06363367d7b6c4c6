/* Every format that a profile can be written in. */
#pragma once

#include "user/base/error.h"
#include "user/report/report.h"

struct format {
    const char *name;
    const char *extensions; /* separated by spaces */
    /* One of these three is set, unless it is a capture. */
    void (*write_text)(FILE *out, const struct profile *profile, struct text_layout layout);
    void (*write)(FILE *out, const struct profile *profile);
    bool (*write_folder)(const char *path, const struct profile *profile, struct error *error);

    /* Of a format that shows events where there are any. The profile is nullptr after a failure. */
    struct event_sink (*open_timeline)(FILE *out);
    void (*close_timeline)(struct event_sink sink, const struct profile *profile);

    bool is_capture, is_binary;
    bool is_collected; /* by another user's program, which may come at any moment */
};

/* Ends with one that has no name. The first is the default. */
extern const struct format formats[];

/* By its name or one of its extensions; nullptr if there is none. */
const struct format *format_named(const char *name);
/* By its extension; nullptr if that is no format's. */
const struct format *format_of_file(const char *path);
/* "text, json or capture". The caller frees it. */
char *format_names();

static inline bool format_is_json(const struct format *format)
{
    return format->write == report_json;
}

/* Text and JSON, which also have forms for events, flat views and diffs. */
static inline bool format_is_plain(const struct format *format)
{
    return format->write_text || format_is_json(format);
}
