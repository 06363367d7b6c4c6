/*
 * SQLite gets a file system that holds just one descriptor. So a capture can be written to a file
 * that has no name yet, and no journal or lock file is ever made or believed.
 */
#include "user/capture/database.h"

#include "user/base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#define CHECKSUM_FACTOR 1099511628211UL

struct file {
    sqlite3_file base;
    struct database *database;
};

static struct database *database_of(sqlite3_file *file)
{
    return ((struct file *)file)->database;
}

static int io_failure(sqlite3_file *file)
{
    database_of(file)->io_errno = errno;
    return SQLITE_IOERR;
}

static int read_file(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset)
{
    ssize_t done = pread(database_of(file)->fd, bytes, size, offset);

    if (done < 0)
        return io_failure(file);
    memset((char *)bytes + done, 0, size - done);
    return done < size ? SQLITE_IOERR_SHORT_READ : SQLITE_OK;
}

static int write_file(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    for (ssize_t done = 0, added; done < size; done += added) {
        added =
            pwrite(database_of(file)->fd, (const char *)bytes + done, size - done, offset + done);
        if (added <= 0)
            return io_failure(file);
    }
    return SQLITE_OK;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    return ftruncate(database_of(file)->fd, size) ? io_failure(file) : SQLITE_OK;
}

static int measure_file(sqlite3_file *file, sqlite3_int64 *size)
{
    struct stat status;

    if (fstat(database_of(file)->fd, &status))
        return io_failure(file);
    *size = status.st_size;
    return SQLITE_OK;
}

static int describe_device(sqlite3_file *file)
{
    return database_of(file)->is_read_only ? SQLITE_IOCAP_IMMUTABLE : 0;
}

static int leave_open(sqlite3_file *)
{
    return SQLITE_OK;
}

static int skip_lock_or_sync(sqlite3_file *, int)
{
    return SQLITE_OK;
}

static int find_no_lock(sqlite3_file *, int *is_locked)
{
    *is_locked = false;
    return SQLITE_OK;
}

static int refuse_control(sqlite3_file *, int, void *)
{
    return SQLITE_NOTFOUND;
}

static int find_no_file(sqlite3_vfs *, const char *, int, int *exists)
{
    *exists = false;
    return SQLITE_OK;
}

static int keep_name(sqlite3_vfs *, const char *name, int size, char *full_name)
{
    snprintf(full_name, size, "%s", name);
    return SQLITE_OK;
}

static int open_file(sqlite3_vfs *system, const char *, sqlite3_file *file, int flags, int *granted)
{
    static const sqlite3_io_methods methods = {.iVersion = 1,
                                               .xClose = leave_open,
                                               .xRead = read_file,
                                               .xWrite = write_file,
                                               .xTruncate = truncate_file,
                                               .xSync = skip_lock_or_sync,
                                               .xFileSize = measure_file,
                                               .xLock = skip_lock_or_sync,
                                               .xUnlock = skip_lock_or_sync,
                                               .xCheckReservedLock = find_no_lock,
                                               .xFileControl = refuse_control,
                                               .xDeviceCharacteristics = describe_device};

    *(struct file *)file =
        (struct file){{flags & SQLITE_OPEN_MAIN_DB ? &methods : nullptr}, system->pAppData};
    if (granted)
        *granted = flags;
    return file->pMethods ? SQLITE_OK : SQLITE_CANTOPEN;
}

bool database_fail(struct database *database, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!database->failed)
        vsnprintf(database->error.message, sizeof database->error.message, format, arguments);
    va_end(arguments);
    database->failed = true;
    return false;
}

static bool check(struct database *database, int status)
{
    return status == SQLITE_OK || database_fail(database, "%s",
                                                database->io_errno ? strerror(database->io_errno)
                                                                   : sqlite3_errmsg(database->sql));
}

void database_open(struct database *database, int fd, bool is_read_only)
{
    int mode = is_read_only ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;

    *database = (struct database){
        .system = *sqlite3_vfs_find("unix"), .fd = fd, .is_read_only = is_read_only};
    snprintf(database->system_name, sizeof database->system_name, "descriptor %d", fd);
    database->system.zName = database->system_name;
    database->system.szOsFile = sizeof(struct file);
    database->system.pAppData = database;
    database->system.xOpen = open_file;
    database->system.xAccess = find_no_file;
    database->system.xFullPathname = keep_name;
    database->system.xDelete = nullptr;
    sqlite3_vfs_register(&database->system, false);
    check(database, sqlite3_open_v2("capture", &database->sql, mode | SQLITE_OPEN_NOMUTEX,
                                    database->system_name));
}

void database_close(struct database *database)
{
    sqlite3_close(database->sql);
    sqlite3_vfs_unregister(&database->system);
}

static sqlite3_stmt *prepare(struct database *database, const char *format, va_list arguments)
{
    char *text = sqlite3_vmprintf(format, arguments);
    sqlite3_stmt *statement = nullptr;

    if (!database->failed)
        check(database, sqlite3_prepare_v2(database->sql, text, -1, &statement, nullptr));
    sqlite3_free(text);
    return statement;
}

sqlite3_stmt *database_prepare(struct database *database, const char *format, ...)
{
    sqlite3_stmt *statement;
    va_list arguments;

    va_start(arguments, format);
    statement = prepare(database, format, arguments);
    va_end(arguments);
    return statement;
}

void database_run(struct database *database, const char *format, ...)
{
    AUTO_FINALIZE sqlite3_stmt *statement = nullptr;
    va_list arguments;

    va_start(arguments, format);
    statement = prepare(database, format, arguments);
    va_end(arguments);
    while (database_step(database, statement))
        continue;
}

bool database_step(struct database *database, sqlite3_stmt *statement)
{
    if (database->failed)
        return false;
    if (sqlite3_step(statement) == SQLITE_ROW)
        return true;
    check(database, sqlite3_reset(statement));
    return false;
}

u64 checksum_with(u64 checksum, const struct cell *cell)
{
    return checksum * CHECKSUM_FACTOR +
           (cell->bytes ? crc32_z(0, (const u8 *)cell->bytes, cell->size) : cell->bits);
}
