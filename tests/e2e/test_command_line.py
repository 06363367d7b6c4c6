import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import time

import pytest

from support.programs import TESTS, compile_source, program
from support.tracing import (FNBPF, assert_balanced, attached, fnbpf, paths, release, run, started,
                             trace, trace_events, waiting)

NOBODY = 65534


@pytest.fixture
def shapes():
    return program("shapes.c")


def the_one_line(result, status):
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("fnbpf: ")
    return line


@pytest.mark.parametrize("arguments, complaint", [
    ("", "trace what?"),
    ("-p 1", "trace which function?"),
    ("-p x -f f", "-p takes the id"),
    ("-p 0 -f f", "-p takes the id"),
    ("-f f ./program", "after --"),
    ("-p 1 -f f -- true", "not both"),
    ("-f f -d soon -- true", "-d takes a time"),
    ("-f f -n 0 -- true", "-n takes a count"),
    ("-f f --reads=all -- true", "--reads takes"),
    ("-f f --format yaml -- true", "--format takes"),
    ("list", "list what?"),
])
def test_bad_usage(arguments, complaint):
    assert complaint in the_one_line(fnbpf(*arguments.split()), 2)


def test_not_root():
    with open(FNBPF, "rb") as executable:
        result = run(f"/proc/self/fd/{executable.fileno()}", "-f", "main", "--", "true",
                     user=NOBODY, cwd="/", pass_fds=[executable.fileno()])
    assert "sudo" in the_one_line(result, 1)


def test_no_such_process():
    assert "no such process: 4194304" in the_one_line(fnbpf("-p", 4194304, "-f", "main"), 1)


def test_no_such_command():
    assert "cannot run ./nowhere" in the_one_line(fnbpf("-f", "main", "--", "./nowhere"), 1)


@pytest.mark.parametrize("typed, meant", [("drect", "direct"), ("Fibonacci", "fibonacci"),
                                          ("middle", "tail_middle")])
def test_no_such_function(shapes, typed, meant):
    line = the_one_line(fnbpf("-f", typed, "--", shapes), 1)
    assert re.search(f"no such function.*did you mean {meant}", line)


def test_never_called():
    with waiting(program("server.c"), "forever") as target:
        result = fnbpf("-p", target.pid, "-f", "never_called", "-d", "0.1")
    assert result.returncode == 0
    assert "never_called was never called" in result.stderr


def test_not_an_elf_file(tmp_path, shapes):
    assert "not an ELF file" in the_one_line(fnbpf("list", __file__), 1)
    assert "not an ELF file" in the_one_line(fnbpf("list", tmp_path), 1)
    (tmp_path / "half").write_bytes(shapes.read_bytes()[:5000])
    assert "cut short" in the_one_line(fnbpf("list", tmp_path / "half"), 1)


def test_what_list_shows_can_be_traced(shapes):
    rows = [line.split() for line in fnbpf("list", shapes, "tail_").stdout.splitlines()]
    assert [name for name, _ in rows] == ["tail_last", "tail_middle"]
    assert paths(trace(f"-f {rows[1][1]} -D 0", shapes)) == {"tail_middle": 10}
    with waiting(program("server.c"), "forever") as target:
        assert "libc.so.6:0x" in fnbpf("list", "-p", target.pid, "usleep").stdout


@pytest.mark.parametrize("spelling", ["direct", "shapes:direct", "shapes.c:direct", "dir?ct",
                                      "programs/shapes.c:direct", " direct "])
def test_ways_to_name_a_c_function(shapes, spelling):
    assert paths(trace(["-f", spelling, "-D0"], shapes)) == {"direct": 10}


@pytest.mark.parametrize("spelling", ["geometry::Square::area", "geometry::Square::area(int) const",
                                      "geometry::Square::area( int )const", "*Square::area",
                                      "_ZNK8geometry6Square4areaEi"])
def test_ways_to_name_a_cpp_function(spelling):
    assert paths(trace(["-f", spelling], program("objects.cpp"))) == {
        "geometry::Square::area(int) const": 20}


