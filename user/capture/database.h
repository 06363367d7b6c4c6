/* SQLite on a file that is already open. The first failure sticks, and later steps do nothing. */
#pragma once

#include "bpf/shared/types.h"
#include "user/base/error.h"

#include <sqlite3.h>
#include <stddef.h>

#define CAPTURE_ID 0x666e6270 /* "fnbp", as the database's application_id */
#define CAPTURE_VERSION 1     /* its user_version, which is 0 until it is whole */
#define FIRST_CHECKSUM 1

struct database {
    sqlite3 *sql;
    sqlite3_vfs system;
    char system_name[32];
    int fd, io_errno;
    bool is_read_only, failed;
    struct error error;
};

/* It must stay where it is until it is closed. */
void database_open(struct database *database, int fd, bool is_read_only);
void database_close(struct database *database);

/* Returns false. */
[[gnu::format(printf, 2, 3)]] bool database_fail(struct database *database, const char *format,
                                                 ...);
/* These two take the formats of sqlite3_mprintf(). */
sqlite3_stmt *database_prepare(struct database *database, const char *format, ...);
void database_run(struct database *database, const char *format, ...);
/* Returns whether there is a row. At the end the statement is ready to be run again. */
bool database_step(struct database *database, sqlite3_stmt *statement);

static inline void release_statement(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

#define AUTO_FINALIZE [[gnu::cleanup(release_statement)]]

/* One value in the file. */
struct cell {
    int type; /* SQLITE_NULL and so on */
    union {
        u64 bits;
        double real;
    };
    const char *bytes;
    size_t size;
};

/* SQLite notices damage to its own structures but not to values, so each column has a checksum. */
u64 checksum_with(u64 checksum, const struct cell *cell);
