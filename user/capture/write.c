#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/capture.h"
#include "user/capture/event_blocks.h"

#include <math.h>
#include <string.h>

struct capture_writer {
    struct database database;
    struct event_packer events;
    struct {
        const void *key;
        u64 value;
    } *lock_ids; /* a lock and a group never have the same one */
};

struct column {
    const char *name;
    const struct field *field; /* nullptr for the id and the owner's */
    u64 checksum;
    struct cell bound;
};

/* The records of one table of the file. */
struct rows {
    const char *name;
    const struct table *table;
    const char *owner_column; /* or nullptr */
    u64 first_id;
    struct row {
        const void *record;
        u64 owner_id;
    } *all;
};

static struct cell integer_cell(u64 value)
{
    return (struct cell){SQLITE_INTEGER, .bits = value};
}

static struct cell text_cell(const char *text)
{
    return (struct cell){SQLITE_TEXT, .bytes = text, .size = strlen(text)};
}

static struct cell cell_of(struct capture_writer *writer, const struct field *field,
                           const void *record)
{
    u64 bits = field_bits(field, record);
    const void *pointer = (const void *)bits;
    double real;

    switch (field->type) {
    case FIELD_REAL:
        /* SQLite would change a NaN or a negative zero, and so break the checksum. */
        real = field_real(field, record);
        return (struct cell){SQLITE_FLOAT, .real = isfinite(real) && real > 0 ? real : 0};
    case FIELD_BYTES:
        return (struct cell){SQLITE_BLOB, .bytes = (const char *)record + field->offset,
                             .size = field->size};
    case FIELD_TEXT:
    case FIELD_CONTEXT:
    case FIELD_LOCK:
        return !pointer                    ? (struct cell){.type = SQLITE_NULL}
               : field->type == FIELD_TEXT ? text_cell(pointer)
               : field->type == FIELD_LOCK ? integer_cell(hmget(writer->lock_ids, pointer))
                                           : integer_cell(((const struct call_node *)pointer)->id);
    default:
        if (field->names && bits >= field_name_count(field))
            database_fail(&writer->database, "%s %lu has no name", field->name, bits);
        else if (field->names)
            return text_cell(field->names[bits]);
        return integer_cell(bits);
    }
}

static void bind_cell(sqlite3_stmt *insert, int position, struct column *column, struct cell cell)
{
    column->checksum = checksum_with(column->checksum, &cell);
    if (cell.type == column->bound.type && cell.bits == column->bound.bits &&
        cell.bytes == column->bound.bytes)
        return;
    column->bound = cell;
    if (cell.type == SQLITE_INTEGER)
        sqlite3_bind_int64(insert, position, (s64)cell.bits);
    else if (cell.type == SQLITE_FLOAT)
        sqlite3_bind_double(insert, position, cell.real);
    else if (cell.type == SQLITE_TEXT)
        sqlite3_bind_text(insert, position, cell.bytes, (int)cell.size, SQLITE_STATIC);
    else if (cell.type == SQLITE_BLOB)
        sqlite3_bind_blob(insert, position, cell.bytes, (int)cell.size, SQLITE_STATIC);
    else
        sqlite3_bind_null(insert, position);
}

static const char *sql_type(const struct field *field)
{
    return !field                                      ? "INTEGER"
           : field->type == FIELD_TEXT || field->names ? "TEXT"
           : field->type == FIELD_REAL                 ? "REAL"
           : field->type == FIELD_BYTES                ? "BLOB"
                                                       : "INTEGER";
}

/* Returns the statement that inserts a row. */
static sqlite3_stmt *create_table(struct database *database, const char *name,
                                  const struct column *columns)
{
    AUTO_FREE char *definitions = xstrdup("id INTEGER PRIMARY KEY"), *values = xstrdup("?");

    for (ptrdiff_t i = 1; i < arrlen(columns); i++) {
        definitions = reconcat(definitions, definitions, ", ", columns[i].name, " ",
                               sql_type(columns[i].field), nullptr);
        values = reconcat(values, values, ", ?", nullptr);
    }
    database_run(database, "CREATE TABLE %s (%s)", name, definitions);
    return database_prepare(database, "INSERT INTO %s VALUES (%s)", name, values);
}

