"""Made-up profiles, with awkward names, in the tools that read each format."""

import os
import resource
import signal
from collections import Counter

import pytest

from support import exports, hpctoolkit, perfetto
from support.exports import by_function
from support.programs import BUILD
from support.tracing import run, walk

WRITER = BUILD / "sanitized/tests/unit/exports_test"
FIELDS = {"time": "self_ns", "calls": "calls", "reads": "reads"}


@pytest.fixture(name="written", scope="module")
def written_profiles(tmp_path_factory):
    folders = {}

    def written(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            exports.output_of(WRITER, folders[name], name)
        return folders[name]
    return written


def expected(folder, field):
    totals = Counter()
    for stack, node in walk(exports.report(folder / "json")["roots"]):
        totals[stack] += node[field]
    return totals


def outermost_time(folder):
    return by_function({stack: ns for stack, ns in expected(folder, "total_ns").items()
                        if stack[-1] not in stack[:-1]})


def test_folded(written):
    folder = written("random")
    assert {"semi;colon", "ends in 123", r"new\x0aline"} < set(by_function(expected(folder, "calls")))
    assert exports.folded(folder / "folded") == expected(folder, "self_ns")


@pytest.mark.parametrize("name", ["pprof", "hpctoolkit"])
def test_figures_by_stack(written, name):
    folder = written("random")
    found = exports.pprof(folder / name) if name == "pprof" else hpctoolkit.read(folder / name)[0]
    for metric, field in FIELDS.items():
        assert found[metric] == expected(folder, field)


def test_callgrind(written):
    folder = written("random")
    found = exports.callgrind(folder / "callgrind")
    for metric, field in FIELDS.items():
        assert found[metric] == by_function(expected(folder, field))
    assert exports.callgrind(folder / "callgrind", "--inclusive=yes")["time"] == outermost_time(folder)


def test_dot(written):
    folder = written("random")
    calls, pairs = expected(folder, "calls"), Counter()
    for stack, count in calls.items():
        pairs[stack[-2:]] += count if len(stack) > 1 else 0
    boxes, arrows, _ = exports.dot(folder / "dot")
    assert {name: lines[0] for name, lines in boxes.items()} == {
        name: f"{count:,} calls" for name, count in by_function(calls).items()}
    assert {pair: int(lines[0].split()[0].replace(",", "")) for pair, (lines, _) in arrows.items()} == +pairs


def test_prometheus(written):
    folder = written("random")
    metrics = exports.prometheus(folder / "prometheus")
    for metric, scale, figures in (("calls", 1, by_function(expected(folder, "calls"))),
                                   ("self_seconds", 1e9, by_function(expected(folder, "self_ns"))),
                                   ("seconds", 1e9, outermost_time(folder))):
        assert {key: round(value * scale) for key, value in metrics[f"function_{metric}_total"].items()} == {
            (name, 'mod"ule'): value for name, value in figures.items()}


def test_perfetto_without_events_shows_totals_and_says_so(written):
    folder = written("random")
    slices, instants, _ = perfetto.read(folder / "perfetto")
    assert {one.stack: one.end - one.start for one in slices} == expected(folder, "total_ns")
    assert {one.stack: one.notes["calls"] for one in slices} == expected(folder, "calls")
    assert "no events" in instants[0] and "not in order of time" in slices[0].track


def test_perfetto_joins_no_calls_across_a_loss(written):
    slices, instants, _ = perfetto.read(written("random") / "lossy")
    assert [(one.track, one.stack, one.start, one.end, one.notes.get("end")) for one in slices] == [
        (8, ("first",), 10, 30, "not seen"), (8, ("first", "child"), 20, 30, "unwound"),
        (9, ("other thread",), 25, 55, None), (8, ("unfinished",), 60, None, None)]
    assert "lost 2 events" in instants


def test_graphs_and_series_are_bounded_and_say_what_they_leave_out(written):
    folder = written("wide")
    omitted = len(by_function(expected(folder, "calls")))
    boxes, arrows = exports.dot_size(folder / "dot")
    assert boxes == 200 and arrows <= 500
    assert f"Not shown: {omitted - boxes} boxes" in (folder / "dot").read_text()
    metrics = exports.prometheus(folder / "prometheus")
    assert len(metrics["function_calls_total"]) == 100
    assert metrics["omitted_functions"] == {(): omitted - 100}


def test_very_deep_stacks_are_cut_but_keep_their_time(written):
    folder = written("deep")
    times = expected(folder, "self_ns")
    cut = Counter()
    for stack, ns in times.items():
        cut[stack if len(stack) <= 256 else (*stack[:255], "[more frames]", stack[-1])] += ns
    assert exports.pprof(folder / "pprof")["time"] == cut
    assert hpctoolkit.read(folder / "hpctoolkit")[0]["time"] == times
    slices = perfetto.read(folder / "perfetto")[0]
    assert (len(slices), slices[0].end) == (256, times.total())


def test_estimates_are_marked(written):
    folder, hot = written("estimated"), ("root", "hot")
    assert ("[estimated]", *hot) in exports.folded(folder / "folded")
    for found in exports.pprof(folder / "pprof"), hpctoolkit.read(folder / "hpctoolkit")[0]:
        assert (+found["estimated_calls"], +found["time_error"]) == ({hot: 500}, {hot: 1_000_000})
    assert 'a "note"' in exports.pprof_text(folder / "pprof", "-comments")
    found = exports.callgrind(folder / "callgrind")
    assert (+found["estimated_calls"], found["time"]["unknown"]) == ({"hot": 500}, 1_000_000)
    boxes, _, caption = exports.dot(folder / "dot")
    assert [boxes[name][0] for name in ("root", "hot", "unknown")] == ["10 calls", "~500 calls", "? calls"]
    assert boxes["hot"][1] == "total ~1.00 ms, self ~1.00 ms" and 'Note: a "note"' in caption
    assert {one.stack[-1]: one.notes.get("count") for one in perfetto.read(folder / "perfetto")[0]} == {
        "root": None, "hot": "estimated", "unknown": "unknown"}
    metrics = exports.prometheus(folder / "prometheus")
    assert {key[0]: value for key, value in metrics["function_estimated"].items()} == {
        "root": 0, "hot": 1, "unknown": 1}


def test_prometheus_histogram(written):
    metrics = exports.prometheus(written("estimated") / "prometheus")
    buckets = {key[-1]: count for key, count in metrics["call_duration_seconds_bucket"].items()}
    assert [buckets[bound] for bound in ("2.5e-06", "5e-06", "10", "+Inf")] == [0, 9, 9, 10]
    assert list(metrics["call_duration_seconds_sum"].values()) == [pytest.approx(20, rel=0.008)]


def test_an_audit_shows_its_order_and_its_waits(written):
    folder = written("audit")
    _, arrows, _ = exports.dot(folder / "dot")
    assert {pair: colour for pair, (_, colour) in arrows.items()} == {
        ("c", 'a"'): "black", ('a"', "b"): "red", ("b", 'a"'): "red"}
    assert arrows["b", 'a"'][0] == ["inner a.c:1", "outer a.c:2"]
    waits = {("outer", "inner", 'a"'): 200, ("outer", "inner", "b"): 200, ('a"',): 100, ("b",): 400}
    found, sites = hpctoolkit.read(folder / "hpctoolkit")
    assert exports.folded(folder / "folded") == exports.pprof(folder / "pprof")["time"] == waits
    assert found["time"] == waits and (("outer", "inner"), ("a.c", 2)) in sites
    assert +exports.callgrind(folder / "callgrind")["waits"] == {'a"': 3, "b": 6}
    assert exports.prometheus(folder / "prometheus")["lock_waits_total"] == {
        ('a"', "mutex"): 3, ("b", "rwlock"): 6}


def test_an_empty_profile_is_still_a_valid_file(written):
    folder = written("empty")
    assert not exports.folded(folder / "folded") and not perfetto.read(folder / "perfetto")[0]
    assert not exports.pprof(folder / "pprof")["time"] and not hpctoolkit.read(folder / "hpctoolkit")[0]
    assert not exports.dot(folder / "dot")[0] and not exports.callgrind(folder / "callgrind")["time"]
    assert exports.prometheus(folder / "prometheus")["complete"] == {(): 1}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_little_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def test_a_database_is_replaced_whole_or_not_at_all(written, tmp_path):
    database = tmp_path / "hpctoolkit"
    exports.output_of(WRITER, tmp_path, "audit")
    earlier = contents(database)
    assert "File too large" in run(WRITER, tmp_path, "random", preexec_fn=with_little_room).stderr
    assert contents(database) == earlier
    (database / "metrics/mine.yaml").write_text("mine")
    assert "such as metrics/mine.yaml" in run(WRITER, tmp_path, "random").stderr
    (database / "metrics/mine.yaml").unlink()
    assert contents(database) == earlier
    exports.output_of(WRITER, tmp_path, "random")
    assert contents(database) == contents(written("random") / "hpctoolkit")
    assert list(tmp_path.glob("hpctoolkit*")) == [database]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_database_is_written_with_the_rights_of_the_sudo_user(tmp_path):
    as_sudo = {"env": os.environ | {"SUDO_UID": "65534", "SUDO_GID": "65534"}}
    tmp_path.chmod(0o755)
    assert "Permission denied" in run(WRITER, tmp_path, "empty", **as_sudo).stderr
    tmp_path.chmod(0o777)
    assert not run(WRITER, tmp_path, "empty", **as_sudo).stderr
    assert {path.stat().st_uid for path in tmp_path.glob("hpctoolkit/**/*")} == {65534}
