"""Every access, in order."""

import json
import os
import signal
import time
from collections import Counter

import pytest

from support import lackey
from support.programs import program, static_workload
from support.tracing import (FNBPF, assert_balanced, code_of, fnbpf, paths, run, started, trace, trace_events,
                             waiting)

COUNT = 2_000 if "EMULATED" in os.environ else 100_000


def accesses_of(events):
    return [(event["event"], int(event["ip"], 16), int(event["address"], 16), event["size"])
            for event in events if event["event"] in ("read", "write")]


@pytest.mark.timed
@pytest.mark.parametrize("name, root, arguments", [
    ("zstd", "ZSTD_compressBlock_doubleFast", [1, 20_000, 1]),
    ("zlib", "deflate", [1, 30]),
    ("zlib", "inflate", [1, 30]),
    ("expat", "XML_Parse", [1, 10]),
    ("pcre2", "pcre2_match_8", [1, 10]),
    ("sqlite", "root", [1, 10]),
    ("openssl", "root", [1, 10]),
])
def test_the_trace_equals_lackeys(name, root, arguments):
    command = [static_workload(name), *arguments]
    events, _ = trace_events(f"-f {root} --footprint", *command, env=lackey.SAME_CODE)
    # Valgrind has the stack elsewhere, and makes up some accesses to it.
    end = lackey.symbol_address(command[0], "_end")
    ours, theirs = ([access for access in accesses if access[2] < end]
                    for accesses in (accesses_of(events), lackey.accesses(command, root)))
    assert len(ours) > 1000
    assert next((pair for pair in zip(ours, theirs) if pair[0] != pair[1]), None) is None
    assert len(ours) == len(theirs)
    assert_balanced(events)


@pytest.mark.timed
def test_stack_accesses_equal_lackeys():
    command, root = [static_workload("zstd"), 1, 5000, 1], "ZSTD_compressBlock_doubleFast"
    ours = accesses_of(trace_events(f"-f {root} --footprint", *command)[0])
    theirs = list(lackey.accesses(command, root))
    moved = ours[0][2] - theirs[0][2]
    assert [(*a[:2], a[3]) for a in ours] == [(*a[:2], a[3]) for a in theirs]
    assert {a[2] - b[2] for a, b in zip(ours, theirs)} == {0, moved}


HARD_CASES = {
    "copies": [(kind, start + i, 4) for i in (0, 4, 8) for kind, start in (("read", 0), ("write", 100))],
    "copies_downwards": [("read", 10, 1), ("write", 110, 1), ("read", 9, 1), ("write", 109, 1)],
    "tests_a_far_bit": [("read", 300, 4)],
    "loops_on_a_count": [("read", i, 1) for i in range(40, 0, -1)],
    "scans": [("read", 200 + i, 1) for i in range(6)],
    "indexes_by_a_vector": [("read", 400, 4), ("read", 500, 1)],
    "follows_its_own_store": [("write", 600, 4), ("read", 602, 2), ("read", 700, 1)],
    "divides": [("read", 1_000_000 % 999, 1)],
    "asks_the_time": [("read", 800, 1)],
    "descends": [("read", i, 1) for i in range(201)],
}


def offsets_by_root(events, area):
    found, root = {}, None
    for event in events:
        if event["event"] == "call" and not event["depth"]:
            root = found.setdefault(event["function"], [])
        for kind, _, address, size in accesses_of([event]):
            if 0 <= address - area < 4096:
                root.append((kind, address - area, size))
    return found


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0", "clang -O2", "gcc -O2 -m32 -msse2"])
def test_accesses_that_are_hard_to_see(build):
    options = " ".join(f"-f {root}" for root in [*HARD_CASES, "reads_thread_local"])
    events, output = trace_events(f"{options} --footprint", program("accesses.c", f"{build} -Wl,-z,now"))
    area, own = map(int, output.split())
    assert offsets_by_root(events, area) == HARD_CASES | {"reads_thread_local": []}
    word = 4 if "-m32" in build else 8
    assert ("read", own + 2 * word, word) in [(a[0], *a[2:]) for a in accesses_of(events)]
    assert_balanced(events)


def test_a_mask_from_a_general_register_is_applied():
    events, output = trace_events("-f masks --reads=exact", program("accesses.c"))
    if not events:
        pytest.skip("the CPU has no AVX-512")
    assert offsets_by_root(events, int(output.split()[0]))["masks"] == [("read", 1024, 8), ("read", 1060, 8)]


def test_what_cannot_be_computed_is_counted_and_named():
    report = trace("-f gathers -f asks_the_time --reads=exact", program("accesses.c"))
    assert not report["complete"]
    assert any("[vdso]" in note for note in report["notes"])
    assert [(item["function"], item["count"]) for item in report["reads"]["unknown"]] == [("gathers", 1)]


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -m32", "musl-gcc -O2 -static",
                                   "gcc -O2 -mindirect-branch=thunk -mfunction-return=thunk"])
