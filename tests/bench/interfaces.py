"""Every feature through every kind of output, and on every kind of target."""

import secrets
import subprocess
import tempfile
import time
from pathlib import Path

from support.captures import formats
from support.containers import inside, own_cgroup, tracing
from support.programs import workload
from support.tracing import FNBPF, report_of, run, started, variable_reader

from .table import heading, row, timed

# Options, a program that has a use for them, and the rounds of its small job.
FEATURES = {
    "Calls": (["-f", "root"], "python", 10),
    "Reads": (["-f", "root", "--reads=exact"], "rust", 3),
    "Footprint": (["-f", "root", "--footprint"], "rust", 3),
    "Locks": (["locks"], "openssl", 100),
}
WATCH_SECONDS = 1.5


def outputs():
    kinds = {name: ["--format", name] for name in formats()}
    kinds |= {f"{name}, events": ["--format", name, "--events"] for name in ("text", "json", "capture")}
    heading("Seconds from launch to exit, small job / ten times larger", "Output", *FEATURES)
    for name, output_options in kinds.items():
        cells = []
        for options, program, rounds in FEATURES.values():
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                times = [timed(FNBPF, *options, *output_options, "-o", Path(folder, str(scale)), "--",
                               workload(program), rounds * scale)[0] for scale in (1, 10)]
            cells.append("{:.2f} / {:.2f}".format(*times))
        row(name, *cells)


def round_ms(pid):
    """Counted from the end of one round to that of another."""
    rounds = variable_reader(pid, "calls")

    def next_round():
        first = rounds()
        while (now := rounds()) == first:
            time.sleep(0.001)
        return time.monotonic(), now

    time.sleep(0.7)
    began, first = next_round()
    time.sleep(WATCH_SECONDS)
    ended, last = next_round()
    return f"{(ended - began) * 1000 / (last - first):.2f}"


def launched(options, command):
    with started(FNBPF, *options, "-o", "/dev/null", "--", *command) as tracer:
        time.sleep(0.5)
        child = int(run("pgrep", "-P", tracer.pid).stdout)
        try:
            return round_ms(child)
        finally:
            tracer.terminate()
            tracer.wait()


def attached(options, command, is_container):
    name = secrets.token_hex(32)
    with own_cgroup() as top, started(*inside(top / f"docker-{name}.scope", *command),
                                      stdout=subprocess.DEVNULL) as target:
        time.sleep(0.3)
        if not options:
            return round_ms(target.pid)
        naming = ["--container", name] if is_container else ["-p", target.pid]
        with tracing(*options, "-d", "1h", *naming) as tracer:
            figure = round_ms(target.pid)
            report_of(tracer, interrupt=True)
        return figure


def targets():
    heading("Milliseconds for a round of the OpenSSL program, with the budget off", "Feature", "Size",
            "Untraced", "Launched", "Attached", "Container")
    for name, (options, _, _) in FEATURES.items():
        for size in (90, 990):
            command = [workload("openssl"), 10 ** 9, size]
            row(name, size, attached([], command, False), launched(options, command),
                attached(options, command, False), attached(options, command, True))
