"""Captures of real traces. What needs no root is in tests/unit/test_reports.py."""

import json
import os
import re
import shutil
import signal
import time

import pytest

from support.captures import connect, report, summary_formats
from support.programs import TESTS, compile_source, program
from support.tracing import (FNBPF, attached, fnbpf, function_counts, paths, release,
                             run, skip_if_short_of_probes, started, trace, waiting)

SHOP = TESTS.parent / "examples/shop.c"
NOBODY = 65534
SUDO = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}


@pytest.fixture
def shapes():
    return program("shapes.c")


def capture(path, options, *command, **run_options):
    result = fnbpf(*options.split(), "-o", path, "--", *command, **run_options)
    assert result.returncode == 0, result.stderr
    skip_if_short_of_probes(result.stderr + fnbpf("report", path).stdout)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def test_it_needs_neither_root_nor_the_program(shapes, open_folder):
    live = trace("-f direct -f tails", shapes)
    copy = shutil.copy(shapes, open_folder)
    path = capture(open_folder / "run.fnb", "-f direct -f tails", copy, env=SUDO)
    os.unlink(copy)
    assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (NOBODY, 0o600)
    assert os.listdir(open_folder) == ["run.fnb"]
    with open(FNBPF, "rb") as executable:
        result = run(f"/proc/self/fd/{executable.fileno()}", "report", path, "--format", "json",
                     user=NOBODY, cwd="/", pass_fds=[executable.fileno()])
    assert paths(json.loads(result.stdout)) == paths(live)
    with connect(path) as database:
        assert dict(database.execute("SELECT function, sum(calls) FROM contexts GROUP BY 1")) == (
            function_counts(live))


def test_the_sudo_user_replaces_only_their_own_files(shapes, open_folder):
    path = open_folder / "roots.fnb"
    path.write_text("earlier")
    result = fnbpf("-f", "direct", "-o", path, "--", shapes, env=SUDO)
    assert result.returncode == 1 and "Permission denied" in result.stderr
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("options", ["-D 1", "-N helper", "-f helper", "-f helper -D 0"])
def test_a_filter_counts_what_the_narrower_trace_counts(shapes, tmp_path, options):
    path = capture(tmp_path / "run.fnb", "-f direct", shapes)
    narrowed = report(path, *options.split())
    if options.startswith("-f"):
        name = options.split()[1]
        whole = report(path)
        assert function_counts(narrowed)[name] == function_counts(whole)[name]
        assert [node["function"] for node in narrowed["roots"]] == [name]
    else:
        assert paths(narrowed) == paths(trace(f"-f direct {options}", shapes))
        assert sum(paths(narrowed, "self_ns").values()) == report(path)["roots"][0]["total_ns"]


@pytest.mark.parametrize("options, source, arguments", [
    ("-f direct -f tails -f fibonacci -f jumps_out", "shapes.c", []),
    ("-f direct --footprint --threads", "shapes.c", []),
    ("-f handle", SHOP, [20]),
    ("-f handle --args --slower 1us --threads", SHOP, [20]),
    ("-f handle --budget 0.1%", SHOP, [200]),
    ("-f handle --footprint -n 1", SHOP, [1]),
    ("locks", SHOP, [20]),
])
def test_a_report_from_a_capture_equals_the_live_one(tmp_path, options, source, arguments):
    """One trace writes the capture and every format. A copy of the capture has to do as well."""
    built = compile_source(source) if source == SHOP else program(source)
    live, later, copy = tmp_path / "live", tmp_path / "later", tmp_path / "copy.fnb"

    def outputs(folder):
        folder.mkdir()
        return [word for name in summary_formats() for word in ("-o", folder / f"report.{name}")]

    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    result = fnbpf(*options.split(), "--all", *outputs(live), "-o", tmp_path / "run.fnb", "--", built,
                   *arguments)
    skip_if_short_of_probes(result.stderr)
    assert result.returncode == 0, result.stderr
    assert fnbpf("report", tmp_path / "run.fnb", "-o", copy).returncode == 0
    assert fnbpf("report", copy, "--all", *outputs(later)).returncode == 0
    assert b"calls" in (live / "report.json").read_bytes() or options == "locks"
    assert contents(later) == contents(live)
    assert copy.read_bytes() == (tmp_path / "run.fnb").read_bytes()