def test_the_tree_is_the_same_as_without_reads(build):
    shapes = program("shapes.c", f"{build} -fno-builtin")
    roots = "-f direct -f tails -f pointers -f table -f cold -f jumps_inside -f jumps_out"
    if "EMULATED" not in os.environ:
        roots += " -f callbacks -f library -f recursion"
    plain, exact = (trace(f"{roots} --reads={reads}", shapes) for reads in ("off", "exact"))
    assert exact["stdout"] == plain["stdout"]
    assert (paths(exact), paths(exact, "unwound")) == (paths(plain), paths(plain, "unwound"))
    assert exact["complete"], exact["notes"]


@pytest.mark.timed
@pytest.mark.parametrize("name, root", [("ucontexts", "yields"), ("own_switch", "switches"),
                                        ("signals", "signalled"), ("seccomp", "handle"),
                                        ("callers", "looks_at_callers"), ("table_in_text", "sums_table")])
def test_hazards(name, root):
    command = [program("hazards.c"), name]
    plain, exact = (trace(f"-f {root} --reads={reads}", *command) for reads in ("off", "exact"))
    assert exact["stdout"] == run(*command).stdout
    assert paths(plain).items() <= paths(exact).items()


@pytest.mark.timed
def test_exceptions():
    command, roots = program("objects.cpp"), "-f catches -f throws_out"
    plain, exact = (trace(f"{roots} --reads={reads}", command) for reads in ("off", "exact"))
    assert exact["stdout"] == "caught 5\n"
    assert paths(exact, "unwound") == paths(plain, "unwound")


def reads_of_area(report):
    return sum(item["reads"] for item in report["reads"]["objects"] if item["name"] == "area")


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0 -m32"])
def test_a_lone_thread_is_followed_through_loops_without_traps(build):
    report = trace("-f stores_then_loads --reads=exact", program("lookahead.c", build), 3000, 5)
    assert reads_of_area(report) == int(report["stdout"]) > 500
    assert report["complete"] and report["probes"]["hits"] < 100
    assert report["roots"][0]["latency_error_ns"] > 6000  # a nanosecond for each round, at the least


@pytest.mark.timed
@pytest.mark.parametrize("count, stride", [(700_000, 4), (40_000, 128), (3000, 1 << 22)],
                         ids=["too many runs", "too many lines", "lines that collide"])
def test_a_loop_that_is_too_long_to_follow_gets_a_site(count, stride):
    report = trace("-f stores_then_loads --reads=exact", program("lookahead.c"), count, stride)
    assert reads_of_area(report) == int(report["stdout"]) and report["complete"]


@pytest.mark.timed
def test_a_loop_that_a_signal_handler_ends():
    timed, ended = (trace("-f waits_for_a_signal --reads=exact", program("lookahead.c"), number.value)
                    for number in (signal.SIGALRM, signal.SIGTERM))
    assert reads_of_area(timed) == int(timed["stdout"]) and timed["complete"]
    assert reads_of_area(ended) == int(ended["stdout"]) or "a signal" in ended["notes"][0]


@pytest.mark.timed
def test_a_thread_that_is_killed_behind_its_trace_is_noted():
    report = trace("-f waits_for_a_signal --reads=exact", program("lookahead.c"), signal.SIGHUP.value,
                   status=128 + signal.SIGHUP)
    assert not reads_of_area(report) or "a signal" in report["notes"][0]


def test_four_threads_lose_nothing():
    report = trace("-f sums --reads=exact", program("accesses.c"), COUNT)
    assert report["complete"], report["notes"]
    assert reads_of_area(report) == 4 * COUNT


@pytest.mark.timed
def test_a_reader_that_sleeps_for_longer_than_a_thread_waits_loses_nothing():
    with started(FNBPF, "-f", "sums", "--reads=exact", "--events", "--", program("accesses.c"),
                 COUNT) as tracer:
        time.sleep(7)
        words = Counter(line.split()[2] for line in tracer.stdout)
        assert tracer.wait() == 0 and tracer.stderr.read() == ""
    assert words["read"] == 4 * (COUNT + 1) and not words["lost"]


def test_an_attached_process_is_traced_for_one_call():
    with waiting(program("accesses.c"), "busy") as target:
        before = code_of(target.pid)
        report = json.loads(fnbpf("-p", target.pid, "-f", "sums", "--reads=exact", "--format=json").stdout)
        assert code_of(target.pid) == before
    assert paths(report) == {"sums": 1} and report["complete"]
    assert report["reads"]["count"] == 1001 and report["overhead"]["budget"] is None


@pytest.mark.timed
def test_a_budget_makes_bursts():
    with waiting(program("accesses.c"), "busy") as target:
        report = json.loads(fnbpf("-p", target.pid, "-f", "sums", "--reads=exact", "--budget=20%", "-d", 2,
                                  "--format=json").stdout)
    assert any("bursts" in note for note in report["notes"]) and not report["complete"]
    assert paths(report)["sums"] > 1 and report["overhead"]["budget"] == 0.2
    assert report["reads"]["count"] == pytest.approx(paths(report)["sums"] * 1001, rel=0.2)


def test_a_footprint_cannot_come_from_samples():
    result = fnbpf("-f", "sums", "--footprint", "--reads=timer", "--", "true")
    assert result.returncode == 2 and "needs every access" in result.stderr
