"""What a sampled trace reports. What it costs is measured by `make bench`."""

import json
import time

import pytest

from support.postgres import postgres_server
from support.programs import program, workload
from support.tracing import (attached, code_of, fnbpf, function_counts, paths, release, report_of, trace,
                             variable_reader, waiting, walk)


pytestmark = pytest.mark.timed


def tell(process, line):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()
    return list(map(int, process.stdout.readline().split()))


def traced_for_a_while(rounds, before=None, seconds=3):
    with waiting(program("busy.c"), rounds) as target:
        calls = variable_reader(target.pid, "calls")
        if before:
            tell(target, before)
        with attached(target.pid, "-f handle") as tracer:
            first = calls()
            tell(target, "go")
            time.sleep(seconds)
            rare = tell(target, "rare")[1]
            tell(target, "pause")
            report = report_of(tracer, interrupt=True)
        return report, calls() - first, rare, tell(target, "latency")[2]


@pytest.mark.parametrize("before", [None, "pause"], ids=["busy from the start", "idle at first"])
def test_a_hot_root_is_estimated_and_a_rare_callee_exact(before):
    report, calls, rare, own_p50 = traced_for_a_while(600, before)
    nodes = {"/".join(path): node for path, node in walk(report["roots"])}
    root, counts = nodes["handle"], paths(report)
    assert (nodes["handle/rare"]["calls"], nodes["handle/rare"]["estimated"]) == (rare, False)
    assert nodes["handle/rare_target"]["calls"] == rare or before
    assert root["estimated"] and nodes["handle/heavy"]["estimated"] and not report["complete"]
    # Wider than what `make bench` shows, so that a noisy machine does not fail them.
    assert root["calls"] == pytest.approx(calls, rel=0.25)
    assert root["p50_ns"] == pytest.approx(own_p50, rel=0.3)
    shares = {"light": 2, "light/work": 2, "heavy": 1, "heavy/work": 1, "sometimes": 0.25}
    for path, per_root in shares.items():
        assert counts[f"handle/{path}"] == pytest.approx(root["calls"] * per_root, rel=0.2), path
    assert paths(report, "total_ns")["handle/heavy"] == pytest.approx(root["total_ns"] * 0.75, rel=0.2)
    (mutex,) = report["locks"]["mutexes"]
    assert mutex["estimated"] and mutex["acquired"] == pytest.approx(root["calls"] / 4, rel=0.2)
    assert report["overhead"]["budget"] == 0.05


def test_the_bounds_for_a_very_short_root_hold():
    report, calls, rare, own_p50 = traced_for_a_while(15)
    root = report["roots"][0]
    assert root["calls_min"] <= calls <= (root["calls_max"] or calls)
    assert abs(root["p50_ns"] - own_p50) <= root["latency_error_ns"]
    assert paths(report)["handle/rare"] == rare


def test_a_thousand_threads_lose_no_call():
    with waiting(program("server.c"), "threads", 1000) as target, attached(
            target.pid, "-f handle --budget=off") as tracer:
        release(target)
        report = report_of(tracer)
    assert paths(report) == {"handle": 20_000, "handle/leaf": 20_000}
    assert report["complete"]


def test_old_and_new_backends_of_postgresql():
    with postgres_server() as postgres, postgres.client() as old:
        assert old.ask("select 0") == "0"
        backend = int(old.ask("select pg_backend_pid()"))
        before = code_of(backend)
        with attached(postgres.pid, "-f PortalRun -D 3") as tracer, postgres.client() as new:
            assert new.ask("\\echo connected") == "connected"
            time.sleep(1)
            for i in range(10):
                assert (old.ask(f"select {i}"), new.ask(f"select -{i + 1}")) == (f"{i}", f"-{i + 1}")
                time.sleep(0.05)
            report = report_of(tracer, interrupt=True)
        assert code_of(backend) == before
    assert function_counts(report)["PortalRun"] == function_counts(report)["standard_ExecutorRun"] == 20


def test_a_few_calls_of_a_busy_process_are_exact():
    with waiting(program("busy.c"), 15) as target:
        report = json.loads(fnbpf("-p", target.pid, "-f", "light", "-n", 100, "--format=json").stdout)
    assert paths(report) == {"light": 100, "light/work": 100}
    assert report["complete"]


def test_a_budget_for_a_launched_command():
    report = trace("-f root --budget=10%", workload("sqlite"), 60_000)
    root = report["roots"][0]
    assert root["estimated"] and root["calls"] == pytest.approx(60_000, rel=0.25)
    assert max(root["children"], key=lambda child: child["total_ns"])["function"] == "sqlite3_step"
