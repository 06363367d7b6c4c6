/*
 * Only plain columns of plain tables are selected, in the order in which they are stored, and ids
 * must count up. So the file gets to run no code, and reading takes time in step with its size.
 * Tables and columns that are not known are passed over, and those that are missing are empty.
 */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/capture.h"
#include "user/capture/checks.h"
#include "user/capture/event_blocks.h"

#include <endian.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define LONGEST_VALUE (16 << 20)
#define STEPS_A_LOOK 1000
#define STEPS_A_BYTE 20 /* a whole file takes about one */

struct reader {
    struct database database;
    struct profile *profile;
    s64 text_left;  /* a column's default could make much text from a small file */
    s64 steps_left; /* and pages that are linked many times, many rows */
    bool has_checksums;
    void **known[FIELD_TYPES]; /* vectors, by id, of what a type of field may refer to */
};

struct column {
    const char *name;
    const struct field *field; /* nullptr for the id and the owner's */
    int position;              /* in the statement; -1 if the file lacks it */
    u64 checksum;
};

/* The records of one table of the file. */
struct rows {
    const char *name;
    const struct table *table;
    u64 first_id;
    void **records; /* vector */
};

/* The first 100 bytes of every SQLite database. Numbers are big-endian. */
struct file_header {
    char magic[16];
    u16 page_size;
    u8 unused[10];
    u32 page_count, unused_too[7], user_version, vacuum_mode, application_id, rest[7];
};

static bool check_header(int fd, const char *path, s64 *size, struct error *error)
{
    struct file_header header = {};
    struct stat status;
    s64 page_size;
    u32 version;

    if (fd < 0 || fstat(fd, &status) ||
        (S_ISREG(status.st_mode) && pread(fd, &header, sizeof header, 0) < 0))
        return fail_errno(error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, "%s is not a capture: it is not a regular file", path);
    *size = status.st_size;
    page_size = be16toh(header.page_size) == 1 ? 1 << 16 : be16toh(header.page_size);
    version = be32toh(header.user_version);
    if (memcmp(header.magic, "SQLite format 3", sizeof header.magic) != 0 ||
        (*size >= (s64)sizeof header && be32toh(header.application_id) != CAPTURE_ID))
        return fail(error, "%s is not a capture; `fnbpf -o FILE.fnb` makes one", path);
    if (version > CAPTURE_VERSION)
        return fail(error,
                    "%s is a version %u capture, from a newer fnbpf; this one reads version %d",
                    path, version, CAPTURE_VERSION);
    if (*size < (s64)sizeof header || *size < page_size * be32toh(header.page_count))
        return fail(error, "%s is damaged: it is cut short", path);
    return version || fail(error, "%s is damaged: it was never finished", path);
}

/* A column that is computed does not count. */
static bool has_column(struct reader *reader, const char *table, const char *column)
{
    AUTO_FINALIZE sqlite3_stmt *columns =
        database_prepare(&reader->database, "PRAGMA table_info(%s)", table);

    while (database_step(&reader->database, columns)) {
        if (!strcmp((const char *)sqlite3_column_text(columns, 1) ?: "", column))
            return true;
    }
    return false;
}

static int has_run_too_long(void *context)
{
    return (((struct reader *)context)->steps_left -= STEPS_A_LOOK) < 0;
}

static bool reader_open(struct reader *reader, int fd, const char *path, struct profile *profile,
                        struct error *error)
{
    sqlite3 *sql;

    *reader = (struct reader){.profile = profile};
    if (!check_header(fd, path, &reader->text_left, error))
        return false;
    database_open(&reader->database, fd, true);
    sql = reader->database.sql;
    sqlite3_db_config(sql, SQLITE_DBCONFIG_DEFENSIVE, true, nullptr);
    sqlite3_db_config(sql, SQLITE_DBCONFIG_TRUSTED_SCHEMA, false, nullptr);
    sqlite3_db_config(sql, SQLITE_DBCONFIG_ENABLE_VIEW, false, nullptr);
    reader->steps_left = reader->text_left * STEPS_A_BYTE;
    sqlite3_progress_handler(sql, STEPS_A_LOOK, has_run_too_long, reader);
    sqlite3_drop_modules(sql, nullptr);
    sqlite3_limit(sql, SQLITE_LIMIT_LENGTH, LONGEST_VALUE);
    database_run(&reader->database, "PRAGMA cell_size_check = ON");
    reader->has_checksums = has_column(reader, "checksums", "table_name") &&
                            has_column(reader, "checksums", "column_name") &&
                            has_column(reader, "checksums", "checksum");
    return true;
}

