/*
 * Fields need DWARF, which can take long to load. So the accesses to a variable wait in a list,
 * until the trace is over or the list is full; only then is its type looked up.
 */
#include "user/trace/objects.h"

#include "user/analysis/footprints.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/layout.h"
#include "user/binary/names.h"
#include "user/trace/allocations.h"
#include "user/trace/naming.h"

#define MAX_WAITING (1 << 17)

struct waiting_access {
    struct object *object;
    struct access access;
    u64 offset, bytes;
};

/* The key is the address of a name or a symbol, or the number of an origin. */
static struct object *object_with_key(struct objects *objects, u64 key, enum object_kind kind,
                                      enum object_starts starts)
{
    struct object *object = hmget(objects->all, key);

    if (!object) {
        object = NEW(struct object);
        object->data.kind = kind;
        object->starts = starts;
        hmput(objects->all, key, object);
    }
    return object;
}

struct object *object_named(struct objects *objects, enum object_kind kind, const char *name,
                            enum object_starts starts)
{
    struct object *object = object_with_key(objects, (u64)name, kind, starts);

    object->data.name = name;
    return object;
}

struct object *object_of_variable(struct session *session, struct objects *objects,
                                  enum object_kind kind, struct binary *binary,
                                  const struct symbol *symbol)
{
    struct object *object =
        object_with_key(objects, (u64)symbol, kind, kind == OBJECT_TLS ? MANY_STARTS : ONE_START);
    AUTO_FREE char *name = object->symbol ? nullptr : name_for_display(symbol->name);

    if (name) {
        object->data.name = profile_string(session->profile, name);
        object->data.module = profile_string(session->profile, binary->name);
        object->data.size = symbol->size;
        object->binary = binary;
        object->symbol = symbol;
        object->may_have_fields = has_useful_lines(session, binary);
    }
    return object;
}

struct object *object_of_heap_blocks(struct objects *objects, u32 origin)
{
    struct object *object = object_with_key(objects, origin, OBJECT_HEAP, MANY_STARTS);

    object->origin = origin;
    return object;
}

const char *object_name(struct session *session, struct object *object)
{
    return object->data.name = object->data.name ?: heap_origin(session, object->origin)->name;
}

struct field_access {
    struct access_counts *fields;
    const struct access *access;
};

static void count_field(void *context, u32 field, u64 bytes, u64 elements)
{
    const struct field_access *visit = context;
    u64 size = visit->access->size;

    add_to_counts(&visit->fields[field], visit->access,
                  (bytes <= size ? 1 : (bytes + size - 1) / size) * elements, bytes * elements);
}

static void count_waiting(struct objects *objects)
{
    each (waiting, objects->waiting) {
        struct object *object = waiting->object;

        if (object->may_have_fields && !object->layout) {
            object->layout = layout_create(object->binary, object->symbol,
                                           object->data.kind == OBJECT_TLS, object->used_at);
            object->may_have_fields = object->layout;
            if (object->layout)
                object->fields = NEW_ARRAY(struct access_counts, arrlen(object->layout->fields));
        }
        if (object->layout)
            count_fields(objects, object, &waiting->access, waiting->offset, waiting->bytes);
    }
    arrclear(objects->waiting);
}

void count_fields(struct objects *objects, struct object *object, const struct access *access,
                  u64 offset, u64 bytes)
{
    if (object->layout) {
        layout_visit(object->layout, offset, bytes, count_field,
                     &(struct field_access){object->fields, access});
        return;
    }
    arrput(objects->waiting, ((struct waiting_access){object, *access, offset, bytes}));
    if (arrlen(objects->waiting) == MAX_WAITING)
        count_waiting(objects);
}

static void describe_fields(struct profile *profile, const struct object *object,
                            struct data_object *data)
{
    each (field, object->layout->fields) {
        const struct access_counts *counts = &object->fields[field - object->layout->fields];

        if (counts->reads || counts->writes)
            arrput(data->fields,
                   ((struct object_field){profile_format(profile, "%s%s", data->name, field->path),
                                          field->offset, field->size, *counts}));
    }
}

static void describe_blocks(const struct heap_origin *origin, struct data_object *data)
{
    data->name = origin->name;
    data->size = origin->largest;
    data->blocks = origin->blocks;
    data->allocated_bytes = origin->bytes;
    each (frame, origin->stack)
        arrput(data->allocated_at, *frame);
}

/* Origins that differ only in ways that a reader cannot see share one description. */
static void merge_twins(struct session *session, struct objects *objects)
{
    struct {
        const struct heap_origin *key;
        struct object *value;
    } *firsts = nullptr;

    for (ptrdiff_t i = 0; i < hmlen(objects->all); i++) {
        struct object *object = objects->all[i].value, *first;
        const struct heap_origin *origin =
            object->origin ? heap_origin(session, object->origin) : nullptr;

        first = origin ? hmget(firsts, origin) : nullptr;
        if (first) {
            access_counts_add(&first->data.accesses, &object->data.accesses);
            object->data.accesses = (struct access_counts){};
            byte_set_absorb(&first->offsets, &object->offsets);
            byte_set_absorb(&first->addresses, &object->addresses);
        } else if (origin) {
            hmput(firsts, origin, object);
        }
    }
    hmfree(firsts);
}

void objects_collect(struct session *session, struct objects *objects)
{
    count_waiting(objects);
    merge_twins(session, objects);
    for (ptrdiff_t i = 0; i < hmlen(objects->all); i++) {
        const struct object *object = objects->all[i].value;
        struct data_object data = object->data;

        if (!data.accesses.read_bytes && !data.accesses.write_bytes)
            continue;
        if (object->origin)
            describe_blocks(heap_origin(session, object->origin), &data);
        if (object->layout)
            describe_fields(session->profile, object, &data);
        data.footprint_bytes =
            object->starts == ONE_START ? object->offsets.bytes : object->addresses.bytes;
        summarize_offsets(&data, &object->offsets);
        arrput(session->profile->objects, data);
    }
}

void objects_destroy(struct objects *objects)
{
    for (ptrdiff_t i = 0; i < hmlen(objects->all); i++) {
        struct object *object = objects->all[i].value;

        byte_set_destroy(&object->offsets);
        byte_set_destroy(&object->addresses);
        layout_destroy(object->layout);
        free(object->fields);
        free(object);
    }
    hmfree(objects->all);
    arrfree(objects->waiting);
}