def test_the_text_report_and_its_next_step():
    shop = compile_source(TESTS.parent / "examples/shop.c")
    text = fnbpf("-f", "handle", "--", shop, 100).stdout
    assert re.search(r"^handle  in shop \(\d+\) .* 400 calls", text, re.M)
    assert re.search(r"^ +800 .*─ lookup +shop.c:\d+$", text, re.M)
    assert re.search(r"^Reads .* catalogue \(static, 512 KiB\)", text, re.M)
    assert re.search(r"^Locks +till_lock  taken 400×", text, re.M)
    next_step = shlex.split(text.splitlines()[-1].removeprefix("Next: fnbpf"))
    assert re.search(r" [48]00 calls", fnbpf(*next_step).stdout)


def test_events_define_their_contexts_first(shapes):
    events, _ = trace_events("-f tails -f jumps_out", shapes)
    assert_balanced(events)
    defined = {None: None}
    for event in events:
        if event["event"] == "context":
            assert event["parent"] in defined
            defined[event["context"]] = event["function"]
        elif event["event"] != "read":
            assert defined[event["context"]] == event["function"]
    times = [event["time_ns"] for event in events if event["event"] in ("call", "return", "unwind")]
    assert times == sorted(times)
    assert sum(event["event"] == "unwind" for event in events) == 20


def test_events_as_text(shapes):
    lines = fnbpf("-f", "direct", "-n", 1, "-D", 1, "--events", "--", shapes).stdout.splitlines()
    assert [" ".join(line.split()[2:4]) for line in lines if re.search(" (call|return) ", line)] == [
        "call direct", "call helper", "return helper", "call helper", "return helper", "call leaf",
        "return leaf", "return direct"]


def test_a_slow_reader_of_a_launched_command_loses_nothing(shapes):
    with started(FNBPF, "-f", "recursion", "--events", "--", shapes) as tracer:
        time.sleep(1)
        text = tracer.stdout.read()
    assert text.count(" call other") == 100_000
    assert " lost " not in text


def test_a_reader_that_goes_away_ends_the_trace():
    with waiting(program("server.c"), "forever") as target:
        release(target)
        with attached(target.pid, "-f handle --events") as tracer:
            json.loads(tracer.stdout.readline())
            tracer.stdout.close()
            assert tracer.wait(timeout=60) == 0


def test_a_failed_run_leaves_the_output_file_alone(shapes, tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    old.write_text("earlier")
    for path in (old, new):
        assert fnbpf("-f", "drect", "-o", path, "--", shapes).returncode == 1
    assert old.read_text() == "earlier"
    assert not new.exists()


def test_a_full_disk_is_reported(shapes):
    result = fnbpf("-f", "direct", "-o", "/dev/full", "--", shapes)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_names_from_the_target_stay_text(shapes, tmp_path):
    renamed = tmp_path / "sha\x1b[2Jpes"
    shutil.copy(shapes, renamed)
    run("objcopy", "--redefine-sym", os.fsdecode(b'helper=he\x1b[31m"l\xff\xe2\x80\xaeper'), renamed)
    for arguments in (["-f", "direct", "--"], ["-f", "direct", "--events", "--"], ["list"]):
        result = fnbpf(*arguments, renamed)
        assert r'he\x1b[31m"l\xff\xe2\x80\xaeper' in result.stdout
        assert "\x1b" not in result.stdout + result.stderr
    assert r'direct/he\x1b[31m"l\xff\xe2\x80\xaeper' in paths(trace("-f direct", renamed))


def test_the_status_line_shows_on_a_terminal():
    terminal, other_end = pty.openpty()
    with waiting(program("server.c"), "forever") as target:
        release(target)
        subprocess.run([FNBPF, "-p", str(target.pid), "-f", "handle", "-d", "1"], check=True,
                       stdout=subprocess.DEVNULL, stderr=other_end)
    assert re.search(rb"\d s +[\d,]+ calls", os.read(terminal, 4096))
