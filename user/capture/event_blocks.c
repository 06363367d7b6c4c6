/*
 * An event is a mask of the fields in which it differs from the one before it in its block, and
 * then the difference of each. All are LEB128 numbers; a string is its row in event_strings plus 1.
 * A root's values are not compared: they are counted, and follow in full.
 */
#include "user/capture/event_blocks.h"

#include "user/base/containers.h"
#include "user/base/cursor.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/capture/checks.h"

#include <string.h>
#include <zlib.h>

#define FULL_BLOCK (256 << 10)
#define LARGEST_BLOCK (1 << 20)
#define LONGEST_NUMBER 10

/* The sign goes to the lowest bit, so that a small step back is short too. */
static u64 folded(u64 difference)
{
    return difference << 1 ^ -(difference >> 63);
}

static u64 unfolded(u64 number)
{
    return number >> 1 ^ -(number & 1);
}

static u64 string_number(struct event_packer *packer, const char *text)
{
    u64 number = text ? hmget(packer->string_numbers, text) : 0;

    if (text && !number) {
        arrput(packer->log.strings, text);
        number = arrlenu(packer->log.strings);
        hmput(packer->string_numbers, text, number);
    }
    return number;
}

void event_packer_finish(struct event_packer *packer)
{
    uLongf size = compressBound(arrlenu(packer->block));
    AUTO_FREE u8 *packed = xmalloc(size);

    if (!arrlen(packer->block))
        return;
    if (compress2(packed, &size, packer->block, arrlenu(packer->block), Z_BEST_SPEED) != Z_OK)
        database_fail(packer->database, "cannot compress events");
    sqlite3_bind_blob(packer->insert, 1, packed, (int)size, SQLITE_STATIC);
    database_step(packer->database, packer->insert);
    arrclear(packer->block);
    packer->last = (struct trace_event){};
    memset(packer->last_numbers, 0, sizeof packer->last_numbers);
}

static void append_number(struct event_packer *packer, u64 number)
{
    u8 bytes[LONGEST_NUMBER];
    size_t size = encode_uleb128(bytes, number);

    memcpy(arraddnptr(packer->block, size), bytes, size);
}

static void pack_values(struct event_packer *packer, const struct named_value *values)
{
    each (value, values) {
        size_t length = strlen(value->text);

        append_number(packer, string_number(packer, value->name));
        append_number(packer, value->kind);
        append_number(packer, length);
        memcpy(arraddnptr(packer->block, length), value->text, length);
    }
}

static void pack_event(void *context, const struct trace_event *event)
{
    struct event_packer *packer = context;
    u8 head[LONGEST_NUMBER], differences[MAX_EVENT_FIELDS * LONGEST_NUMBER], *end = differences;
    size_t head_size;
    u64 mask = 0;

    each_field (field, &event_table) {
        ptrdiff_t index = field - event_table.fields;
        u64 number = field_bits(field, event);

        if (field->type == FIELD_LIST)
            number = list_length(field, event);
        if (number == (field->type == FIELD_LIST ? packer->last_numbers[index]
                                                 : field_bits(field, &packer->last)))
            continue;
        if (field->type == FIELD_TEXT)
            number = string_number(packer, field_pointer(field, event));
        mask |= 1UL << index;
        end += encode_uleb128(end, folded(number - packer->last_numbers[index]));
        packer->last_numbers[index] = number;
    }
    head_size = encode_uleb128(head, mask);
    memcpy(mempcpy(arraddnptr(packer->block, head_size + (end - differences)), head, head_size),
           differences, end - differences);
    pack_values(packer, event->values);
    packer->last = *event;
    packer->log.count++;
    if (arrlen(packer->block) >= FULL_BLOCK)
        event_packer_finish(packer);
}

static bool can_go_on(void *context)
{
    return !((struct event_packer *)context)->database->failed;
}

struct event_sink event_packer_sink(struct event_packer *packer, struct database *database)
{
    packer->database = database;
    database_run(database, "CREATE TABLE event_blocks (id INTEGER PRIMARY KEY, data BLOB)");
    packer->insert = database_prepare(database, "INSERT INTO event_blocks (data) VALUES (?)");
    return (struct event_sink){.write = pack_event, .flush = can_go_on, .context = packer};
}

