"""What a lock audit costs, and how true it is."""

import contextlib
import json
import os
import re
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from support.lock_patterns import CPP_PATTERNS, PATTERNS, command_and_kinds, findings_of
from support.programs import BUILD, TESTS, compile_source, program
from support.tracing import FNBPF, attached, figures, release, report_of, run, started, waiting

from . import overhead
from .startup import megabytes
from .table import heading, row

LIBC = Path("/usr/lib/x86_64-linux-gnu/libc.so.6")


def pairs():
    heading("Microseconds for a lock and an unlock, with the budget off", "Pairs", "fnbpf locks",
            "Peers' floor",
            "Ratio", "With events")
    symbols = run("nm", "-D", LIBC).stdout
    probes = [f"{LIBC}:0x{address}" for address in re.findall(r"^(\w+) T pthread_mutex_(?:un)?lock@", symbols,
                                                              re.M)]

    def cost(count, *prefix):
        return figures(run(*prefix, "--", program("contention.c"), "pairs", count).stdout)["ns"] / 1000

    audit = [FNBPF, "locks", "-o", os.devnull]
    for count in (50_000, 500_000):
        runs = [(cost(count, *audit), cost(count // 10, BUILD / "floor", *probes)) for _ in range(5)]
        ours, floor = (statistics.median(times) for times in zip(*runs))
        row(f"{count:,}", f"{ours:.2f}", f"{floor:.1f}", f"**{floor / ours:.1f}x**",
            f"{cost(count, *audit, '--events'):.2f}")


@contextlib.contextmanager
def loaded_memcached(**options):
    port = overhead.free_port()
    with started("memcached", "-u", "root", "-t", 4, "-l", "127.0.0.1", "-p", port, **options) as server:
        time.sleep(0.5)
        with socket.create_connection(("127.0.0.1", port)) as connection, started(
                "memcaslap", "-s", f"127.0.0.1:{port}", "-T", 2, "-c", 64, "-t", "200s", "-X", 100, "-w",
                "1k",
                stdout=subprocess.DEVNULL):

            def requests():
                connection.sendall(b"stats\r\n")
                reply = b""
                while not reply.endswith(b"END\r\n"):
                    reply += connection.recv(65536)
                return sum(map(int, re.findall(rb"STAT cmd_[gs]et (\d+)", reply)))

            time.sleep(2)
            yield server.pid, requests


def waits_in(table):
    return Counter({hex(address): ns for address, ns in struct.iter_unpack("QQ", table.read_bytes()) if ns})


def memcached():
    overhead.begin_table("Throughput lost to `fnbpf locks` with default options")
    with loaded_memcached() as (pid, requests):
        overhead.measure("memcached, 4 threads", ["locks", "-p", pid], requests)
    heading("The worst lock of memcached", "By the reference", "Its wait", "By fnbpf", "Its wait", "Error",
            "All waits")
    library = compile_source(TESTS / "bench/wait_reference.c", "gcc -O2 -shared -fPIC")
    with tempfile.NamedTemporaryFile() as table, loaded_memcached(
            env=os.environ | {"LD_PRELOAD": str(library), "WAIT_TABLE": table.name}) as (pid, _):
        for _ in range(3):
            with attached(pid, "locks") as tracer:
                before = waits_in(Path(table.name))
                time.sleep(5)
                true = waits_in(Path(table.name)) - before
                locks = report_of(tracer, interrupt=True)["locks"]["mutexes"]
            (address, ns), worst = true.most_common(1)[0], locks[0]
            row(address, f"{ns / 1e6:.1f} ms", worst["address"], f"{worst['wait_ns'] / 1e6:.1f} ms",
                f"{worst['wait_ns'] / ns - 1:+.0%}",
                f"{sum(lock['wait_ns'] for lock in locks) / true.total() - 1:+.0%}")


def helgrind_verdict(command):
    output = run("valgrind", "--tool=helgrind", "-q", *command).stderr
    signs = {"lock order": "inversion", "unlocked": "foreign_unlock", "destroy of a locked": "destroyed_held",
             "still holds": "exited_holding"}
    return [kind for sign, kind in signs.items() if sign in output]


def patterns():
    heading("Findings", "Pattern", "Truth", "fnbpf", "Helgrind")
    for name in [*PATTERNS, *CPP_PATTERNS]:
        command, kinds = command_and_kinds(name)
        report = json.loads(run(FNBPF, "locks", "--format=json", "--", *command).stdout)
        row(name, *(", ".join(dict.fromkeys(found)).replace("_", " ") or "none" for found in (
            kinds, [finding["kind"] for finding in findings_of(report)], helgrind_verdict(command))))


def crowd():
    heading("200 processes with 500 mutexes each", "Options", "Seconds to attach", "Locks", "Acquisitions",
            "Peak resident", "Seconds to the report")
    for options in ("locks", "locks --budget=off"):
        with waiting(program("contention.c"), "many", 200, 500) as target:
            began = time.monotonic()
            with attached(target.pid, options) as tracer:
                attach_seconds = time.monotonic() - began
                release(target)
                target.wait()
                began, first = time.monotonic(), tracer.stdout.read(1)
                seconds, peak = time.monotonic() - began, megabytes(tracer.pid, "VmHWM")
                locks = json.loads(first + tracer.stdout.read())["locks"]["mutexes"]
        row(options, f"{attach_seconds:.2f}", f"{len(locks):,}",
            f"{sum(lock['acquired'] for lock in locks):,}",
            f"{peak} MB", f"{seconds:.2f}")
