/*
 * The profile's structs, described once. Writing, reading and merging all walk these tables, so a
 * new member of a struct takes one line in schema.c, and one word in docs/captures.md.
 */
#pragma once

#include "user/profile/profile.h"

enum field_type {
    FIELD_NUMBER, /* of any width; an enumeration if it has names */
    FIELD_FLAG,
    FIELD_REAL,
    FIELD_TEXT,
    FIELD_BYTES,
    FIELD_CONTEXT, /* a pointer to a node */
    FIELD_LOCK,    /* a pointer to a lock or a group */
    FIELD_STACK,   /* an index into the locks' stacks */
    FIELD_LIST,    /* a vector, which is a table of its own in the file */
    FIELD_TYPES
};

enum merge_rule {
    MERGE_KEY, /* records are merged if all their keys are equal, and never if they have none */
    MERGE_SUM, /* of lists, their union */
    MERGE_MAX,
    MERGE_MIN,
    MERGE_FIRST,
    MERGE_SAME, /* 0 or nullptr unless they agree */
    MERGE_SQUARES
};

struct field {
    const char *name;
    size_t offset, size;
    enum field_type type;
    enum merge_rule rule;
    bool is_optional;          /* a pointer that may be nullptr */
    const char *const *names;  /* end with nullptr */
    const struct table *table; /* of a list */
};

struct table {
    size_t size;                /* of a record */
    const struct field *fields; /* end with one that has no name */
    const char *owner_column;   /* by which the rows of its lists refer to it */
    enum field_type known_as;   /* the type of field that refers to it, if there is one */
    bool (*is_never_merged)(const void *record);
};

#define each_field(item, table) for (const struct field *item = (table)->fields; item->name; item++)

/* What a capture knows of its events apart from their blocks. */
struct event_log {
    u64 count;
    const char **strings; /* vector */
};

extern const struct table trace_table, context_table, event_log_table, event_table;

/* Any field of up to 8 bytes, as its bits. */
u64 field_bits(const struct field *field, const void *record);
void field_set_bits(const struct field *field, void *record, u64 bits);
const void *field_pointer(const struct field *field, const void *record);
double field_real(const struct field *field, const void *record);
void field_set_real(const struct field *field, void *record, double value);
size_t field_name_count(const struct field *field);

size_t list_length(const struct field *list, const void *owner);
void *list_record(const struct field *list, const void *owner, size_t index);
/* Returns the copy. A context is also given its id and its place in the tree. */
void *list_append(const struct field *list, void *owner, const void *record);
