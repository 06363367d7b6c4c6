"""How long fnbpf takes to begin and to leave."""

import contextlib
import re
import signal
import statistics
import subprocess
import time
from pathlib import Path

from support.programs import workload
from support.tracing import FNBPF, attached, report_of, started

from .overhead import saturated_redis
from .table import heading, row

REPEATS = 5


def first_event(*target, root="root"):
    began = time.monotonic()
    with started(FNBPF, "-f", root, "--events", "-n", 1, *target) as tracer:
        tracer.stdout.readline()
        elapsed = time.monotonic() - began
        tracer.communicate()
    return elapsed


def interrupt_to_exit(pid, sites):
    with attached(pid, "-f root --budget=off") as tracer:
        began = time.monotonic()
        tracer.send_signal(signal.SIGINT)
        sites.append(report_of(tracer)["probes"]["sites"])
    return time.monotonic() - began


def summary(measure):
    times = [measure() for _ in range(REPEATS)]
    return f"{statistics.median(times):.2f}", f"{max(times):.2f}"


def main():
    sqlite, sites = workload("sqlite"), []
    heading("Seconds", "What", "Median", "Longest")
    row("SQLite: start to first event, launched", *summary(lambda: first_event("--", sqlite, 1)))
    with started(sqlite, 10 ** 9, stdout=subprocess.DEVNULL) as busy:
        row("SQLite: start to first event, attached while busy",
            *summary(lambda: first_event("-p", busy.pid)))
        times = summary(lambda: interrupt_to_exit(busy.pid, sites))
        row(f"SQLite: Ctrl-C to exit while busy, {min(sites):,} sites", *times)
    llvm, parse = workload("llvm"), "LLVMParseIRInContext"
    row("libLLVM: start to first event, launched", *summary(lambda: first_event("--", llvm, 1, root=parse)))
    with started(llvm, 10 ** 9, stdout=subprocess.DEVNULL) as busy:
        time.sleep(0.5)
        row("libLLVM: start to first event, attached while busy",
            *summary(lambda: first_event("-p", busy.pid, root=parse)))
        with attached(busy.pid, f"-f {parse}") as tracer:
            time.sleep(2)
            print(f"\nPeak memory on libLLVM: {megabytes(tracer.pid, 'VmHWM')} MB resident and "
                  f"{kernel_megabytes(tracer.pid)} MB of BPF maps")
            report_of(tracer, interrupt=True)


def megabytes(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()).group(1)) // 1000


def kernel_megabytes(pid):
    total = 0
    for description in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += sum(map(int, re.findall(r"memlock:\s+(\d+)", description.read_text())))
    return total // 10 ** 6


def memory():
    heading("Megabytes while tracing a saturated Redis", "Minute", "Resident", "BPF maps", "Open files")
    with saturated_redis() as (pid, function, _), attached(pid, f"-f {function}") as tracer:
        for minute in range(1, 11):
            time.sleep(60)
            row(minute, megabytes(tracer.pid, "VmRSS"), kernel_megabytes(tracer.pid),
                len(list(Path(f"/proc/{tracer.pid}/fd").iterdir())))
        report_of(tracer, interrupt=True)
