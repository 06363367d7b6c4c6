"""Real traces in each format. tests/unit/test_export_readers.py has the awkward cases."""

from collections import Counter

import pytest

from support import exports, hpctoolkit, perfetto
from support.lock_patterns import command_and_kinds
from support.programs import program
from support.tracing import figures, fnbpf, skip_if_short_of_probes, trace, walk

ROOTS = "-f direct -f callbacks -f tails -f jumps_inside"


def exported(folder, name, options=ROOTS, command=None):
    command = command or [program("shapes.c")]
    result = fnbpf(*options.split(), "--format", name, "-o", folder / name, "--", *command)
    skip_if_short_of_probes(result.stderr)
    assert result.returncode == 0, result.stderr
    return folder / name, result.stdout


@pytest.fixture(scope="module")
def report():
    return trace(ROOTS, program("shapes.c"))


@pytest.fixture
def calls(report):
    totals = Counter()
    for stack, node in walk(report["roots"]):
        totals[stack] += node["calls"]
    assert len(+totals) > 10
    return +totals


def test_folded(tmp_path, calls):
    assert set(exports.folded(exported(tmp_path, "folded")[0])) == set(calls)


def test_pprof(tmp_path, calls):
    assert exports.pprof(exported(tmp_path, "pprof")[0])["calls"] == calls


def test_callgrind(tmp_path, calls):
    assert exports.callgrind(exported(tmp_path, "callgrind")[0])["calls"] == exports.by_function(calls)


def test_dot(tmp_path, calls):
    boxes, arrows, _ = exports.dot(exported(tmp_path, "dot")[0])
    assert {name: lines[0].split()[0] for name, lines in boxes.items()} == {
        name: f"{count:,}" for name, count in exports.by_function(calls).items()}
    assert set(arrows) == {stack[-2:] for stack in calls if len(stack) > 1}


def test_hpctoolkit(tmp_path, calls, report):
    found, sites = hpctoolkit.read(exported(tmp_path, "hpctoolkit")[0])
    assert found["calls"] == calls
    assert {(stack, f"{file}:{line}") for stack, (file, line) in sites if line} == {
        (stack, node["site"]) for stack, node in walk(report["roots"]) if stack[1:] and ":" in node["site"]}


def test_prometheus(tmp_path, calls, report):
    metrics = exports.prometheus(exported(tmp_path, "prometheus")[0])
    found = {name: count for (name, _), count in metrics["function_calls_total"].items()}
    assert found == exports.by_function(calls)
    assert metrics["call_duration_seconds_count"] == {
        (root["function"], root["module"]): root["timed_calls"] for root in report["roots"]}


def test_perfetto_has_every_call(tmp_path, calls):
    slices, _, processes = perfetto.read(exported(tmp_path, "perfetto")[0])
    assert Counter(one.stack for one in slices if isinstance(one.track, int)) == calls
    assert all(one.end for one in slices) and list(processes.values()) == ["shapes"]


@pytest.mark.timed
@pytest.mark.parametrize("options", ["-f wait_and_hold", "locks -f wait_and_hold"])
def test_perfetto_shows_a_wait_for_a_lock(tmp_path, options):
    path, output = exported(tmp_path, "perfetto", options, [program("locks.c")])
    slices, own_ns = perfetto.read(path)[0], figures(output)["wait"]
    if own_ns < 20_000_000:
        pytest.skip("the machine was too busy for the threads to meet")
    (wait,) = (one for one in slices if one.stack == ("wait for slow_lock",))
    (call,) = (one for one in slices
               if (one.stack[-1], one.notes.get("lock")) == ("pthread_mutex_lock", "slow_lock"))
    assert (wait.track, wait.start, wait.end) == ((call.track, "lock waits"), call.start, call.end)
    assert 10_000 <= wait.end - wait.start <= own_ns


@pytest.mark.parametrize("name, colours", [("the same order", ["black"]), ("a cycle of three", ["red"] * 3)])
def test_dot_draws_an_audits_lock_order(tmp_path, name, colours):
    path, _ = exported(tmp_path, "dot", "locks", command_and_kinds(name, "gcc -O2")[0])
    assert [colour for _, colour in exports.dot(path)[1].values()] == colours
