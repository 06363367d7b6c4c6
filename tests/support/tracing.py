"""Runs fnbpf and reads its reports."""

import contextlib
import hashlib
import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from .programs import BUILD

FNBPF = Path(os.environ.get("FNBPF", BUILD / "fnbpf"))
TIMEOUT = 300
TOO_MANY_PROBES = "no usable uprobe multi links"


def words_of(command):
    if "EMULATED" in os.environ and "/" not in str(command[0]) and not shutil.which(command[0]):
        pytest.skip(f"the guest has no {command[0]}")
    return list(map(str, command))


def run(*arguments, **options):
    return subprocess.run(words_of(arguments), capture_output=True, text=True,
                          timeout=TIMEOUT, check=False, **options)


def fnbpf(*arguments, **options):
    return run(FNBPF, *arguments, **options)


def skip_if_short_of_probes(output):
    if TOO_MANY_PROBES in output:
        pytest.skip("needs more probes than a kernel without multi links is given")


def _launch(options, command, status, **run_options):
    with tempfile.NamedTemporaryFile(suffix=".json") as output:
        words = options.split() if isinstance(options, str) else options
        result = fnbpf(*words, "-o", output.name, "--", *words_of(command), **run_options)
        assert result.returncode == status, result.stderr
        text = Path(output.name).read_text()
    skip_if_short_of_probes(text + result.stderr)
    return text, result


def trace(options, *command, status=0, **run_options):
    """The JSON report on a launched command, with the command's own output added."""
    text, result = _launch(options, command, status, **run_options)
    return json.loads(text) | {"stdout": result.stdout, "stderr": result.stderr}


def trace_events(options, *command, status=0, **run_options):
    text, result = _launch(f"{options} --events", command, status, **run_options)
    return [json.loads(line) for line in text.splitlines()], result.stdout


@contextlib.contextmanager
def started(*command, **options):
    """A process that is ended, by its id, when the block is left."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words_of(command), text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def waiting(*command):
    """A program that has reached its wait_for_line()."""
    with started(*command) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def release(process):
    process.stdin.write("\n")
    process.stdin.flush()


@contextlib.contextmanager
def attached(pid, options):
    """fnbpf, once it says that it is tracing."""
    with started(FNBPF, "-p", pid, "--format", "json", *options.split()) as tracer:
        while "tracing" not in (line := tracer.stderr.readline()):
            assert line, "fnbpf ended before it began to trace"
        yield tracer


def report_of(tracer, interrupt=False):
    if interrupt:
        tracer.send_signal(signal.SIGINT)
    output, errors = tracer.communicate(timeout=TIMEOUT)
    assert tracer.returncode == 0, errors
    skip_if_short_of_probes(output)
    return json.loads(output)


def walk(nodes, path=()):
    for node in nodes:
        here = (*path, node["function"])
        yield here, node
        yield from walk(node["children"], here)


def paths(report, field="calls"):
    """A figure for each path such as "root/callee", added up over call sites."""
    totals = Counter()
    for path, node in walk(report["roots"]):
        totals["/".join(path)] += node[field]
    return dict(+totals)


def function_counts(report, module=None):
    totals = Counter()
    for _, node in walk(report["roots"]):
        if module in (None, node["module"]):
            totals[node["function"]] += node["calls"]
    return totals


def figures(output):
    """Lines of `name number` that a program printed."""
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def assert_balanced(events):
    """Each return closes the innermost open call of its thread, and none stays open."""
    stacks = {}
    for event in events:
        stack = stacks.setdefault(event.get("tid"), [])
        if event["event"] == "call":
            assert event["depth"] == len(stack), event
            stack.append(event["context"])
        elif event["event"] in ("return", "unwind"):
            assert stack.pop() == event["context"], event
            assert event["depth"] == len(stack), event
    assert not any(stacks.values())


def variable_reader(pid, name):
    """A function that returns a program's global `long`, without disturbing the program."""
    symbols = run("nm", f"/proc/{pid}/exe").stdout.splitlines()
    offset = next(int(line.split()[0], 16) for line in symbols if line.endswith(f" B {name}"))
    start = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16)
    address = offset if offset > start else start + offset  # the first if it is not position-independent

    def read():
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            memory.seek(address)
            return int.from_bytes(memory.read(8), "little")
    return read


def code_of(pid):
    """The bytes of every executable mapping that comes from a file."""
    code = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, _, _, inode = line.split()[:5]
            if "x" in permissions and inode != "0":
                start, end = (int(address, 16) for address in span.split("-"))
                memory.seek(start)
                code[start] = hashlib.sha256(memory.read(end - start)).digest()
    return code


@functools.cache
def has_multi_links():
    return "only about 100 probes" not in fnbpf("doctor").stdout
