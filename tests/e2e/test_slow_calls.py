"""The slowest calls, who made the calls, and in which threads."""

import subprocess
import time

import pytest

from support.programs import program
from support.tracing import attached, fnbpf, release, report_of, started, trace, waiting, walk

MILLISECOND = 1_000_000


def functions_of(stack):
    return [frame["function"] for frame in stack]


def test_each_slow_call_has_its_own_reason_and_argument():
    report = trace("-f handle --slower 20ms --args=request->path,ret", program("slow.c"), "mix")
    calls = {call["args"]["request->path"]: call for call in report["slowest"]}
    rebuild, nap, update = calls["/rebuild"], calls["/nap"], calls["/update"]
    durations = [call["duration_ns"] for call in report["slowest"]]
    assert durations == sorted(durations, reverse=True) and durations[-1] > 20 * MILLISECOND
    assert durations[0] == report["roots"][0]["max_ns"]
    assert report["slower"] == {"than_ns": 20 * MILLISECOND, "calls": len(durations)}

    assert (rebuild["args"]["ret"], rebuild["culprit"][:2]) == (-2, ["handle", "rebuild"])
    assert rebuild["blocked_ns"] < rebuild["running_ns"]
    assert nap["culprit"] == ["handle", "nap", "nanosleep"]
    assert nap["waits"][0]["system_call"] == "clock_nanosleep" and nap["blocked_ns"] > 50 * MILLISECOND
    assert update["culprit"] == ["handle", "update", "pthread_mutex_lock"]
    assert (update["waits"][0]["lock"], update["waits"][0]["system_call"]) == ("table_lock", "futex")
    assert {"/".join(path): node["calls"] for path, node in walk([update["tree"]])} == {
        "handle": 1, "handle/parse": 1, "handle/update": 1, "handle/update/pthread_mutex_lock": 1,
        "handle/update/pthread_mutex_unlock": 1}


def test_the_slowest_are_kept_unasked_and_the_rest_are_counted():
    report = trace("-f handle", program("slow.c"), "mix")
    assert len(report["slowest"]) == 5 and "slower" not in report
    assert report["slowest"][0]["duration_ns"] == report["roots"][0]["max_ns"]
    report = trace("-f handle --slower 1ns", program("slow.c"), "mix")
    assert len(report["slowest"]) == 64 < report["slower"]["calls"] <= 10003


def test_the_tree_of_a_large_call_is_whole():
    report = trace("-f main", program("slow.c"), "mix")
    counts = [sorted((path, node["site"], node["calls"]) for path, node in walk(roots))
              for roots in (report["roots"], [report["slowest"][0]["tree"]])]
    assert counts[0] == counts[1]


def test_the_text_report_says_why():
    text = fnbpf("-f", "handle", "--args=request->path", "--cycles", "--all", "--", program("slow.c"),
                 "mix").stdout
    assert 'handle(request->path="/update")' in text
    assert "on table_lock" in text and "in clock_nanosleep" in text
    assert "Mcy" in text and "time-stamp counter" in text
    assert "via check slow.c:" in text


def test_callers_are_counted_by_stack_and_threads_have_their_origin():
    report = trace("-f handle", program("slow.c"), "callers")
    assert [(functions_of(caller["stack"])[:2], caller["calls"], caller["estimated"])
            for caller in report["callers"]] == [
        (["serve", "share_out"], 20, False), (["serve", "work"], 11, False),
        (["serve", "serve_a_few"], 7, False)]
    first, worker = sorted(report["threads"], key=lambda thread: thread["creator"] or 0)
    assert (first["creator"], worker["creator"], worker["name"]) == (None, first["tid"], "worker")
    origin = functions_of(worker["created_at"])
    assert "start_worker share_out main" in " ".join(origin), worker


def test_threads_get_a_tree_each():
    report = trace("-f handle --threads", program("slow.c"), "callers")
    assert sorted((root["calls"], root["children"][0]["calls"], root["tid"] == root["pid"])
                  for root in report["roots"]) == [(11, 11, False), (27, 27, True)]


def slow_calls_of_a_hot_root(path):
    with waiting(program("slow.c"), path) as target:
        release(target)
        with attached(target.pid, "-f handle --slower 20ms -d 2") as tracer:
            report = report_of(tracer)
    assert report["roots"][0]["estimated"]
    return [call for call in report["slowest"] if call["estimated"]]


@pytest.mark.timed
@pytest.mark.parametrize("path", ["/rebuild", "/nap"])
def test_slow_calls_are_found_while_the_root_is_unplugged(path):
    calls = slow_calls_of_a_hot_root(path)
    assert calls
    assert calls[len(calls) // 2]["culprit"][:2] == ["handle", path[1:]]


@pytest.mark.timed
def test_many_short_calls_in_a_row_are_not_one_slow_call():
    assert not [call for call in slow_calls_of_a_hot_root("/scan") if call["samples"] > 2]


@pytest.mark.timed
def test_a_rare_sort_stands_out_in_a_busy_redis(redis):
    redis.ask("EVAL \"for i=1,200000 do redis.call('rpush','list',i*7919%100003) end\" 0")
    with started("redis-benchmark", "-s", redis.path, "-t", "get", "-l", "-q", "-P", "16",
                 stdout=subprocess.DEVNULL), \
            attached(redis.pid, "-f processCommand --slower 1ms") as tracer:
        for _ in range(8):
            assert redis.ask("SORT list STORE sorted") == ":200000"
            time.sleep(0.3)
        report = report_of(tracer, interrupt=True)
    sorts = [call for call in report["slowest"] if "sortCommandGeneric" in call["culprit"]]
    assert 3 <= len(sorts) <= 8