static bool reader_close(struct reader *reader, const char *path, struct error *error)
{
    struct database *database = &reader->database;

    database_close(database);
    for (int type = 0; type < FIELD_TYPES; type++)
        arrfree(reader->known[type]);
    return !database->failed ||
           fail(error, "%s %s: %s", path, database->io_errno ? "cannot be read" : "is damaged",
                database->error.message);
}

static struct cell next_cell(struct reader *reader, sqlite3_stmt *select, struct column *column)
{
    struct cell cell = {.type = SQLITE_NULL};
    sqlite3_value *value;

    if (column->position < 0)
        return cell;
    value = sqlite3_column_value(select, column->position);
    cell.type = sqlite3_value_type(value);
    if (cell.type == SQLITE_INTEGER) {
        cell.bits = sqlite3_value_int64(value);
    } else if (cell.type == SQLITE_FLOAT) {
        cell.real = sqlite3_value_double(value);
    } else if (cell.type != SQLITE_NULL) {
        cell.bytes = (const char *)sqlite3_value_text(value) ?: "";
        cell.size = sqlite3_value_bytes(value);
        reader->text_left -= (s64)cell.size;
    }
    column->checksum = checksum_with(column->checksum, &cell);
    return cell;
}

static bool set_by_name(const struct field *field, void *record, const struct cell *cell)
{
    for (size_t i = 0; cell->type == SQLITE_TEXT && field->names[i]; i++) {
        if (!strcmp(field->names[i], cell->bytes)) {
            field_set_bits(field, record, i);
            return true;
        }
    }
    return false;
}

/* Returns whether the cell is one that the field can hold. */
static bool set_field(struct reader *reader, const struct field *field, void *record,
                      const struct cell *cell)
{
    void **known = reader->known[field->type];

    if (cell->type == SQLITE_NULL) {
        if (field->type == FIELD_TEXT && !field->is_optional)
            field_set_bits(field, record, (u64)profile_string(reader->profile, ""));
        return field->is_optional || (field->type != FIELD_CONTEXT && field->type != FIELD_LOCK);
    }
    if (field->names)
        return set_by_name(field, record, cell);
    switch (field->type) {
    case FIELD_TEXT:
        if (cell->bytes)
            field_set_bits(field, record, (u64)profile_string(reader->profile, cell->bytes));
        return cell->bytes;
    case FIELD_BYTES:
        if (cell->bytes && cell->size == field->size)
            memcpy((char *)record + field->offset, cell->bytes, cell->size);
        return cell->size == field->size;
    case FIELD_REAL:
        field_set_real(field, record, cell->real);
        return cell->type == SQLITE_FLOAT && cell->real >= 0 && cell->real < (double)UNBOUNDED;
    case FIELD_CONTEXT:
    case FIELD_LOCK:
        if (cell->type != SQLITE_INTEGER || cell->bits >= arrlenu(known))
            return false;
        field_set_bits(field, record, (u64)known[cell->bits]);
        return true;
    default:
        field_set_bits(field, record, field->type == FIELD_FLAG ? !!cell->bits : cell->bits);
        return cell->type == SQLITE_INTEGER && field_bits(field, record) == cell->bits &&
               (field->type != FIELD_STACK || !cell->bits || cell->bits < arrlenu(known));
    }
}

/* nullptr if the file has no such table. */
static sqlite3_stmt *select_columns(struct reader *reader, const char *table,
                                    struct column *columns)
{
    AUTO_FREE char *names = xstrdup("");
    int count = 0;

    each (column, columns) {
        column->checksum = FIRST_CHECKSUM;
        column->position = has_column(reader, table, column->name) ? count++ : -1;
        if (column->position >= 0)
            names = reconcat(names, names, *names ? ", " : "", column->name, nullptr);
    }
    return count
               ? database_prepare(&reader->database, "SELECT %s FROM %s NOT INDEXED", names, table)
               : nullptr;
}

static void verify_checksums(struct reader *reader, const char *table, const struct column *columns)
{
    each (column, reader->has_checksums ? columns : nullptr) {
        AUTO_FINALIZE sqlite3_stmt *stored = database_prepare(
            &reader->database,
            "SELECT checksum FROM checksums WHERE table_name = %Q AND column_name = %Q", table,
            column->name);

        if (database_step(&reader->database, stored) &&
            (column->position < 0 || (u64)sqlite3_column_int64(stored, 0) != column->checksum))
            database_fail(&reader->database, "%s.%s has changed since it was written", table,
                          column->name);
    }
}

