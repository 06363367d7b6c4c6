"""`fnbpf locks`."""

import errno
import json
import os
import time
from collections import Counter
from pathlib import Path

import pytest

from support.lock_patterns import CPP_PATTERNS, PATTERNS, command_and_kinds, findings_of
from support.programs import program
from support.tracing import (assert_balanced, attached, code_of, figures, fnbpf, release, report_of, started,
                             trace, trace_events, variable_reader, waiting)

FAILING = {"deadlock", "inversion", "foreign_unlock", "destroyed_held", "exited_holding"}
BUILDS = ["gcc -O2", "gcc -O2 -m32", "gcc -O2 -static", "musl-gcc -O2", "musl-gcc -O2 -static"]
# A guest takes seconds for each, and without multi links allocations are not tracked.
FEW = ["two locks inverted", "under a gate lock", "unlocked by another thread", "between processes"]


def mutexes(report):
    return {mutex["name"]: mutex for mutex in report["locks"]["mutexes"]}


def functions(stack):
    return [frame["function"] for frame in stack]


def in_shard(build):
    return "shard+0x4" if "-m32" in build else "shard+0x8"


def check_pattern(name, build):
    command, kinds = command_and_kinds(name, build)
    report = trace("locks --check", *command, status=3 if FAILING & set(kinds) else 0)
    # On a busy machine any holder may be found asleep.
    assert [finding["kind"] for finding in findings_of(report)
            if finding["kind"] != "blocked_holding" or "blocked_holding" in kinds] == kinds
    assert report["complete"], report["notes"]
    return report


@pytest.mark.parametrize("name", FEW if "EMULATED" in os.environ else [*PATTERNS, *CPP_PATTERNS])
def test_patterns(name):
    check_pattern(name, "gcc -O2")


@pytest.mark.timed
@pytest.mark.parametrize("build", BUILDS[1:])
@pytest.mark.parametrize("name", [*FEW, "inverted by trylock", "a reader and a mutex", "recursive",
                                  "a condition wait takes its mutex back", "a robust mutex's owner dies"])
def test_patterns_with_other_libraries(name, build):
    check_pattern(name, build)


@pytest.mark.timed
def test_an_inversion_has_the_stacks_that_prove_it():
    (inversion,) = check_pattern("std::mutex inverted", "gcc -O0")["locks"]["inversions"]
    first, second = inversion["steps"]
    assert (first["held_address"], first["address"]) == (second["address"], second["held_address"])
    assert first["tid"] != second["tid"] and "main" in first["held"]
    for stack in (step[key] for step in (first, second) for key in ("held_stack", "stack")):
        assert "transfer(Account&, Account&)" in functions(stack)


@pytest.mark.parametrize("build", BUILDS[:2] if "EMULATED" in os.environ else BUILDS)
def test_counts_are_exact_with_and_without_a_function(build):
    locks = program("locks.c", build)
    inside, everywhere = (mutexes(trace(options, locks)) for options in ("locks -f count", "locks"))
    assert {name: (mutex["acquired"], mutex["released"])
            for name, mutex in inside.items()} == {"counter_lock": (8000, 8000)}
    assert everywhere["counter_lock"]["acquired"] == 8000
    assert everywhere["nested_lock"]["acquired"] == 2 and everywhere[in_shard(build)]["failed"] == 1


@pytest.mark.timed
def test_wait_and_hold_match_the_programs_clock():
    report = trace("locks", program("locks.c"))
    own, mutex = figures(report["stdout"]), mutexes(report)["slow_lock"]
    assert mutex["wait_ns"] == pytest.approx(own["wait"], rel=0.3)
    assert mutex["wait_p50_ns"] == mutex["wait_max_ns"] == mutex["wait_ns"]
    assert "wait_and_hold" in functions(mutex["waiters"][0]["stack"])
    assert mutex["holders"][0]["blocked_ns"] > mutex["holders"][0]["running_ns"]


@pytest.mark.timed
@pytest.mark.parametrize("arguments, threads", [(["A|B,B|A"], 2), (["A|B,B|C,C|A"], 3), (["AA"], 1),
                                                (["<0|A,A|>0"], 2)])
def test_a_check_ends_a_deadlocked_command(arguments, threads):
    report = trace("locks --check", program("lock_patterns.c"), *arguments, status=3)
    (deadlock,) = report["locks"]["deadlocks"]
    assert len(set(deadlock["threads"])) == threads
    assert all(functions(step[key]) == ["perform"] for step in deadlock["steps"]
               for key in ("stack", "held_stack"))


