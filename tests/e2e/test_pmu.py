"""
The PMU as the source of reads. Page faults stand in for sampled loads: a made-up sysfs tree names
them as its load event, so the same code runs as on hardware.
"""

import re

import pytest

from support.programs import program
from support.tracing import attached, fnbpf, paths, release, report_of, trace, trace_events, waiting

SOFTWARE, PAGE_FAULTS, MAJOR_FAULTS, NEVER = 1, 2, 6, 9
PAGE = 4096
OFFSET_AND_SIZE = {"read_narrow": (8, 4), "read_wide": (32, 16)}


def core(name, loads, kind=SOFTWARE):
    return {f"{name}/type": kind, f"{name}/format/event": "config:0-7",
            f"{name}/events/mem-loads": f"event={loads}"}


MACHINES = {
    "plain": core("cpu", PAGE_FAULTS),
    "with a leader": core("cpu", PAGE_FAULTS) | {"cpu/events/mem-loads-aux": f"event={NEVER}"},
    "hybrid": core("cpu_core", MAJOR_FAULTS) | core("cpu_atom", PAGE_FAULTS),
    "amd": {"ibs_op/type": SOFTWARE, "ibs_op/format/cnt_ctl": "config:1"},
    "virtual": {},
    "counters only": {"cpu/type": 4},
    "refusing": core("cpu", PAGE_FAULTS, kind=1 << 30),
    "silent": core("cpu", NEVER),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def pretend(name):
        for path, text in MACHINES[name].items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"{text}\n")
        monkeypatch.setenv("FNBPF_TEST_PMUS", str(tmp_path))
    return pretend


def checked_reads(events):
    """The reads of the program's own pages, each of which must be one that it made in the extent."""
    contexts = {event["context"]: event["function"] for event in events if event["event"] == "context"}
    reads = [event for event in events if event["event"] == "read"]
    assert not [read for read in reads if read["function"] == "only_write"]
    reads = [read for read in reads if read["function"] in OFFSET_AND_SIZE]
    for read in reads:
        assert (int(read["address"], 16) % PAGE, read["size"]) == OFFSET_AND_SIZE[read["function"]], read
        assert contexts[read["context"]] == read["function"]
    return reads


@pytest.mark.parametrize("name, build", [("plain", "gcc -O2"), ("with a leader", "clang -O2"),
                                         ("hybrid", "gcc -O2 -static"), ("amd", "gcc -O2 -m32 -msse2")])
def test_samples_are_true_reads_of_the_extent(machine, name, build):
    machine(name)
    events, _ = trace_events("-f visit --reads=pmu", program("faults.c", build))
    assert {read["function"] for read in checked_reads(events)} == set(OFFSET_AND_SIZE)


@pytest.mark.parametrize("name, source", [("plain", "pebs"), ("amd", "ibs")])
def test_auto_takes_the_pmu(machine, name, source):
    machine(name)
    report = trace("-f visit", program("faults.c"))
    reads, sizes = paths(report, "reads"), paths(report, "read_bytes")
    assert report["reads"]["source"] == source
    assert report["reads"]["count"] == sum(reads.values())
    for function, (_, size) in OFFSET_AND_SIZE.items():
        assert sizes[f"visit/{function}"] == size * reads[f"visit/{function}"] > 0
    assert "visit/only_write" not in reads
    assert re.search(f"ok +memory reads +from {source} samples", fnbpf("doctor").stdout)


def test_the_timer_gives_no_reads_beside_the_pmu(machine):
    machine("plain")
    # It reads all the time, and nearly without a fault.
    assert "scan/chase" not in paths(trace("-f scan", program("reads.c")), "reads")
    report = trace("-f scan --reads=timer", program("reads.c"))
    assert report["reads"]["source"] == "timer" and "scan/chase" in paths(report, "reads")


def test_later_threads_and_children_are_sampled(machine):
    machine("with a leader")
    events, _ = trace_events("-f visit", program("faults.c"), "family")
    threads = {(read["pid"], read["tid"]) for read in checked_reads(events)}
    assert (len(threads), len({pid for pid, _ in threads})) == (3, 2)


def test_attached(machine):
    machine("hybrid")
    with waiting(program("faults.c"), "wait") as target:
        with attached(target.pid, "-f visit --budget=off") as tracer:
            release(target)
            assert {"visit/read_narrow", "visit/read_wide"} <= set(paths(report_of(tracer), "reads"))


def test_a_sampled_trace_places_loads_by_their_stacks(machine):
    machine("plain")
    report = trace("-f visit --budget=20%", program("faults.c"), "hot")
    assert any("more than the budget" in note for note in report["notes"])
    reads = paths(report, "reads")
    assert {"visit/read_narrow", "visit/read_wide"} <= set(reads)
    assert not {"visit/only_write", "visit/trifle"} & set(reads)


@pytest.mark.timed
def test_the_rate_follows_the_budget(machine):
    machine("plain")
    counts = {}
    for budget in ("0.5%", "off"):
        report = trace(f"-f work -D 0 --budget={budget}", program("faults.c"), "hot")
        counts[budget] = report["reads"]["count"]
    assert 0 < counts["0.5%"] < counts["off"] / 3


@pytest.mark.parametrize("name, reason", [
    ("virtual", "no PMU, as in most virtual machines"),
    ("counters only", "neither PEBS load sampling nor IBS"),
    ("refusing", "`cpu` refuses to sample loads: "),
    ("silent", "gives no sample"),
])
def test_without_a_working_pmu(machine, name, reason):
    machine(name)
    result = fnbpf("-f", "scan", "--reads=pmu", "--", program("reads.c"))
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr and result.stderr.count("\n") == 1
    doctor = fnbpf("doctor")
    assert doctor.returncode == 0
    assert re.search(f"limited +memory reads +from timer samples.*{reason}", doctor.stdout)
    reads = trace("-f scan", program("reads.c"))["reads"]
    assert reads["source"] == "timer" and reads["count"] > 0


def test_on_hardware():
    verdict, detail = re.search(r"(\w+) +memory reads +(.*)", fnbpf("doctor").stdout).groups()
    if verdict != "ok":
        pytest.skip(f"reads come {detail}")
    events, output = trace_events("-f scan --reads=pmu", program("reads.c"))
    tables = [int(address, 16) for address in output.split()]
    reads = [event for event in events if event["event"] == "read" and event["size"] == 4
             and event["function"] == "chase"]
    assert len(reads) > 10
    for read in reads:
        offsets = [int(read["address"], 16) - table for table in tables]
        assert any(0 <= offset < 64 * 1024 and offset % 64 == 8 for offset in offsets), read
