"""Reads captures, and makes them without a trace from the layout in docs/captures.md."""

import contextlib
import json
import random
import re
import sqlite3
from pathlib import Path

from .tracing import fnbpf

APPLICATION_ID = 0x666e6270
KEPT = Path(__file__).resolve().parents[1] / "captures"


def connect(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def report(*arguments):
    result = fnbpf("report", "--format", "json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def formats():
    """As fnbpf lists them when it is given one that it does not know."""
    listed = re.search("--format takes (.*);", fnbpf("--format", "?").stderr)[1]
    return re.split(", | or ", listed)


def summary_formats():
    """A timeline is made of events if it is written live."""
    return [name for name in formats() if name not in ("capture", "perfetto")]


def _write_table(database, name, columns, rows):
    database.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {', '.join(columns)})")
    database.executemany(f"INSERT INTO {name} VALUES (?{', ?' * len(columns)})",
                         ((index, *row) for index, row in enumerate(rows)))


@contextlib.contextmanager
def _new_capture(path, **trace):
    trace = {"target_name": "server", "target_arguments": "-p 7", "pid": 7, "duration_ns": 10**9,
             "complete": 1} | trace
    Path(path).unlink(missing_ok=True)
    with connect(path) as database:
        database.executescript(f"PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}; "
                               "PRAGMA user_version = 1; BEGIN")
        _write_table(database, "trace", trace, [trace.values()])
        yield database
        database.execute("COMMIT")


def write_capture(path, trace=None, **tables):
    """Each table is a list of dictionaries. What they leave out reads as 0 or empty."""
    with _new_capture(path, **trace or {}) as database:
        for name, rows in tables.items():
            columns = list({column: None for row in rows for column in row})
            _write_table(database, name, columns, (map(row.get, columns) for row in rows))
    return path


def bucket_of(ns):
    dropped = max(ns.bit_length() - 7, 0)
    return (dropped << 6) + (ns >> dropped)


def synthetic_capture(path, contexts, depth=1, seed=1):
    """A random tree under `f0`. It begins with a chain of `depth` calls, and is about 12 deep elsewhere."""
    chance = random.Random(seed)
    parents = [None, *range(depth - 1)]
    parents += (chance.choice((0, *chance.choices(range(depth, index), k=7))) if index > depth else 0
                for index in range(depth, contexts))
    own = [chance.randrange(1000, 1_000_000) for _ in parents]
    totals = own.copy()
    for index in range(contexts - 1, 0, -1):
        totals[parents[index]] += totals[index]
    functions = max(contexts // 10, 2)
    mean = totals[0] // 1000

    def row(index):
        function = index if index < depth else chance.randrange(depth, depth + functions)
        return (parents[index], f"f{function}", f"lib{function % 5}.so", f"file{function % 99}.c:{index}",
                4096 + 64 * function, chance.randrange(1, 10_000) if index else 1000, 1, totals[index],
                own[index], index % 3, 8 * (index % 3))

    reads = sum(index % 3 for index in range(contexts))
    with _new_capture(path, read_source="timer", reads=reads, read_bytes=8 * reads) as database:
        _write_table(database, "contexts", ("parent_id", "function", "module", "site", "offset", "calls",
                                            "counted", "total_ns", "self_ns", "reads", "read_bytes"),
                     map(row, range(contexts)))
        for column, value in dict(timed_calls=1000, calls_min=1000, calls_max=1000, p50_ns=mean, p99_ns=mean,
                                  max_ns=mean).items():
            database.execute(f"ALTER TABLE contexts ADD {column}")
            database.execute(f"UPDATE contexts SET {column} = ? WHERE id = 0", (value,))
        _write_table(database, "latencies", ("context_id", "bucket", "count"), [(0, bucket_of(mean), 1000.0)])
    return path