def sleeping_threads(pid):
    return [task.name for task in Path(f"/proc/{pid}/task").iterdir()
            if "futex" in (task / "wchan").read_text() and task.name != str(pid)]


@pytest.mark.parametrize("build, script", [("gcc -O2", "A|B,B|A"), ("gcc -O2 -m32", "A|B,B|A"),
                                           ("gcc -O2 -static", ">0|A,A|>0")])
def test_a_deadlock_that_began_before_the_attach(build, script):
    with started(program("lock_patterns.c", build), script) as target:
        while len(sleeping_threads(target.pid)) < 2:
            time.sleep(0.05)
        time.sleep(0.2)
        result = fnbpf("locks", "-p", target.pid, "--check", "-d", 20, "--format=json")
        assert result.returncode == 3 and target.poll() is None
        (deadlock,) = json.loads(result.stdout)["locks"]["deadlocks"]
        assert sorted(deadlock["threads"]) == sorted(map(int, sleeping_threads(target.pid)))
        assert "a" in deadlock["locks"] and functions(deadlock["steps"][0]["stack"]) == ["perform"]


def test_a_gate_that_was_taken_before_the_attach():
    with waiting(program("lock_patterns.c"), "early_gate") as target, attached(target.pid, "locks") as tracer:
        release(target)
        report = report_of(tracer)
    assert findings_of(report) == [] and mutexes(report)["a"]["acquired"] == 2


@pytest.mark.parametrize("build", ["gcc -O2 -m32", "gcc -O2 -m32 -static"])
def test_events_show_every_operation_before_and_after(build):
    events, _ = trace_events("locks", program("locks.c", build))
    assert_balanced(events)
    seen = Counter((event["event"], event["function"], event.get("result"))
                   for event in events if event.get("mutex_name") == "counter_lock")
    assert seen == {(kind, f"pthread_mutex_{verb}", result): 8000 for verb in ("lock", "unlock")
                    for kind, result in (("call", None), ("return", 0))}
    assert [(event["mutex_name"], event["result"]) for event in events if event.get("result")] == [
        ("checked_lock", errno.EPERM), (in_shard(build), errno.EBUSY), (in_shard(build), errno.ETIMEDOUT)]


@pytest.mark.timed
def test_a_busy_process_is_estimated_and_its_waits_are_still_seen():
    with waiting(program("contention.c"), "busy") as target:
        before, calls = code_of(target.pid), variable_reader(target.pid, "calls")
        with attached(target.pid, "locks") as tracer:
            first = calls()
            time.sleep(3)
            true_count = calls() - first
            report = report_of(tracer, interrupt=True)
        assert code_of(target.pid) == before
    worst, (shards,) = report["locks"]["mutexes"][0], report["locks"]["groups"]
    assert worst["name"] == "hot_lock" and worst["estimated"] and not report["complete"]
    assert functions(worst["waiters"][0]["stack"])[:2] == ["hold_briefly", "fight"]
    assert functions(worst["holders"][0]["stack"])[0] == "hold_for_long"
    assert (shards["name"], shards["locks"]) == ("shards", 8)
    assert 0 < shards["acquired"] < true_count * 3 and shards["estimated"]
    assert not FAILING & {finding["kind"] for finding in findings_of(report)}


@pytest.mark.timed
def test_the_locks_of_many_processes_are_grouped_by_where_they_were_made():
    with waiting(program("contention.c"), "many", 10, 300) as target, attached(
            target.pid, "locks --budget=off") as tracer:
        release(target)
        groups = report_of(tracer)["locks"]["groups"]
    assert [(group["locks"], group["acquired"]) for group in groups] == [(300, 300)] * 10
    assert groups[0]["name"].startswith("initialised in use_many contention.c:")


@pytest.mark.timed
def test_the_text_report_leads_with_what_is_wrong():
    result = fnbpf("locks", "--", program("lock_patterns.c"), "ABba BAab A|..a,|Aa")
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and lines[2].startswith("Lock order inversion")
    assert "took a at perform lock_patterns.c:" in result.stdout and "(asleep)" in result.stdout


def test_a_call_trace_cannot_be_sure_of_an_inversion():
    locks = trace("-f perform", program("lock_patterns.c"), "ABba BAab")["locks"]
    assert not locks["inversions"] and sorted(locks["possible_inversions"][0]["locks"]) == ["a", "b"]
