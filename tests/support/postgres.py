"""A PostgreSQL server of the test's own, on a Unix socket."""

import contextlib
import os
import signal
import tempfile
import time
from pathlib import Path

from .tracing import run, started

NOBODY = 65534


class Client:
    def __init__(self, process):
        self.process = process

    def ask(self, query):
        self.process.stdin.write(query + ("\n" if query.startswith("\\") else ";\n"))
        self.process.stdin.flush()
        return self.process.stdout.readline().strip()


class Postgres:
    def __init__(self, pid, programs, folder):
        self.pid = pid
        self.psql = [programs / "psql", "-h", folder, "-U", "tester", "-d", "postgres", "-qAtX"]
        while run(*self.psql, "-c", "select 1").returncode:
            assert Path(f"/proc/{pid}/exe").exists(), "PostgreSQL has exited"
            time.sleep(0.1)

    @contextlib.contextmanager
    def client(self):
        with started(*self.psql) as process:
            yield Client(process)


@contextlib.contextmanager
def postgres_server():
    programs = max(Path("/usr/lib/postgresql").iterdir()) / "bin"
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        run(programs / "initdb", "-U", "tester", "--no-sync", "--no-locale", folder, user=NOBODY, cwd="/")
        with started(programs / "postgres", "-D", folder, "-k", folder, "-h", "",
                     user=NOBODY, cwd="/") as server:
            try:
                yield Postgres(server.pid, programs, folder)
            finally:
                server.send_signal(signal.SIGQUIT)
                server.wait()
