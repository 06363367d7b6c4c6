/* FUNC as the user writes it: a name, a glob, LIB:name, file.c:name or LIB:0xOFFSET. */
#pragma once

#include "user/binary/symbols.h"

struct pattern {
    char *text;  /* as typed */
    char *place; /* the library or source file, or NULL */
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
    const struct symbol *symbol; /* NULL for an offset without a name */
};

/* A vector of the functions that match, each address once. */
struct match *pattern_find(const struct pattern *pattern, struct binary *binary);

#define MAX_TYPING_MISTAKES 2

struct suggestion {
    u64 distance; /* typing mistakes; above their maximum, the name merely contains the pattern */
    char *name;
};

/* Adds `shown` if `name` is like what was typed. */
void suggest_if_near(const char *typed, const char *name, const char *shown,
                     struct suggestion **suggestions);
void pattern_suggest(const struct pattern *pattern, struct binary *binary,
                     struct suggestion **suggestions);
/* Consumes the vector. Returns "a, b or c" for the best few, or NULL if there is none. */
char *suggestions_text(struct suggestion *suggestions);
