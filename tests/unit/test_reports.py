"""`fnbpf report`, which needs no root, on kept captures and on made ones."""

import json
import os
import pty
import random
import re
import shutil
import subprocess

import pytest

from support.captures import KEPT, bucket_of, connect, formats, report, synthetic_capture, write_capture
from support.programs import TESTS
from support.tracing import FNBPF, fnbpf, function_counts, paths, walk

CALLS, FOOTPRINT, LOCKS, SLOW = (KEPT / f"v1-{name}.fnb" for name in ("calls", "footprint", "locks", "slow"))


def refusal(*arguments, status=1):
    result = fnbpf("report", *arguments)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def edited(original, folder, script):
    path = shutil.copy(original, folder / "edited.fnb")
    with connect(path) as database:
        database.executescript("PRAGMA synchronous = OFF;" + script)
    return path


def contexts(tree, parent=None, rows=None):
    """Rows for (name, calls, self time, callees...). A name that ends in ^ is folded recursion."""
    rows = [] if rows is None else rows
    name, calls, self_ns, *callees = tree
    row = dict(parent_id=parent, function=name.rstrip("^"), module="m", site=f"m.c:{len(rows)}", calls=calls,
               counted=1, self_ns=self_ns, total_ns=self_ns, is_recursive=int(name.endswith("^")))
    index = len(rows)
    rows.append(row)
    for callee in callees:
        first = len(rows)
        contexts(callee, index, rows)
        row["total_ns"] += rows[first]["total_ns"]
    return rows


def assert_includes(new, old):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_includes(new[key], value)
    elif isinstance(old, list):
        assert len(new) == len(old)
        for pair in zip(new, old):
            assert_includes(*pair)
    else:
        assert new == old


@pytest.mark.parametrize("path", [CALLS, FOOTPRINT, LOCKS], ids=lambda path: path.stem)
def test_version_1_still_says_what_its_trace_said(path):
    assert_includes(report(path), json.loads(path.with_suffix(".json").read_text()))


def test_version_1_events():
    lines = fnbpf("report", CALLS, "--events", "--format", "json").stdout.splitlines()
    calls = [event["function"] for event in map(json.loads, lines) if event["event"] == "call"]
    assert {name: calls.count(name) for name in calls} == function_counts(report(CALLS))
    assert "has no events" in refusal(LOCKS, "--events")


def test_check_judges_a_capture():
    assert fnbpf("report", LOCKS, "--check").returncode == 3
    assert fnbpf("report", CALLS, "--check").returncode == 0


def test_the_docs_name_every_table_and_column(tmp_path):
    documented = set(re.findall(r"\w+", " ".join(re.findall(
        "`([^`]*)`", (TESTS.parent / "docs/captures.md").read_text().replace("```", "")))))
    assert fnbpf("report", CALLS, "--events", "-o", tmp_path / "now.fnb").returncode == 0
    with connect(tmp_path / "now.fnb") as database:
        rows = database.execute("SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c")
        assert {name for row in rows for name in row} - documented == set()


def test_what_a_later_writer_or_a_user_adds_is_passed_over(tmp_path):
    path = edited(CALLS, tmp_path, """
        ALTER TABLE contexts ADD colour TEXT DEFAULT 'red'; ALTER TABLE trace ADD host;
        CREATE TABLE more (id, x); INSERT INTO checksums VALUES ('more', 'x', 5), ('trace', 'host', 6);
        CREATE INDEX by_function ON contexts (function); CREATE VIEW mine AS SELECT 1;
        PRAGMA journal_mode = WAL""")
    assert report(path) == report(CALLS)


ENDLESS = "WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n) SELECT id, 'x' text FROM n"


@pytest.mark.parametrize("script, complaint", [
    ("PRAGMA user_version = 2", "version 2 capture, from a newer fnbpf"),
    ("PRAGMA user_version = 0", "never finished"),
    ("PRAGMA application_id = 7", "is not a capture"),
    ("UPDATE contexts SET calls = calls + 1 WHERE id = 2", "contexts.calls has changed"),
    ("DELETE FROM latencies", "latencies.id has changed"),
    ("DROP TABLE objects", "is damaged"),
    ("DROP TABLE checksums; DROP TABLE trace", "describes no trace"),
    ("DROP TABLE checksums; UPDATE contexts SET parent_id = id", "contexts.parent_id is not valid in row 0"),
    (f"DROP TABLE notes; CREATE VIEW notes AS {ENDLESS}", "is damaged"),
])
def test_an_altered_capture_is_refused(tmp_path, script, complaint):
    assert complaint in refusal(edited(FOOTPRINT, tmp_path, script))


@pytest.mark.parametrize("script", ["DELETE FROM event_blocks", "UPDATE event_blocks SET data = x'789c00'"])
def test_damaged_events_are_refused(tmp_path, script):
    assert "is damaged" in refusal(edited(CALLS, tmp_path, script), "--events")


