/* FUNC as the user writes it: a name, a glob, LIB:name, file.c:name or LIB:0xOFFSET. */
#pragma once

#include "user/base/suggestions.h"
#include "user/binary/symbols.h"

struct pattern {
    char *text;  /* as typed */
    char *place; /* the library or source file, or nullptr */
    char *name;  /* without spaces */
    u64 offset;  /* if is_offset */
    bool is_offset, is_glob;
};

struct pattern pattern_create(const char *text);
void pattern_destroy(struct pattern *pattern);

/* Whether `library` is the file's name, or that name less any of: path, `lib`, `.so`, version. */
bool binary_is_called(const struct binary *binary, const char *library);
bool pattern_matches_name(const struct pattern *pattern, const char *symbol);
bool pattern_matches(const struct pattern *pattern, struct binary *binary,
                     const struct symbol *symbol);

struct match {
    u64 address;
    const struct symbol *symbol; /* nullptr for an offset without a name */
};

/* A vector of the functions that match, each address once. */
struct match *pattern_find(const struct pattern *pattern, struct binary *binary);
void pattern_suggest(const struct pattern *pattern, struct binary *binary,
                     struct suggestion **suggestions);
