/* The fields of a static or thread-local variable, from its DWARF type. */
#pragma once

#include "user/binary/binary.h"
#include "user/binary/symbols.h"

/* A part that is not divided further. Members that share bytes are one field, as in `.{a|b}`. */
struct layout_field {
    char *path;       /* what follows the variable's name: `[].key`, `.header.length` */
    u64 offset, size; /* in the first element of each array that it is in */
};

struct layout {
    struct layout_field *fields; /* vector */
    struct layout_part *parts;
    u32 root;
};

/*
 * nullptr unless it has fields. Only so much of a large file is searched, but always the unit of
 * `used_at`, which is code that uses the variable.
 */
struct layout *layout_create(struct binary *binary, const struct symbol *variable,
                             bool is_thread_local, u64 used_at);
void layout_destroy(struct layout *layout);

/* Told that `bytes` of a field were covered, in each of `elements` array elements. */
typedef void field_visitor(void *context, u32 field, u64 bytes, u64 elements);
/* Takes time for the fields that the range covers, and not for its length. */
void layout_visit(const struct layout *layout, u64 offset, u64 size, field_visitor *visit,
                  void *context);
