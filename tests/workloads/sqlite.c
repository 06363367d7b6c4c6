/* Prepares and runs a query that filters, groups and sorts. */
#include "workload.h"

#include <sqlite3.h>

static sqlite3 *database;

static void set_up(int size)
{
    char *statement = sqlite3_mprintf(
        "create table items(id integer primary key, kind, name);"
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < %d)"
        "insert into items select i, i %% 7, 'item' || (i * 7919 %% 1000) from n",
        size);

    if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, statement, NULL, NULL, NULL))
        abort();
    sqlite3_free(statement);
}

long root(int round)
{
    sqlite3_stmt *query;
    long sum = 0;

    sqlite3_prepare_v2(database,
                       "select kind, count(*), max(length(name)) from items "
                       "where id % 5 != ? and name like 'item%' group by kind order by 2",
                       -1, &query, NULL);
    sqlite3_bind_int(query, 1, round % 5);
    while (sqlite3_step(query) == SQLITE_ROW)
        sum += (long)sqlite3_column_int(query, 1) * sqlite3_column_int(query, 2);
    sqlite3_finalize(query);
    return sum;
}
