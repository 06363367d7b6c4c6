"""Call counts from Valgrind's Callgrind, the oracle for fnbpf's."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from .tracing import run

# Callgrind counts a jump into a cold part as a call; to fnbpf it is the same function.
COLD_PART = re.compile(r"\.cold(\.\d+)?\]?$")


def call_counts(command, root):
    """How often each function of the executable itself is called under `root`, or is `root`.

    The command must have one thread, and `root` must not call itself.
    """
    executable = str(Path(command[0]).resolve())
    counts = Counter()
    root_calls = 0
    with tempfile.TemporaryDirectory() as scratch:
        result = run("valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={scratch}/out",
                     f"--dump-before={root}", f"--dump-after={root}", "--compress-strings=no",
                     "--separate-recs=1", *command)
        assert result.returncode == 0, result.stderr
        for dump in Path(scratch).iterdir():
            text = dump.read_text()
            if "Trigger: --dump-after" in text:
                counts += _calls_into(executable, text)
                root_calls += 1
    counts[root] = root_calls
    return counts


def _calls_into(executable, dump):
    counts = Counter()
    caller_object = callee_object = callee = None
    for line in dump.splitlines():
        key, _, value = line.partition("=")
        if key == "ob":
            caller_object = value
        elif key == "cob":
            callee_object = value
        elif key == "cfn":
            callee = value
        elif key == "calls":
            if (callee_object or caller_object) == executable and not COLD_PART.search(callee):
                counts[callee] += int(value.split()[0])
            callee_object = None
    return counts
