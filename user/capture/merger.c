/*
 * A record is first translated, so that its strings and references are those of the sum. Its keys
 * are then plain numbers, and one hash map finds the record that it belongs with.
 */
#include "user/capture/merger.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/schema.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#define MAX_KEYS 8

/* Records move as their vectors grow, so an owner is known by a serial number. */
struct record_key {
    const struct field *list;
    u64 owner;
    u64 keys[MAX_KEYS];
};

struct merger {
    struct profile *sum;
    bool has_profile;
    struct {
        struct record_key key;
        size_t value;
    } *positions; /* the index of an entry, plus one, is the record's serial number */
    struct {
        struct record_key key;
    } *sequences; /* likewise for each start of a list that is a key */
    u64 unmerged_count;
    /* What the contexts, stacks and locks of the profile being added have become. */
    struct call_node **contexts;
    u32 *stacks;
    struct {
        const void *key;
        void *value;
    } *locks;
};

struct merger *merger_create(struct profile *sum)
{
    struct merger *merger = NEW(struct merger);

    merger->sum = sum;
    return merger;
}

void merger_destroy(struct merger *merger)
{
    hmfree(merger->positions);
    hmfree(merger->sequences);
    arrfree(merger->contexts);
    arrfree(merger->stacks);
    hmfree(merger->locks);
    free(merger);
}

static u64 translated(struct merger *merger, const struct field *field, const void *record)
{
    u64 bits = field_bits(field, record);
    const void *pointer = (const void *)bits;

    switch (bits ? field->type : FIELD_NUMBER) {
    case FIELD_TEXT:
        return (u64)profile_string(merger->sum, pointer);
    case FIELD_CONTEXT:
        return (u64)merger->contexts[((const struct call_node *)pointer)->id];
    case FIELD_LOCK:
        return (u64)hmget(merger->locks, pointer);
    case FIELD_STACK:
        return merger->stacks[bits];
    default:
        return bits;
    }
}

static u64 sequence_number(struct merger *merger, const struct field *list, const void *owner);

/* Returns how many there are. */
static size_t find_keys(struct merger *merger, struct record_key *key, const void *record)
{
    size_t count = 0;

    each_field (field, key->list->table) {
        if (field->rule != MERGE_KEY)
            continue;
        assert(count < MAX_KEYS);
        key->keys[count++] = field->type == FIELD_LIST ? sequence_number(merger, field, record)
                                                       : translated(merger, field, record);
    }
    return count;
}

/* The same for lists whose records have the same keys. */
static u64 sequence_number(struct merger *merger, const struct field *list, const void *owner)
{
    u64 number = 0;

    for (size_t i = 0; i < list_length(list, owner); i++) {
        struct record_key key = {.list = list, .owner = number};

        find_keys(merger, &key, list_record(list, owner, i));
        hmputs(merger->sequences, (typeof(*merger->sequences)){key});
        number = hmgeti(merger->sequences, key) + 1;
    }
    return number;
}

static u64 combined(enum merge_rule rule, u64 a, u64 b)
{
    switch (rule) {
    case MERGE_SUM:
        return a + b < a ? UNBOUNDED : a + b;
    case MERGE_MAX:
        return MAX(a, b);
    case MERGE_MIN:
        return MIN(a, b);
    default:
        return a == b ? a : 0;
    }
}

static void combine_fields(struct merger *merger, const struct table *table, void *sum,
                           const void *record)
{
    each_field (field, table) {
        if (field->type == FIELD_LIST || field->rule == MERGE_KEY || field->rule == MERGE_FIRST)
            continue;
        if (field->type == FIELD_REAL) {
            double a = field_real(field, sum), b = field_real(field, record);

            field_set_real(field, sum,
                           field->rule == MERGE_SUM       ? a + b
                           : field->rule == MERGE_SQUARES ? hypot(a, b)
                                                          : fmax(a, b));
        } else {
            field_set_bits(
                field, sum,
                combined(field->rule, field_bits(field, sum), translated(merger, field, record)));
        }
    }
}

static void copy_fields(struct merger *merger, const struct table *table, void *copy,
                        const void *record)
{
    each_field (field, table) {
        if (field->type == FIELD_BYTES)
            memcpy((char *)copy + field->offset, (const char *)record + field->offset, field->size);
        else if (field->type != FIELD_LIST)
            field_set_bits(field, copy, translated(merger, field, record));
    }
}

static void add_lists(struct merger *merger, const struct table *table, void *sum, u64 serial,
                      const void *record, bool is_first);

static void remember(struct merger *merger, const struct table *table, const void *record,
                     void *sum, size_t position)
{
    if (table->known_as == FIELD_CONTEXT) {
        u32 id = ((const struct call_node *)record)->id;

        arrsetlen(merger->contexts, MAX(arrlenu(merger->contexts), id + 1UL));
        merger->contexts[id] = sum;
    } else if (table->known_as == FIELD_LOCK) {
        hmput(merger->locks, record, sum);
    } else if (table->known_as == FIELD_STACK) {
        arrput(merger->stacks, position);
    }
}

static void add_record(struct merger *merger, const struct field *list, void *owner,
                       u64 owner_serial, const void *record)
{
    const struct table *table = list->table;
    struct record_key key = {.list = list, .owner = owner_serial};
    bool is_first;
    ptrdiff_t entry;
    void *sum;

    if (list->rule != MERGE_SUM || (table->is_never_merged && table->is_never_merged(record)) ||
        !find_keys(merger, &key, record))
        key = (struct record_key){.owner = ++merger->unmerged_count};
    entry = hmgeti(merger->positions, key);
    is_first = entry < 0;
    if (is_first) {
        AUTO_FREE void *copy = xcalloc(1, table->size);

        entry = hmlen(merger->positions);
        hmput(merger->positions, key, list_length(list, owner));
        copy_fields(merger, table, copy, record);
        sum = list_append(list, owner, copy);
    } else {
        sum = list_record(list, owner, merger->positions[entry].value);
        combine_fields(merger, table, sum, record);
    }
    remember(merger, table, record, sum, merger->positions[entry].value);
    add_lists(merger, table, sum, entry + 1, record, is_first);
}

static void add_lists(struct merger *merger, const struct table *table, void *sum, u64 serial,
                      const void *record, bool is_first)
{
    each_field (list, table) {
        if (list->type != FIELD_LIST || (!is_first && list->rule != MERGE_SUM))
            continue;
        for (size_t i = 0; i < list_length(list, record); i++)
            add_record(merger, list, sum, serial, list_record(list, record, i));
    }
}

void merger_add_profile(struct merger *merger, const struct profile *profile)
{
    arrclear(merger->stacks);
    hmfree(merger->locks);
    (merger->has_profile ? combine_fields : copy_fields)(merger, &trace_table, merger->sum,
                                                         profile);
    add_lists(merger, &trace_table, merger->sum, 0, profile, !merger->has_profile);
    merger->has_profile = true;
}

void merger_add_context(struct merger *merger, const struct call_node *node)
{
    each_field (list, &trace_table) {
        if (list->table == &context_table)
            add_record(merger, list, merger->sum, 0, node);
    }
}