/* Appends each row to its owner's list. With no list, the one row is the owner itself. */
static u64 read_rows(struct reader *reader, const struct rows *rows, const struct rows *owners,
                     const struct field *list)
{
    const struct table *table = rows->table;
    const char *owner_column = list ? owners->table->owner_column : nullptr;
    AUTO_ARRFREE struct column *columns = nullptr;
    AUTO_FINALIZE sqlite3_stmt *select = nullptr;
    AUTO_FREE void *fresh = xmalloc(table->size);
    u64 count = 0, owner = 0;

    arrput(columns, (struct column){.name = "id"});
    if (owner_column)
        arrput(columns, (struct column){.name = owner_column});
    each_field (field, table) {
        if (field->type != FIELD_LIST)
            arrput(columns, ((struct column){.name = field->name, .field = field}));
    }
    select = select_columns(reader, rows->name, columns);
    for (; select && database_step(&reader->database, select); count++) {
        void *record = list ? memset(fresh, 0, table->size) : owners->records[0];

        each (column, columns) {
            struct cell cell = next_cell(reader, select, column);
            bool is_valid = cell.type == SQLITE_INTEGER;

            if (column->field) {
                is_valid = set_field(reader, column->field, record, &cell);
            } else if (column == columns) {
                is_valid &= cell.bits == rows->first_id + count && (list || !count);
            } else {
                is_valid &= cell.bits - owners->first_id >= owner;
                owner = cell.bits - owners->first_id;
            }
            if (!is_valid || reader->text_left < 0 || owner >= arrlenu(owners->records))
                return database_fail(&reader->database, "%s.%s is not valid in row %lu", rows->name,
                                     column->name, rows->first_id + count);
        }
        record = list ? list_append(list, owners->records[owner], record) : record;
        if (table->known_as)
            arrput(reader->known[table->known_as], record);
    }
    verify_checksums(reader, rows->name, columns);
    return count;
}

static void read_lists(struct reader *reader, struct rows *owners)
{
    each_field (list, owners->table) {
        struct rows rows = {.name = list->name, .table = list->table};

        if (list->type != FIELD_LIST)
            continue;
        rows.first_id = arrlenu(reader->known[list->table->known_as]);
        read_rows(reader, &rows, owners, list);
        each (owner, owners->records) {
            for (size_t i = 0; i < list_length(list, *owner); i++)
                arrput(rows.records, list_record(list, *owner, i));
        }
        read_lists(reader, &rows);
    }
    arrfree(owners->records);
}

/* Returns whether the file has it. */
static bool read_single(struct reader *reader, const char *name, const struct table *table,
                        void *record)
{
    struct rows rows = {.name = name, .table = table};
    bool exists;

    arrput(rows.records, record);
    exists = read_rows(reader, &rows, &rows, nullptr);
    read_lists(reader, &rows);
    return exists && !reader->database.failed;
}

static int open_without_waiting(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

bool capture_read(const char *path, struct profile *profile, struct error *error)
{
    AUTO_CLOSE int fd = open_without_waiting(path);
    struct lock_profile *locks = &profile->locks;
    struct reader reader;
    const char *flaw;

    if (!reader_open(&reader, fd, path, profile, error))
        return false;
    flaw = read_single(&reader, "trace", &trace_table, profile) ? profile_flaw(profile)
                                                                : "it describes no trace";
    if (flaw)
        database_fail(&reader.database, "%s", flaw);
    else
        profile_sort(profile);
    if (!locks->stacks && (locks->locks || locks->groups || locks->findings || locks->order))
        arrput(locks->stacks, nullptr);
    return reader_close(&reader, path, error);
}

bool capture_has_events(const char *path)
{
    AUTO_CLOSE int fd = open_without_waiting(path);
    struct reader reader;
    struct error error;
    bool has_events;

    if (!reader_open(&reader, fd, path, nullptr, &error))
        return false;
    has_events = has_column(&reader, "event_log", "count");
    reader_close(&reader, path, &error);
    return has_events;
}

bool capture_replay(const char *path, struct profile *profile, const struct event_sink *sink,
                    struct error *error)
{
    AUTO_CLOSE int fd = open_without_waiting(path);
    struct event_log log = {};
    struct reader reader;

    if (!reader_open(&reader, fd, path, profile, error))
        return false;
    if (read_single(&reader, "event_log", &event_log_table, &log)) {
        if (!has_column(&reader, "event_blocks", "id") ||
            !has_column(&reader, "event_blocks", "data"))
            database_fail(&reader.database, "its events are missing");
        events_unpack(&reader.database, &log, profile_string(profile, ""), sink);
    }
    arrfree(log.strings);
    return reader_close(&reader, path, error);
}