static void write_rows(struct capture_writer *writer, const struct rows *rows)
{
    struct database *database = &writer->database;
    AUTO_ARRFREE struct column *columns = nullptr;
    AUTO_FINALIZE sqlite3_stmt *insert = nullptr;

    arrput(columns, (struct column){.name = "id"});
    if (rows->owner_column)
        arrput(columns, (struct column){.name = rows->owner_column});
    each_field (field, rows->table) {
        if (field->type != FIELD_LIST)
            arrput(columns, ((struct column){.name = field->name, .field = field}));
    }
    each (column, columns)
        column->checksum = FIRST_CHECKSUM;
    insert = create_table(database, rows->name, columns);
    for (ptrdiff_t i = 0; i < arrlen(rows->all) && !database->failed; i++) {
        const struct row *row = &rows->all[i];
        u64 id = rows->first_id + i;

        each (column, columns)
            bind_cell(insert, (int)(column - columns) + 1, column,
                      column->field ? cell_of(writer, column->field, row->record)
                                    : integer_cell(column == columns ? id : row->owner_id));
        database_step(database, insert);
        if (rows->table->known_as == FIELD_LOCK)
            hmput(writer->lock_ids, row->record, id);
    }
    each (column, columns)
        database_run(database, "INSERT INTO checksums VALUES (%Q, %Q, %lld)", rows->name,
                     column->name, (sqlite3_int64)column->checksum);
}

static void write_with_lists(struct capture_writer *writer, struct rows *owners)
{
    write_rows(writer, owners);
    each_field (list, owners->table) {
        struct rows rows = {list->name, list->table, .owner_column = owners->table->owner_column};

        if (list->type != FIELD_LIST)
            continue;
        rows.first_id = list->table->known_as == FIELD_LOCK ? hmlenu(writer->lock_ids) : 0;
        each (owner, owners->all) {
            for (size_t i = 0; i < list_length(list, owner->record); i++)
                arrput(rows.all, ((struct row){list_record(list, owner->record, i),
                                               owners->first_id + (owner - owners->all)}));
        }
        write_with_lists(writer, &rows);
    }
    arrfree(owners->all);
}

static void write_single(struct capture_writer *writer, const char *name, const struct table *table,
                         const void *record)
{
    struct rows rows = {.name = name, .table = table};

    arrput(rows.all, (struct row){.record = record});
    write_with_lists(writer, &rows);
}

struct capture_writer *capture_writer_create(int fd)
{
    struct capture_writer *writer = NEW(struct capture_writer);
    struct database *database = &writer->database;

    database_open(database, fd, false);
    /* Most tables are small, and each takes a page. */
    database_run(database, "PRAGMA page_size = 2048");
    database_run(database, "PRAGMA journal_mode = OFF");
    database_run(database, "PRAGMA application_id = %d", CAPTURE_ID);
    database_run(database, "BEGIN");
    database_run(database, "CREATE TABLE checksums (table_name TEXT, column_name TEXT, checksum "
                           "INTEGER, PRIMARY KEY (table_name, column_name)) WITHOUT ROWID");
    return writer;
}

void capture_writer_destroy(struct capture_writer *writer)
{
    if (!writer)
        return;
    event_packer_destroy(&writer->events);
    database_close(&writer->database);
    hmfree(writer->lock_ids);
    free(writer);
}

struct event_sink capture_writer_sink(struct capture_writer *writer)
{
    return event_packer_sink(&writer->events, &writer->database);
}

bool capture_writer_finish(struct capture_writer *writer, const struct profile *profile,
                           struct error *error)
{
    struct database *database = &writer->database;

    if (writer->events.database) {
        event_packer_finish(&writer->events);
        write_single(writer, "event_log", &event_log_table, &writer->events.log);
    }
    write_single(writer, "trace", &trace_table, profile);
    database_run(database, "COMMIT");
    database_run(database, "PRAGMA user_version = %d", CAPTURE_VERSION);
    *error = database->error;
    return !database->failed;
}
