/*
 * A type becomes a tree of parts: fields, arrays, and records whose members are sorted and do not
 * overlap. A type can contain itself or a billion fields, so the work on one is limited.
 */
#include "user/binary/layout.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/types.h"
#include "user/binary/variables.h"

#include <dwarf.h>
#include <string.h>

#define MAX_NAME 80
#define NO_PART 0

struct member {
    u64 start, end;
    u32 part;
};

/* A field unless it has members or an element. */
struct layout_part {
    u64 size;
    struct member *members;
    u32 element, field;
    u64 stride;
};

struct builder {
    struct layout *layout;
    int entries;
};

static int compare_declared(const void *left, const void *right)
{
    const struct declared *a = left, *b = right;

    return COMPARE(a->start, b->start) ?: COMPARE(a->order, b->order);
}

static u32 add_part(struct layout *layout, struct layout_part part)
{
    arrput(layout->parts, part);
    return arrlen(layout->parts) - 1;
}

static u32 add_field(struct layout *layout, const char *path, u64 offset, u64 size)
{
    arrput(layout->fields, ((struct layout_field){xstrdup(path), offset, size}));
    return add_part(layout, (struct layout_part){size, .field = arrlen(layout->fields) - 1});
}

static char *path_of_group(const char *path, const struct declared *group, ptrdiff_t count)
{
    char *names = xstrndup(group->name, MAX_NAME), *whole;
    ptrdiff_t named = 1;

    for (; named < count && strlen(names) + strlen(group[named].name) < MAX_NAME; named++)
        names = reconcat(names, names, "|", group[named].name, nullptr);
    whole = xasprintf(count > 1 ? "%s.{%s%s}" : "%s.%s%s", path, names, named < count ? "|…" : "");
    free(names);
    return whole;
}

static u32 divide(struct builder *builder, Dwarf_Die *type, const char *path, u64 offset, u64 size,
                  int nesting);

static u32 divide_record(struct builder *builder, Dwarf_Die *type, const char *path, u64 offset,
                         u64 size, int nesting)
{
    AUTO_ARRFREE struct declared *declared = nullptr;
    struct member *members = nullptr;

    type_members(&builder->entries, type, 0, nesting, &declared);
    /* Some members may be missing, and a union would then be named after the others. */
    if (builder->entries >= MAX_TYPE_ENTRIES)
        return NO_PART;
    arrsort(declared, compare_declared);
    for (ptrdiff_t i = 0, next; i < arrlen(declared) && declared[i].start < size; i = next) {
        struct member member = {declared[i].start, declared[i].end, NO_PART};
        AUTO_FREE char *deeper = nullptr;

        for (next = i + 1; next < arrlen(declared) && declared[next].start < member.end; next++)
            member.end = MAX(member.end, declared[next].end);
        member.end = MIN(member.end, size);
        deeper = path_of_group(path, &declared[i], next - i);
        if (next == i + 1 && !declared[i].is_bit_field)
            member.part = divide(builder, &declared[i].type, deeper, offset + member.start,
                                 member.end - member.start, nesting + 1);
        if (!member.part)
            member.part = add_field(builder->layout, deeper, offset + member.start,
                                    member.end - member.start);
        arrput(members, member);
    }
    return members ? add_part(builder->layout, (struct layout_part){size, .members = members})
                   : NO_PART;
}

static u32 divide_array(struct builder *builder, Dwarf_Die *type, const char *path, u64 offset,
                        u64 size, int nesting)
{
    AUTO_FREE char *deeper = concat(path, "[]", nullptr);
    struct layout_part array = {.size = size};
    Dwarf_Die element, dimension;

    if (!type_of(type, &element) || dwarf_child(type, &dimension))
        return NO_PART;
    for (int i = 0; i < MAX_TYPE_NESTING && !dwarf_siblingof(&dimension, &dimension); i++)
        deeper = reconcat(deeper, deeper, "[]", nullptr);
    array.stride = type_size(&element);
    if (array.stride && array.stride <= size)
        array.element = divide(builder, &element, deeper, offset, array.stride, nesting + 1);
    return array.element ? add_part(builder->layout, array) : NO_PART;
}

/* NO_PART if there is nothing to divide it into. */
static u32 divide(struct builder *builder, Dwarf_Die *type, const char *path, u64 offset, u64 size,
                  int nesting)
{
    if (nesting > MAX_TYPE_NESTING)
        return NO_PART;
    if (dwarf_tag(type) == DW_TAG_array_type)
        return divide_array(builder, type, path, offset, size, nesting);
    return type_is_record(type) ? divide_record(builder, type, path, offset, size, nesting)
                                : NO_PART;
}

struct layout *layout_create(struct binary *binary, const struct symbol *variable,
                             bool is_thread_local, u64 used_at)
{
    struct builder builder = {};
    Dwarf_Die entry, type;

    if (variable->size >= MAX_TYPE_SIZE ||
        !binary_variable_entry(binary, variable, is_thread_local, used_at, &entry) ||
        !type_of(&entry, &type))
        return nullptr;
    builder.layout = NEW(struct layout);
    add_part(builder.layout, (struct layout_part){});
    builder.layout->root = divide(&builder, &type, "", 0, variable->size, 0);
    if (builder.layout->root)
        return builder.layout;
    layout_destroy(builder.layout);
    return nullptr;
}

void layout_destroy(struct layout *layout)
{
    if (!layout)
        return;
    each (field, layout->fields)
        free(field->path);
    each (part, layout->parts)
        arrfree(part->members);
    arrfree(layout->fields);
    arrfree(layout->parts);
    free(layout);
}

struct visit {
    const struct layout_part *parts;
    field_visitor *visit;
    void *context;
};

static void visit_part(const struct visit *visit, u32 index, u64 start, u64 end, u64 elements)
{
    const struct layout_part *part = &visit->parts[index];

    if (part->members) {
        const struct member *member = &part->members[MAX(arrfloor(part->members, start), 0)];

        for (; member <= &arrlast(part->members) && member->start < end; member++) {
            if (member->end > start)
                visit_part(visit, member->part, MAX(start, member->start) - member->start,
                           MIN(end, member->end) - member->start, elements);
        }
    } else if (part->stride) {
        u64 stride = part->stride, first = start % stride, left = end - start;
        u64 head = MIN(left, stride - first);

        visit_part(visit, part->element, first, first + head, elements);
        left -= head;
        if (left >= stride)
            visit_part(visit, part->element, 0, stride, elements * (left / stride));
        if (left && left % stride)
            visit_part(visit, part->element, 0, left % stride, elements);
    } else {
        visit->visit(visit->context, part->field, end - start, elements);
    }
}

void layout_visit(const struct layout *layout, u64 offset, u64 size, field_visitor *visit,
                  void *context)
{
    u64 whole = layout->parts[layout->root].size;

    if (offset < whole && size)
        visit_part(&(struct visit){layout->parts, visit, context}, layout->root, offset,
                   offset + MIN(size, whole - offset), 1);
}
