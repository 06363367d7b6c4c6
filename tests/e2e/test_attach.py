import json
import os
import signal
import time

import pytest

from support.programs import program
from support.tracing import (attached, code_of, fnbpf, paths, release, report_of, trace, waiting,
                             walk)


@pytest.fixture
def server():
    return program("server.c")


def test_until_the_target_exits(server):
    options = "-f handle --budget=off" if "EMULATED" in os.environ else "-f handle"
    with waiting(server, "calls", 500) as target, attached(target.pid, options) as tracer:
        release(target)
        report = report_of(tracer)
        assert target.wait() == 7
    assert paths(report) == {"handle": 500, "handle/leaf": 500}
    assert report["complete"], report["notes"]


def test_threads_that_start_later(server):
    with waiting(server, "threads", 50) as target, attached(target.pid, "-f handle --budget=off") as tracer:
        release(target)
        assert paths(report_of(tracer)) == {"handle": 1000, "handle/leaf": 1000}


@pytest.mark.timed
def test_count_and_duration(server):
    with waiting(server, "forever") as target:
        release(target)
        before = code_of(target.pid)
        counted = json.loads(fnbpf("-p", target.pid, "-f", "handle", "-n", 100, "--format=json").stdout)
        timed = json.loads(fnbpf("-p", target.pid, "-f", "handle", "-d", "300ms", "--format=json").stdout)
        assert code_of(target.pid) == before
        assert target.poll() is None
    assert paths(counted) == {"handle": 100, "handle/leaf": 100, "handle/plugin": 100,
                              "handle/plugin/leaf": 200}
    assert timed["duration_ns"] >= 300_000_000
    assert timed["roots"][0]["calls"] > 0


@pytest.mark.timed
def test_calls_before_their_probes_do_not_skew_the_counts(server):
    with waiting(server, "forever") as target, attached(target.pid, "-f handle -n 400") as tracer:
        release(target)
        report = report_of(tracer)
    assert paths(report)["handle/plugin/leaf"] == 2 * paths(report)["handle/plugin"] == 800
    assert {"/".join(path) for path, node in walk(report["roots"]) if node["estimated"]} == {
        "handle/plugin/leaf"}
    assert not report["complete"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_unfinished_call_is_counted_with_its_time_so_far(server, ending):
    with waiting(server, "stuck") as target, attached(target.pid, "-f stuck") as tracer:
        release(target)
        assert target.stdout.readline() == "ready\n"
        time.sleep(0.2)
        tracer.send_signal(ending)
        root = report_of(tracer)["roots"][0]
    assert (root["calls"], root["timed_calls"]) == (1, 0)
    assert root["total_ns"] >= 190_000_000


def test_a_killed_tracer_leaves_the_code_as_it_was(server):
    with waiting(server, "forever") as target:
        release(target)
        before = code_of(target.pid)
        with attached(target.pid, "-f handle") as tracer:
            tracer.kill()
            tracer.wait()
        assert code_of(target.pid) == before
        assert target.poll() is None


def test_a_launched_command_keeps_its_streams_and_status(server):
    report = trace("-f handle -n 10", server, "calls", 50, status=7, input="\n")
    assert report["stdout"] == "ready\n"
    assert paths(report) == {"handle": 10, "handle/leaf": 10}
