"""What an exact trace costs, beside Valgrind's lackey."""

import json
import os
import statistics
import tempfile
from pathlib import Path

from support.lackey import SAME_CODE
from support.programs import program, workload
from support.tracing import FNBPF, figures, run

from .table import heading, row, timed

ZSTD_ROOT = "ZSTD_compressBlock_doubleFast"
# Each with a small job and one that is ten times larger. zstd's third argument counts its threads.
SUBJECTS = [
    ("zstd", ZSTD_ROOT, [[1, 100_000, 1, "unchecked"], [1, 1 << 20, 1, "unchecked"]]),
    ("zstd", ZSTD_ROOT, [[1, 1 << 18, 4, "unchecked"]]),
    ("zlib", "root", [[1, 100], [1, 1000]]),
    ("pcre2", "root", [[1, 50], [10, 50]]),
    ("sqlite", "root", [[4, 100], [40, 100]]),
    ("openssl", "root", [[1, 100], [10, 100]]),
    ("python", "root", [[2, 100], [20, 100]]),
    ("rust", "root", [[3, 100], [30, 100]]),
]


def compare(name, root, arguments, output):
    command = [workload(name), *arguments]

    def ours(*options):
        output.unlink(missing_ok=True)
        return timed(FNBPF, "-f", root, "-o", output, *options, "--", *command, env=SAME_CODE)[0]

    def lackey(rounds):
        output.unlink(missing_ok=True)
        return timed("valgrind", "--tool=lackey", "--trace-mem=yes", f"--log-file={output}",
                     command[0], rounds, *arguments[1:], env=SAME_CODE)[0]

    def with_events(format):
        return statistics.median(ours("--reads=exact", "--events", f"--format={format}") for _ in range(3))

    theirs = lackey(arguments[0]) - lackey(0)  # it cannot leave the set-up out itself
    capture, lines = with_events("capture"), with_events("json")
    megabytes = output.stat().st_size / 1e6
    summary = ours("--reads=exact", "--format=json")
    report = json.loads(output.read_text())
    row(name, " ".join(map(str, arguments[:3])), f"{report['reads']['count']:,}",
        f"{report['probes']['hits']:,}", report["lost_events"], f"{theirs:.1f}", f"{capture:.2f}",
        f"**{theirs / capture:.1f}x**", f"{lines:.2f}", f"**{theirs / lines:.1f}x**", f"{megabytes:.0f}",
        f"{summary:.2f}")


def main():
    heading("Seconds for an exact trace", "Program", "Arguments", "Reads", "Traps", "Lost", "lackey",
            "To a capture", "Ratio", "As JSON Lines", "Ratio", "MB of JSON", "Summary")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for name, root, jobs in SUBJECTS:
            for arguments in jobs:
                compare(name, root, arguments, Path(folder, "out"))


def scale():
    heading("The tracer's memory with --footprint on zstd", "Accesses", "Footprint", "Seconds",
            "Peak resident")
    for rounds in (1, 20):
        with tempfile.NamedTemporaryFile(suffix=".json") as output:
            seconds, megabytes = timed(FNBPF, "-f", ZSTD_ROOT, "--footprint", "-o", output.name, "--",
                                       workload("zstd"), rounds, 1 << 20, 1)
            report = json.load(output)
        row(f"{report['reads']['count'] + report['reads']['writes']:,}",
            f"{report['roots'][0]['footprint_bytes']:,} B", f"{seconds:.1f}", f"{megabytes:.0f} MB")
    heading("CPU time of a loop outside the call graph, while another thread is traced exactly", "Untraced",
            "Traced")
    command = [program("accesses.c"), "beside"]
    row(*(f"{figures(run(*prefix, *command).stdout)['ns'] / 1e6:.0f} ms"
          for prefix in ([], [FNBPF, "-f", "sums", "--reads=exact", "-o", os.devnull, "--"])))
