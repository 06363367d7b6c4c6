/* Every format that a profile can be written in. */
#pragma once

#include "user/base/error.h"
#include "user/report/report.h"

struct format {
    const char *name;
    const char *extensions; /* separated by spaces */
    /* One of these three is set. */
    void (*write_text)(FILE *out, const struct profile *profile, struct text_layout layout);
    void (*write)(FILE *out, const struct profile *profile);
    bool (*write_folder)(const char *path, const struct profile *profile, struct error *error);
};

/* Ends with one that has no name. The first is the default. */
extern const struct format formats[];

/* By its name or one of its extensions; NULL if there is none. */
const struct format *format_named(const char *name);
