"""What a fully traced call costs, by the traced program's own clock, beside the peers."""

import json
import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path

from support.programs import BUILD, workload
from support.tracing import FNBPF, run, walk

from .table import heading, row

PROGRAMS = ["sqlite", "lua", "pcre2", "libxml2", "expat", "python", "openssl", "rust"]
REPEATS = 3
FNBPF_CALLS = 3_000_000
PEER_CALLS = 300_000
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")


def seconds(*command, **options):
    result = run(*command, **options)
    found = re.search(r"^seconds (\S+)", result.stderr, re.M)
    return float(found.group(1)) if found else None


class Subject:
    """A workload on private copies of its files, because bpftrace probes whoever maps them."""

    def __init__(self, name, size, folder):
        self.folder, self.size = Path(folder), size
        self.program = Path(shutil.copy(workload(name), folder))
        for library in ("libc.so.6", "libm.so.6"):
            shutil.copy(LIBRARIES / library, folder)
        self.environment = os.environ | {"LD_LIBRARY_PATH": folder, "LD_BIND_NOW": "1"}
        self.calls_a_round = 1
        self.fnbpf(3)
        nodes = [node for _, node in walk(self.report()["roots"])]
        self.calls_a_round = sum(node["calls"] for node in nodes) / 3
        self.functions = sorted({(self.folder / node["module"], node["offset"]) for node in nodes
                                 if (self.folder / node["module"]).is_file()})

    def rounds_for(self, calls):
        return max(1, round(calls / self.calls_a_round))

    def report(self):
        return json.loads((self.folder / "out.json").read_text())

    def per_call(self, rounds, *prefix):
        elapsed = seconds(*prefix, self.program, rounds, self.size, env=self.environment)
        return elapsed and elapsed * 1e6 / (rounds * self.calls_a_round)

    def fnbpf(self, rounds, *options):
        return self.per_call(rounds, FNBPF, "-f", "root", "-o", self.folder / "out.json", *options,
                             "--")

    def floor(self, rounds):
        probes = [f"{file}:{offset}" for file, offset in self.functions]
        return self.per_call(rounds, BUILD / "floor", *probes, "--")

    def bpftrace(self, rounds):
        """Counts entries only, which is the least that it can be asked to do."""
        probes = ",".join(f"uprobe:{file}:{offset}" for file, offset in self.functions
                          if file == self.program)
        command = f"{self.program} {rounds} {self.size}"
        elapsed = seconds("bpftrace", "--unsafe", "-e", probes + "{ @[func] = count(); }", "-c", command,
                          env=os.environ | {"BPFTRACE_MAX_PROBES": "2000"})
        return elapsed and elapsed * 1e6 / (rounds * self.calls_a_round)

    def uftrace(self, rounds):
        return self.per_call(rounds, "uftrace", "record", "-d", self.folder / "uftrace.data", "-P", ".",
                             "-F", "root")


def micro(value):
    return "failed" if value is None else f"{value:.2f}"


def compare(name, size):
    with tempfile.TemporaryDirectory() as folder:
        subject = Subject(name, size, folder)
        ours, theirs = subject.rounds_for(FNBPF_CALLS), subject.rounds_for(PEER_CALLS)
        pairs = [(subject.floor(theirs), subject.fnbpf(ours)) for _ in range(REPEATS)]
        floor, fnbpf = (statistics.median(times) for times in zip(*pairs))
        report = subject.report()
        calls = sum(node["calls"] for _, node in walk(report["roots"]))
        probes = report["probes"]
        row(name, size, micro(fnbpf), micro(floor), f"**{floor / fnbpf:.1f}x**",
            f"{probes['hits'] / calls:.2f}", f"{probes['stepped_hits'] / probes['hits']:.2%}",
            micro(subject.bpftrace(theirs)) if size == 100 else "",
            micro(subject.uftrace(ours)))
    return floor / fnbpf


def main():
    heading("Microseconds a call", "Program", "Size", "fnbpf", "Peers' floor", "Ratio", "Traps a call",
            "Stepped", "bpftrace", "uftrace")
    ratios = {size: [compare(name, size) for name in PROGRAMS] for size in (100, 1000)}
    for size, found in ratios.items():
        print(f"\nGeometric mean at size {size}: {statistics.geometric_mean(found):.1f}x")
