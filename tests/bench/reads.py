"""What an exact trace costs, beside Valgrind's lackey."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support.programs import program, workload
from support.tracing import FNBPF, figures, run

from .table import heading, row

ZSTD_ROOT = "ZSTD_compressBlock_doubleFast"
SUBJECTS = [
    ("zstd", ZSTD_ROOT, [1, 100_000, 1, "unchecked"]),
    ("zstd", ZSTD_ROOT, [1, 1 << 20, 1, "unchecked"]),
    ("zlib", "root", [1, 1000]),
    ("sqlite", "root", [40, 100]),
    ("pcre2", "root", [5, 100]),
]


def timed(*command):
    """Seconds from start to exit, and the peak of resident memory in MB."""
    began = time.monotonic()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - began, usage.ru_maxrss / 1024


def main():
    heading("Seconds for an exact trace", "Program", "Arguments", "Reads", "Lost", "lackey", "JSON Lines",
            "Ratio", "Text", "Summary", "Footprint")
    for name, root, arguments in SUBJECTS:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            output, command = Path(folder) / "out", [workload(name), *arguments]

            def ours(*options):
                output.unlink(missing_ok=True)
                return timed(FNBPF, "-f", root, "-o", output, *options, "--", *command)[0]

            def lackey_for(rounds):
                return timed("valgrind", "--tool=lackey", "--trace-mem=yes", f"--log-file={output}",
                             command[0], rounds, *arguments[1:])[0]

            lackey = lackey_for(arguments[0]) - lackey_for(0)  # it cannot leave the set-up out itself
            events = statistics.median(ours("--reads=exact", "--events", "--format=json") for _ in range(3))
            text, footprint = ours("--reads=exact", "--events"), ours("--footprint")
            summary = ours("--reads=exact", "--format=json")
            report = json.loads(output.read_text())
            row(name, " ".join(map(str, arguments[:2])), f"{report['reads']['count']:,}",
                report["lost_events"], f"{lackey:.1f}", f"{events:.2f}", f"**{lackey / events:.1f}x**",
                *(f"{seconds:.2f}" for seconds in (text, summary, footprint)))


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