void event_packer_destroy(struct event_packer *packer)
{
    sqlite3_finalize(packer->insert);
    arrfree(packer->log.strings);
    arrfree(packer->block);
    hmfree(packer->string_numbers);
}

struct unpacker {
    const struct event_log *log;
    const char *empty_string;
    const struct event_sink *sink;
    u64 count, value_count;
};

static bool set_field(struct unpacker *unpacker, const struct field *field,
                      struct trace_event *event, u64 number)
{
    if (field->type == FIELD_LIST) {
        unpacker->value_count = number;
        return true;
    }
    if (field->type == FIELD_TEXT) {
        if (number > arrlenu(unpacker->log->strings))
            return false;
        number = (u64)(number               ? unpacker->log->strings[number - 1]
                       : field->is_optional ? nullptr
                                            : unpacker->empty_string);
    }
    field_set_bits(field, event, field->type == FIELD_FLAG ? !!number : number);
    return !field->names || number < field_name_count(field);
}

/* Reads the values that follow an event, and passes it on with them. */
static bool deliver(struct unpacker *unpacker, struct trace_event event, struct cursor *cursor)
{
    bool is_sound;

    for (u64 i = 0; i < unpacker->value_count && !cursor->failed; i++) {
        u64 name = cursor_uleb128(cursor) - 1, kind = cursor_uleb128(cursor);
        u64 length = cursor_uleb128(cursor);
        AUTO_FREE char *text =
            xmemdup(cursor->data, MIN(length, cursor->left), MIN(length, cursor->left) + 1);

        cursor_skip(cursor, length);
        cursor->failed |= name >= arrlenu(unpacker->log->strings);
        if (!cursor->failed)
            arrput(event.values, ((struct named_value){unpacker->log->strings[name],
                                                       text_printable(text), kind}));
    }
    is_sound =
        !cursor->failed && event_is_sound(&event) && ++unpacker->count <= unpacker->log->count;
    if (is_sound)
        unpacker->sink->write(unpacker->sink->context, &event);
    values_destroy(event.values);
    return is_sound;
}

static bool unpack_block(struct unpacker *unpacker, struct cursor cursor)
{
    u64 numbers[MAX_EVENT_FIELDS] = {};
    struct trace_event event = {};
    int known_fields = 0;

    each_field (field, &event_table) {
        set_field(unpacker, field, &event, 0);
        known_fields++;
    }
    while (cursor.left) {
        for (u64 mask = cursor_uleb128(&cursor); mask; mask &= mask - 1) {
            int index = __builtin_ctzl(mask);

            numbers[index] += unfolded(cursor_uleb128(&cursor));
            if (index < known_fields &&
                !set_field(unpacker, &event_table.fields[index], &event, numbers[index]))
                return false;
        }
        if (!deliver(unpacker, event, &cursor))
            return false;
    }
    return true;
}

void events_unpack(struct database *database, const struct event_log *log, const char *empty_string,
                   const struct event_sink *sink)
{
    AUTO_FINALIZE sqlite3_stmt *blocks =
        database_prepare(database, "SELECT id, data FROM event_blocks NOT INDEXED");
    struct unpacker unpacker = {.log = log, .empty_string = empty_string, .sink = sink};
    AUTO_FREE u8 *block = xmalloc(LARGEST_BLOCK);

    for (s64 id = 1; database_step(database, blocks); id++) {
        const u8 *packed = sqlite3_column_blob(blocks, 1);
        uLongf size = LARGEST_BLOCK;

        if (sqlite3_column_int64(blocks, 0) != id ||
            uncompress(block, &size, packed, sqlite3_column_bytes(blocks, 1)) != Z_OK ||
            !unpack_block(&unpacker, (struct cursor){.data = block, .left = size}))
            database_fail(database, "block %ld of its events cannot be unpacked", id);
        if (!sink->flush(sink->context))
            return;
    }
    if (unpacker.count != log->count)
        database_fail(database, "some of its events are missing");
}