@pytest.mark.parametrize("options", ["-f handle --args", "-f handle --footprint -n 1"])
def test_events_are_replayed_byte_for_byte(tmp_path, options):
    live = [tmp_path / "live.txt", tmp_path / "live.json"]
    path = capture(tmp_path / "run.fnb", f"{options} --events -o {live[0]} -o {live[1]}",
                   compile_source(SHOP), 1)
    assert live[0].read_text().count(" call ") > 5
    for expected in live:
        replayed = fnbpf("report", path, "--events", "--format", expected.suffix[1:]).stdout
        assert replayed.split("\n") == expected.read_text().split("\n")


def test_the_flat_view_of_a_trace(shapes):
    flat = trace("-f direct --flat", shapes)["functions"]
    assert {row["function"]: row["calls"] for row in flat} == function_counts(trace("-f direct", shapes))
    assert sum(row["self_ns"] for row in flat) == max(row["total_ns"] for row in flat)


def test_a_kill_leaves_the_earlier_capture_and_nothing_else(shapes, tmp_path):
    path = capture(tmp_path / "run.fnb", "-f direct", shapes)
    earlier = path.read_bytes()
    with waiting(program("server.c"), "forever") as target:
        release(target)
        with attached(target.pid, f"-f handle --events --format capture -o {path}") as tracer:
            tracer.send_signal(signal.SIGKILL)
    assert path.read_bytes() == earlier
    for left in set(tmp_path.iterdir()) - {path}:  # only where files cannot be nameless
        assert fnbpf("report", left).returncode == 1


def test_a_full_disk_leaves_the_earlier_capture(shapes, tmp_path):
    script = ('mount -t tmpfs -o size=32k none "$1" && echo earlier >"$1/run.fnb" || exit 77; '
              '"$2" -f direct --events -o "$1/run.fnb" -- "$3" >/dev/null; echo $?; cat "$1"/*; ls -A "$1"')
    result = run("unshare", "--mount", "sh", "-c", script, "sh", tmp_path, FNBPF, shapes)
    if result.returncode:
        pytest.skip(f"cannot mount a small disk: {result.stderr}")
    assert result.stdout.split() == ["1", "earlier", "run.fnb"]
    assert re.search("cannot write .*run.fnb: No space left", result.stderr)


@pytest.mark.parametrize("budget", ["off", "5%"])
def test_an_interval_rewrites_a_whole_file_each_time(tmp_path, budget):
    path = tmp_path / "now.json"
    seen = []

    def has_grown_twice():
        if path.exists():
            calls = sum(root["calls"] for root in json.loads(path.read_text())["roots"])
            seen.extend([calls] if calls > max(seen, default=0) else [])
        return len(seen) > 2

    with waiting(program("server.c"), "forever") as target:
        release(target)
        with started(FNBPF, "-p", target.pid, "-f", "handle", "--budget", budget, "--interval", "50ms",
                     "-o", path) as tracer:
            wait_until(has_grown_twice)
            tracer.send_signal(signal.SIGINT)
            assert tracer.wait(timeout=200) == 0
    assert os.listdir(tmp_path) == ["now.json"]
    assert json.loads(path.read_text())["roots"][0]["calls"] >= seen[0]


def test_snapshots_do_not_change_the_final_report():
    often = trace("-f handle --interval 1ms", compile_source(SHOP), 50)
    counts = function_counts(often)
    assert [counts[name] for name in ("handle", "lookup", "pay", "write_receipt")] == [200, 400, 200, 4]
    assert often["locks"]["mutexes"][0]["acquired"] == 200
    assert often["reads"]["count"] == sum(paths(often, "reads").values())
    assert often["complete"]
