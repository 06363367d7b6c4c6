import time

import pytest

from support import callgrind, lackey
from support.programs import workload
from support.tracing import (assert_balanced, attached, code_of, function_counts, report_of, run,
                             trace, trace_events)

ZSTD_ROOT = "ZSTD_compressBlock_doubleFast"


@pytest.mark.parametrize("name", ["sqlite", "pcre2", "expat", "libxml2", "python", "openssl", "rust"])
def test_counts_equal_callgrinds(name, monkeypatch):
    monkeypatch.setenv("OPENSSL_ia32cap", lackey.SAME_CODE["OPENSSL_ia32cap"])
    command = [workload(name), 5]
    report = trace("-f root", *command)
    assert report["stdout"] == run(*command).stdout
    assert report["complete"], report["notes"]
    assert function_counts(report, name) == callgrind.call_counts(command, "root")


def test_lua_counts_equal_callgrinds():
    command = [workload("lua"), 5]
    assert function_counts(trace("-f root", *command), "lua") == callgrind.call_counts(command, "root")


def test_zstd_on_four_threads():
    zstd, rounds, size, threads = workload("zstd"), 3, 1 << 20, 4
    one_round = callgrind.call_counts([zstd, 1, size, 1], ZSTD_ROOT)
    report = trace(f"-f {ZSTD_ROOT}", zstd, rounds, size, threads)
    assert report["stdout"].count(" ok") == threads
    assert function_counts(report, "zstd") == {
        name: count * rounds * threads for name, count in one_round.items()}
    assert "input" in {item["name"] for item in report["reads"]["objects"]}
    assert_balanced(trace_events(f"-f {ZSTD_ROOT}", zstd, rounds, size, threads)[0])


@pytest.mark.timed
def test_sampled_addresses_are_among_lackeys():
    zstd, size, threads = workload("zstd"), 20000, 2
    events, _ = trace_events(f"-f {ZSTD_ROOT} --reads=timer", zstd, 15000, size, threads,
                             env=lackey.SAME_CODE)
    # Only the stack lies elsewhere under Valgrind.
    sampled = {(int(event["ip"], 16), int(event["address"], 16), event["size"]) for event in events
               if event["event"] == "read" and event["object"] != "[stack]"}
    assert len(sampled) > 30
    assert {("read", *read) for read in sampled} <= set(lackey.accesses([zstd, 1, size, threads]))


def test_redis_answers_and_is_left_unchanged(redis):
    before = code_of(redis.pid)
    with attached(redis.pid, "-f processCommand --budget=50%") as tracer:
        assert code_of(redis.pid) != before
        for i in range(100):
            assert redis.ask(f"SET key{i} value{i}") == "+OK"
            assert redis.ask(f"INCRBY counter {i}") == f":{i * (i + 1) // 2}"
            assert redis.ask(f"STRLEN key{i}") == f":{len(f'value{i}')}"
            time.sleep(0.015)
        report = report_of(tracer, interrupt=True)
    assert code_of(redis.pid) == before
    assert redis.ask("PING") == "+PONG"
    counts = function_counts(report)
    assert counts["processCommand"] == counts["call"] == 300
    assert counts["setCommand"] == counts["incrbyCommand"] == counts["strlenCommand"] == 100
    assert counts["setGenericCommand"] == 100
