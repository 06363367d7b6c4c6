"""A shell in a tmux server of its own."""

import contextlib
import os
import shlex
import shutil
import tempfile
import time

import pytest

from .tracing import run

PATIENCE = 60


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *arguments):
        result = run("tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments,
                     env=os.environ | {"LC_ALL": "C.UTF-8"})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ask(self, variable):
        return self.tmux("display", "-p", f"#{{{variable}}}").strip()

    def start(self, *command):
        """When it ends, the shell prints its status."""
        self.keys("-l", shlex.join(map(str, command)) + '; echo "status=$?"\n')

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, lines):
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def modes(self):
        return (run("stty", "-g", "-F", self.ask("pane_tty")).stdout,
                *map(self.ask, ("alternate_on", "cursor_flag", "keypad_cursor_flag")))

    def child(self):
        return int(run("pgrep", "-P", self.ask("pane_pid")).stdout)

    def wait_until(self, holds):
        deadline = time.monotonic() + PATIENCE
        while not holds(screen := self.tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.03)
        return screen

    def wait_for(self, *texts, without=None):
        return self.wait_until(
            lambda screen: all(text in screen for text in texts) and not (without and without in screen))


@contextlib.contextmanager
def terminal(columns=110, lines=40):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory() as folder:
        opened = Terminal(f"{folder}/socket")
        # The C locale is the harder one for wide characters.
        opened.tmux("new-session", "-d", "-x", columns, "-y", lines, "env", "LC_ALL=C", "PS1=ready>", "sh")
        try:
            opened.wait_for("ready>")
            yield opened
        finally:
            opened.tmux("kill-server")
