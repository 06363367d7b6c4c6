"""A Redis server of the test's own, on a Unix socket."""

import contextlib
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .tracing import started


class Redis:
    def __init__(self, pid, path):
        self.pid, self.path = pid, path
        self.connection = socket.socket(socket.AF_UNIX)
        while self.connection.connect_ex(str(path)):
            assert Path(f"/proc/{pid}/exe").exists(), "Redis has exited"
            time.sleep(0.02)
        self.replies = self.connection.makefile(newline="")

    def ask(self, command):
        """For commands whose reply is one line."""
        self.connection.sendall(f"{command}\r\n".encode())
        return self.replies.readline().strip()

    def commands_processed(self):
        text = self.replies.read(int(self.ask("INFO stats")[1:]) + 2)
        return int(re.search(r"total_commands_processed:(\d+)", text).group(1))


@contextlib.contextmanager
def redis_server():
    with tempfile.TemporaryDirectory() as folder, started(
            "redis-server", "--port", "0", "--unixsocket", f"{folder}/socket", "--save", "",
            "--dir", folder, stdout=subprocess.DEVNULL) as server:
        redis = Redis(server.pid, Path(folder) / "socket")
        with redis.connection:
            yield redis
