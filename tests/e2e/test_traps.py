"""What a call costs, counted in traps."""

import pytest

from support.programs import program
from support.tracing import assert_balanced, has_multi_links, paths, trace, trace_events

ROUNDS = 2000


@pytest.fixture(autouse=True)
def full_traces():
    if not has_multi_links():
        pytest.skip("without multi links every call has a site of its own")


@pytest.mark.parametrize("build", ["gcc -O2", "clang -O2", "gcc -O1 -m32"])
def test_one_site_stands_for_a_run_of_calls(build):
    command = program("traps.c", build), ROUNDS
    report = trace("-f runs", *command)
    assert paths(report) == {"runs": 1, "runs/clamp": ROUNDS, "runs/fetch": ROUNDS, "runs/last": ROUNDS}
    assert report["probes"]["hits"] < 1.2 * ROUNDS
    events, _ = trace_events("-f runs --reads=off", *command)
    assert [event["function"] for event in events if event["event"] == "call"][1:] == [
        "clamp", "fetch", "last"] * ROUNDS
    assert_balanced(events)


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -m32 -fno-pie -no-pie"])
def test_calls_after_one_that_returns_a_struct(build):
    assert paths(trace("-f pairs", program("traps.c", build), 10)) == {
        "pairs": 1, "pairs/make_pair": 20, "pairs/after_pair": 10, "pairs/after_pair/last": 5,
        "pairs/clamp": 10}


@pytest.mark.timed
def test_the_reads_of_a_call_without_a_site_are_its_own():
    report = trace("-f runs", program("traps.c"), 1_000_000)
    table = next(item["reads"] for item in report["reads"]["objects"] if item["name"] == "table")
    assert paths(report, "reads")["runs/fetch"] >= table > 3


@pytest.mark.parametrize("build", ["gcc -O2", "clang -O2", "gcc -O2 -no-pie -fno-pie"])
def test_a_call_at_a_label_is_not_stepped(build):
    report = trace("-f switches", program("traps.c", build), 3 * ROUNDS, 3)
    assert paths(report) == {"switches": 1, "switches/clamp": ROUNDS // 2, "switches/last": ROUNDS // 2}
    assert report["probes"]["stepped_hits"] < 10


@pytest.mark.timed
def test_a_rare_label_is_stepped_so_that_the_others_need_no_trap():
    rounds = 50_000_000
    report = trace("-f switches", program("traps.c"), rounds, 1000)
    assert paths(report) == {"switches": 1, "switches/clamp": 25_000, "switches/last": 25_000}
    assert report["probes"]["hits"] < rounds / 10


@pytest.mark.timed
@pytest.mark.parametrize("build", ["gcc -O2", "clang -O2"])
def test_checks_that_do_not_fail_need_no_trap(build):
    rounds = 10_000_000
    report = trace("-f checks -D 1", program("traps.c", build), -rounds)
    assert paths(report) == {"checks": 1, "checks/fail": 1}
    assert report["probes"]["hits"] < rounds / 2
