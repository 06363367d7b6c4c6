"""How long fnbpf takes to begin and to leave."""

import signal
import statistics
import subprocess
import time

from support.programs import workload
from support.tracing import FNBPF, attached, report_of, started

from .table import heading, row

REPEATS = 5


def first_event(*target):
    began = time.monotonic()
    with started(FNBPF, "-f", "root", "--events", "-n", 1, *target) as tracer:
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
    heading("Seconds on SQLite", "What", "Median", "Longest")
    row("Start to first event, launched", *summary(lambda: first_event("--", sqlite, 1)))
    with started(sqlite, 10 ** 9, stdout=subprocess.DEVNULL) as busy:
        row("Start to first event, attached to a busy process",
            *summary(lambda: first_event("-p", busy.pid)))
        times = summary(lambda: interrupt_to_exit(busy.pid, sites))
        row(f"Ctrl-C to exit, busy process, {min(sites):,} sites", *times)