def test_what_is_no_whole_capture_is_refused(tmp_path):
    path, whole = tmp_path / "x.fnb", CALLS.read_bytes()
    assert "No such file" in refusal(path)
    for size in (20, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(path)
    for contents in (b"", b"{}", random.Random(1).randbytes(9000)):
        path.write_bytes(contents)
        assert "is not a capture" in refusal(path)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_names_stay_text(tmp_path):
    path = write_capture(tmp_path / "x.fnb", contexts=contexts(('a\x1b[2J"\u202e\n', 1, 5)))
    for options in ([], ["--flat"], ["--diff", path]):
        assert r'a\x1b[2J"\xe2\x80\xae\x0a' in fnbpf("report", path, *options).stdout


def test_a_failed_conversion_leaves_the_earlier_capture(tmp_path):
    path = shutil.copy(LOCKS, tmp_path / "x.fnb")
    result = subprocess.run(["sh", "-c", 'trap "" XFSZ; ulimit -f 16; exec "$@"', "sh", FNBPF, "report",
                             CALLS, "-o", path], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert path.read_bytes() == LOCKS.read_bytes()
    assert os.listdir(tmp_path) == ["x.fnb"]


def test_a_capture_goes_down_a_pipe_but_not_to_a_terminal(tmp_path):
    command = [FNBPF, "report", CALLS, "--format", "fnb"]
    (tmp_path / "x.fnb").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report(tmp_path / "x.fnb") == report(CALLS)
    terminal, other_end = pty.openpty()
    result = subprocess.run(command, stdout=other_end, stderr=subprocess.PIPE, check=False)
    os.close(terminal)
    os.close(other_end)
    assert result.returncode == 2 and b"not for a terminal" in result.stderr


@pytest.mark.parametrize("arguments, complaint", [
    ("", "report on what?"),
    ("a.fnb --diff", "two captures"),
    ("a.fnb -d 1", "--duration goes with a trace"),
    ("a.fnb --events -D 1", "takes no -f"),
    ("a.fnb --flat -o b.fnb", "text or json"),
    ("a.fnb -o b.json -o b.json", "given twice"),
    ("a.fnb -o b.svg", "text, json"),
])
def test_bad_usage(arguments, complaint):
    assert complaint in refusal(*arguments.split(), status=2)


def test_merging_adds_up_every_path(tmp_path):
    parts = [synthetic_capture(tmp_path / f"{index}.fnb", size, seed=seed)
             for index, (size, seed) in enumerate([(300, 1), (300, 1), (200, 2)])]
    assert fnbpf("report", *parts[1:], "-o", tmp_path / "two.fnb").returncode == 0
    for merged in (report(*parts), report(parts[0], tmp_path / "two.fnb")):
        for field in ("calls", "self_ns", "total_ns", "reads"):
            figures = [paths(report(part), field) for part in parts]
            assert paths(merged, field) == {path: sum(part.get(path, 0) for part in figures)
                                            for path in set().union(*figures)}
    assert len(list(walk(report(*parts[:2])["roots"]))) == 300


def test_merged_percentiles_are_those_of_all_calls(tmp_path):
    chance = random.Random(3)
    hosts = [[chance.randrange(low, 2 * low) for _ in range(count)]
             for low, count in ((1000, 700), (50_000, 295), (9_000_000, 5))]
    parts = [write_capture(
        tmp_path / f"{index}.fnb",
        contexts=[dict(function="f", calls=len(times), timed_calls=len(times), max_ns=max(times))],
        latencies=[dict(context_id=0, bucket=bucket_of(ns), count=1.0) for ns in sorted(times)])
        for index, times in enumerate(hosts)]
    (root,) = report(*parts)["roots"]
    times = sorted(sum(hosts, []))
    assert [root["p50_ns"], root["p99_ns"], root["max_ns"]] == pytest.approx(
        [times[499], times[989], times[999]], rel=0.01)


def test_merging_leaves_out_what_does_not_add_up():
    twice, mixed = report(FOOTPRINT, FOOTPRINT), report(FOOTPRINT, CALLS)
    assert twice["reads"]["count"] == 2 * report(FOOTPRINT)["reads"]["count"]
    assert not re.search('"(footprint_bytes|touched|writes)"', json.dumps(twice))
    assert any("footprints and writes are left out" in note for note in twice["notes"])
    assert (mixed["reads"]["source"], mixed["reads"]["objects"], paths(mixed, "reads")) == ("off", [], {})
    assert any("reads are left out" in note for note in mixed["notes"])


def test_merged_locks_keep_their_findings_and_stacks():
    once, twice = report(LOCKS)["locks"], report(CALLS, LOCKS, LOCKS)["locks"]
    acquired = {lock["name"]: lock["acquired"] for lock in twice["mutexes"]}
    assert all(acquired[lock["name"]] == 2 * lock["acquired"] for lock in once["mutexes"])
    assert once["inversions"]
    assert twice["inversions"] == [each | {"count": 2 * each["count"]} for each in once["inversions"]]


def test_merging_joins_threads_and_lists_every_slow_call():
    once, twice = report(SLOW), report(SLOW, SLOW)
    assert len(once["roots"]) == 4
    assert [root["calls"] for root in twice["roots"]] == [2 * sum(root["calls"] for root in once["roots"])]
    assert twice["slowest"][::2] == once["slowest"] and "order" in once["slowest"][0]["args"]
    assert len(report(SLOW, "-f", "lookup")["roots"]) == 4
    assert "not split by thread" in refusal(CALLS, "--threads")


TANGLE = ("top", 10, 100,
          ("a", 20, 1000, ("b", 30, 200, ("a^", 5, 0), ("c", 40, 30))),
          ("c", 7, 4, ("b", 1, 50)))


def test_the_flat_view_counts_no_time_twice(tmp_path):
    nested = contexts(("f", 1, 1, ("g", 2, 10, ("f", 3, 100))))
    for rows, expected in [
        (contexts(TANGLE), [("a", 25, 1000, 1230, False), ("b", 31, 250, 280, True),
                            ("top", 10, 100, 1384, False), ("c", 47, 34, 84, False)]),
        (nested, [("f", 4, 101, 111, False), ("g", 2, 10, 110, False)]),
    ]:
        flat = report(write_capture(tmp_path / "x.fnb", contexts=rows), "--flat")["functions"]
        assert [(row["function"], row["calls"], row["self_ns"], row["total_ns"], row["total_is_partial"])
                for row in flat] == expected


def test_filters(tmp_path):
    path = write_capture(tmp_path / "x.fnb", contexts=contexts(TANGLE))
    assert report(path, "-f", "top") == report(path)
    assert paths(report(path, "-D", 1), "self_ns") == {"top": 100, "top/a": 1230, "top/c": 54}
    assert paths(report(path, "-N", "a")) == {"top": 10, "top/a": 20, "top/c": 7, "top/c/b": 1}
    assert paths(report(path, "-f", "c"), "total_ns") == {"c": 84, "c/b": 50}
    assert paths(report(path, "-f", "[bc]", "-D", 0)) == {"b": 30, "c": 7}
    rerooted = report(path, "-f", "b")
    assert paths(rerooted) == {"b": 31, "b/a": 5, "b/c": 40}
    assert not rerooted["complete"] and "calls back into a" in rerooted["notes"][-1]
    assert "no such function in the capture: d" in refusal(path, "-f", "d")


def test_cutting_keeps_footprints_and_their_ranking():
    whole, cut = report(FOOTPRINT), report(FOOTPRINT, "-D", 1)
    sizes = {node["id"]: node["footprint_bytes"] for _, node in walk(cut["roots"])}
    assert cut["roots"][0]["footprint_bytes"] == whole["roots"][0]["footprint_bytes"] > 0
    assert cut["footprints"] and all(sizes[row["id"]] == row["footprint_bytes"] for row in cut["footprints"])
    assert sum(paths(cut, "reads").values()) == sum(paths(whole, "reads").values())


def test_a_diff_is_per_root_call(tmp_path):
    before = write_capture(tmp_path / "a.fnb", contexts=contexts(
        ("top", 10, 10_000, ("same", 10, 90_000), ("worse", 10, 20_000), ("old", 5, 5000))))
    after = write_capture(tmp_path / "b.fnb", contexts=contexts(
        ("top", 100, 100_000, ("same", 100, 900_000), ("worse", 300, 700_000), ("new", 1, 1000))))
    rows = report("--diff", before, after)["functions"]
    assert [(row["function"], row["change_ns"]) for row in rows] == [
        ("worse", 5000), ("old", -500), ("new", 10), ("same", 0), ("top", 0)]
    assert rows[1]["after"] is None and rows[0]["after"]["calls"] == 300
    text = fnbpf("report", "--diff", before, after).stdout
    assert re.search(r"^mean +12.5 µs +17.0 µs +\+4.51 µs +\+36%$", text, re.M)
    assert re.search(r"^ +2.00 µs +7.00 µs +\+5.00 µs +1 +3  worse$", text, re.M)


def test_a_deep_tree_overflows_nothing_and_a_deeper_one_is_refused(tmp_path):
    path = synthetic_capture(tmp_path / "deep.fnb", 20_001, depth=20_001)
    for name in set(formats()) - {"folded"}:  # whose size is the square of the depth
        assert fnbpf("report", path, "--format", name, "-o", tmp_path / name).returncode == 0, name
    for options in (["--flat"], ["--diff", path], ["-f", "f9", path]):
        assert fnbpf("report", path, *options).returncode == 0
    assert "over 20,000 calls deep" in refusal(synthetic_capture(path, 20_002, depth=20_002))
