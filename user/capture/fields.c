#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/schema.h"

#include <string.h>

u64 field_bits(const struct field *field, const void *record)
{
    const void *at = (const char *)record + field->offset;

    return field->size == sizeof(u64)   ? *(const u64 *)at
           : field->size == sizeof(u32) ? *(const u32 *)at
           : field->size == sizeof(u16) ? *(const u16 *)at
                                        : *(const u8 *)at;
}

void field_set_bits(const struct field *field, void *record, u64 bits)
{
    void *at = (char *)record + field->offset;

    if (field->size == sizeof(u64))
        *(u64 *)at = bits;
    else if (field->size == sizeof(u32))
        *(u32 *)at = bits;
    else if (field->size == sizeof(u16))
        *(u16 *)at = bits;
    else
        *(u8 *)at = bits;
}

const void *field_pointer(const struct field *field, const void *record)
{
    return (const void *)field_bits(field, record);
}

double field_real(const struct field *field, const void *record)
{
    return *(const double *)((const char *)record + field->offset);
}

void field_set_real(const struct field *field, void *record, double value)
{
    *(double *)((char *)record + field->offset) = value;
}

size_t field_name_count(const struct field *field)
{
    size_t count = 0;

    while (field->names[count])
        count++;
    return count;
}

/* What is pointed at must stay put, so its vector holds pointers. */
static bool holds_pointers(const struct field *list)
{
    return list->table->known_as == FIELD_CONTEXT || list->table->known_as == FIELD_LOCK;
}

size_t list_length(const struct field *list, const void *owner)
{
    const char *vector = field_pointer(list, owner);

    return arrlenu(vector);
}

void *list_record(const struct field *list, const void *owner, size_t index)
{
    char *vector = (char *)field_pointer(list, owner);

    return holds_pointers(list) ? ((void **)vector)[index] : vector + index * list->table->size;
}

static struct call_node *append_context(struct profile *profile, const struct call_node *record)
{
    struct call_node *node = profile_add_node(profile, record->parent);
    u32 id = node->id;

    *node = *record;
    node->id = id;
    return node;
}

void *list_append(const struct field *list, void *owner, const void *record)
{
    void **vector = (void **)((char *)owner + list->offset);
    size_t size = list->table->size;

    if (list->table == &context_table)
        return append_context(owner, record);
    if (holds_pointers(list)) {
        void *copy = xmemdup(record, size, size);

        arrput(*(void ***)vector, copy);
        return copy;
    }
    *vector = stbds_arrgrowf(*vector, size, 1, 0);
    return memcpy(list_record(list, owner, stbds_header(*vector)->length++), record, size);
}
