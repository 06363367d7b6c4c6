"""What default options cost a saturated process, and how true the figures are then."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time

from support.programs import program, workload
from support.redis import redis_server
from support.tracing import FNBPF, attached, report_of, started, variable_reader, waiting

from .table import heading, row

REPEATS = 5
SECONDS = 5
TICK = 0.1


@contextlib.contextmanager
def saturated_redis():
    with redis_server() as redis, started(
            "redis-benchmark", "-s", redis.path, "-t", "get,set", "-P", 16, "-n", 200_000, "-l", "-q",
            stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        yield redis.pid, "processCommand", redis.commands_processed


@contextlib.contextmanager
def sqlite_loop():
    with started(workload("sqlite"), 2 * 10 ** 9) as process:
        time.sleep(0.2)
        yield process.pid, "root", variable_reader(process.pid, "calls")


@contextlib.contextmanager
def busy(rounds):
    with waiting(program("busy.c"), rounds) as process:
        yield process.pid, "handle", variable_reader(process.pid, "calls")


TARGETS = {
    "Redis, pipelined": saturated_redis,
    "SQLite query loop": sqlite_loop,
    "Function of 3 µs": lambda: busy(400),
    "Function of 0.1 µs": lambda: busy(15),
}


def watch(progress, until):
    """(time, count) every tick."""
    points = [(time.monotonic(), progress())]
    while not until(points[-1][0] - points[0][0]):
        time.sleep(TICK)
        points.append((time.monotonic(), progress()))
    return points


def rate(points):
    return (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])


def worst_second(points):
    span = round(1 / TICK)
    return min(rate(points[i:i + span + 1]) for i in range(len(points) - span))


def main():
    heading("Throughput lost with default options", "Target", "Calls a second", "Lost",
            "Worst second", "Worst second, untraced", "Reported")
    for name, target in TARGETS.items():
        with target() as (pid, function, progress):
            runs = []
            for _ in range(REPEATS):
                before = watch(progress, lambda elapsed: elapsed > 2)
                with tempfile.NamedTemporaryFile(suffix=".json") as output:
                    with started(FNBPF, "-p", pid, "-f", function, "-d", SECONDS,
                                 "-o", output.name) as tracer:
                        traced = watch(progress, lambda _: tracer.poll() is not None)
                    reported = json.load(output)["overhead"]["measured"]
                after = watch(progress, lambda elapsed: elapsed > 2)
                usual = (rate(before) + rate(after)) / 2
                runs.append((usual, 1 - rate(traced) / usual, 1 - worst_second(traced) / usual,
                             1 - min(worst_second(before), worst_second(after)) / usual, reported))
            usual, *shares = (statistics.median(column) for column in zip(*runs))
            row(name, f"{usual:,.0f}", *(f"{share:.1%}" for share in shares))


def accuracy():
    heading("Estimates beside the programs' own figures", "Target", "Root calls", "Within its bounds", "p50")
    for name, target in TARGETS.items():
        with target() as (pid, function, progress), attached(pid, f"-f {function}") as tracer:
            first = progress()
            time.sleep(SECONDS)
            true_calls = progress() - first
            root = report_of(tracer, interrupt=True)["roots"][0]
        holds = root["calls_min"] <= true_calls <= (root["calls_max"] or true_calls)
        row(name, f"{root['calls'] / true_calls - 1:+.1%}", "yes" if holds else "NO",
            f"{root['p50_ns']} ± {root['latency_error_ns']} ns")
