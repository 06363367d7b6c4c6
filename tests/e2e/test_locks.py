import errno
from collections import Counter

import pytest

from support.programs import program
from support.tracing import assert_balanced, figures, trace, trace_events


def mutexes(report):
    return {mutex["name"]: mutex for mutex in report["locks"]["mutexes"]}


@pytest.mark.parametrize("build, options", [
    ("gcc -O2", ""), ("gcc -O0", ""), ("gcc -O2 -static", ""), ("gcc -O2 -fno-plt", ""),
    ("gcc -O2", "-D 0"), ("gcc -O2", "-D 2"), ("gcc -O2", "-N increment"),
    ("gcc -O2", "--into libc"), ("gcc -O2 -m32", ""), ("gcc -O2 -m32", "-D 0"), ("musl-gcc -O2", "")])
def test_only_locks_in_the_extent_are_counted(build, options):
    report = trace(f"-f count {options}", program("locks.c", build))
    assert figures(report["stdout"])["counter"] == 8000
    assert {name: (mutex["acquired"], mutex["released"])
            for name, mutex in mutexes(report).items()} == {"counter_lock": (8000, 8000)}


@pytest.mark.timed
def test_wait_and_hold_match_the_programs_clock():
    report = trace("-f wait_and_hold", program("locks.c"))
    own, mutex = figures(report["stdout"]), mutexes(report)["slow_lock"]
    assert (mutex["acquired"], mutex["contended"]) == (1, 1)
    assert mutex["wait_ns"] == pytest.approx(own["wait"], rel=0.2)
    assert mutex["hold_ns"] == pytest.approx(own["hold"], rel=0.2)


def test_recursive_failed_and_interrupted_holds():
    found = mutexes(trace("-f varieties", program("locks.c")))
    assert (found["nested_lock"]["acquired"], found["nested_lock"]["contended"]) == (2, 0)
    assert "checked_lock" not in found
    assert found["shard+0x8"]["acquired"] == 2
    assert found["shard+0x8"]["hold_ns"] < 25_000_000, "the condition wait was counted as held"


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0", "gcc -O2 -static"])
def test_each_operation_has_a_call_and_a_return(build):
    events, _ = trace_events("-f count -f varieties", program("locks.c", build))
    assert_balanced(events)
    seen = Counter((event["event"], event["function"], event.get("result"))
                   for event in events if event.get("mutex_name") == "counter_lock")
    assert seen == {(kind, function, result): 8000
                    for function in ("pthread_mutex_lock", "pthread_mutex_unlock")
                    for kind, result in (("call", None), ("return", 0))}
    failures = [(event["mutex_name"], event["result"]) for event in events if event.get("result")]
    assert failures == [("checked_lock", errno.EPERM), ("shard+0x8", errno.EBUSY),
                        ("shard+0x8", errno.ETIMEDOUT)]
