"""Programs in which other tracers attach and then see nothing."""

import json
import os
import shutil
import subprocess

import pytest

from support.programs import TESTS, program
from support.tracing import (FNBPF, attached, fnbpf, function_counts, paths, release, report_of, run,
                             trace, trace_events, waiting)

DIRECT = {"direct": 10, "direct/helper": 20, "direct/helper/leaf": 20, "direct/leaf": 10}
SERVED = {"handle": 50, "handle/leaf": 50}


def serve(target, options="-f handle"):
    with attached(target.pid, f"{options} --budget=off") as tracer:
        release(target)
        return report_of(tracer)


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_an_ifunc_as_root_is_the_code_that_runs(binding):
    shapes = program("shapes.c", f"gcc -O2 -fno-builtin -Wl,-z,{binding}")
    report = trace("-f library -f libc:strlen", shapes)
    assert paths(report)["library/strlen"] == 20


def test_a_function_with_two_versions_is_counted_once():
    report = trace("-f libc:pthread_cond_timedwait -D 0", program("locks.c"))
    assert sum(root["calls"] for root in report["roots"]) == 1


@pytest.mark.parametrize("kind", ["debuglink", "build-id", "mini", "debuginfod"])
def test_names_from_a_separate_debug_file(kind, tmp_path):
    shapes, debug = tmp_path / "shapes", tmp_path / "elsewhere/shapes.debug"
    debug.parent.mkdir()
    shutil.copy(program("shapes.c", "gcc -O2 -Wl,--build-id"), shapes)
    build_id = run("readelf", "-n", shapes).stdout.split("Build ID: ")[1].split()[0]
    run("objcopy", "--only-keep-debug", shapes, debug)
    run("strip", shapes)
    prefix, environment = [], dict(os.environ)
    if kind == "debuglink":
        run("objcopy", f"--add-gnu-debuglink={shutil.move(debug, tmp_path)}", shapes)
    elif kind == "mini":
        run("xz", debug)
        run("objcopy", "--add-section", f".gnu_debugdata={debug}.xz", shapes)
    elif kind == "build-id":
        folder = debug.parent / ".build-id" / build_id[:2]
        folder.mkdir(parents=True)
        debug.rename(folder / f"{build_id[2:]}.debug")
        prefix = ["unshare", "-m", "sh", "-c",
                  f'mount --bind {debug.parent} /usr/lib/debug && exec "$@"', "-"]
    else:
        (debug.parent / "buildid" / build_id).mkdir(parents=True)
        debug.rename(debug.parent / "buildid" / build_id / "debuginfo")
        environment |= {"DEBUGINFOD_URLS": f"file://{debug.parent}",
                        "DEBUGINFOD_CACHE_PATH": f"{tmp_path}/cache"}
    run(*prefix, FNBPF, "-f", "direct", "-o", tmp_path / "out.json", "--", shapes, env=environment)
    assert paths(json.loads((tmp_path / "out.json").read_text())) == DIRECT


def test_stripped_code_is_traced_by_offset(tmp_path):
    named = program("shapes.c")
    offsets = {name: f"shapes+{place.split(':')[1]}"
               for name, place in map(str.split, fnbpf("list", named).stdout.splitlines())}
    run("strip", "-o", tmp_path / "shapes", named)
    for root in ("direct", "cold", "table", "tails"):
        expected = {"/".join(offsets[name] for name in path.split("/")): calls
                    for path, calls in paths(trace(f"-f {root}", named)).items()}
        assert paths(trace(f"-f {offsets[root]}", tmp_path / "shapes")) == expected


def test_a_stripped_debian_binary():
    report = trace("-f execute_command_internal -D 1", "/usr/bin/bash", "-c", "for i in 1 2 3; do :; done")
    assert function_counts(report)["execute_command_internal"] >= 1
    assert function_counts(report)["run_pending_traps"] >= 1


def namesakes():
    second = program("namesakes.c", "gcc -O2 -c -DSECOND", "second.o")
    return program("namesakes.c", f"gcc -O2 {second}")


def test_two_static_functions_of_one_name_are_both_traced():
    roots = trace("-f twin", namesakes())["roots"]
    assert sorted(root["calls"] for root in roots) == [2, 4]
    assert roots[0]["offset"] != roots[1]["offset"]


def test_clones_are_traced_and_inlined_copies_are_listed():
    lines = (TESTS / "programs/namesakes.c").read_text().splitlines()
    line = lines.index("    sink = partly_inlined(argc);") + 1
    report = trace("-f partly_inlined -f cloned", namesakes())
    assert {root["function"].split(".")[0]: root["calls"] for root in report["roots"]} == {
        "partly_inlined": 1, "cloned": 1}
    assert "cloned.constprop" in " ".join(paths(report))
    assert report["notes"] == [
        f"partly_inlined is also inlined at namesakes.c:{line}, where it is not traced"]
    assert f"inlined at namesakes.c:{line + 1}" in fnbpf("-f", "wholly_inlined", "--", namesakes()).stderr


def test_a_binary_that_has_been_replaced(tmp_path):
    server = shutil.copy(program("server.c"), tmp_path)
    with waiting(server, "calls", 50) as target:
        os.unlink(server)
        shutil.copy(program("shapes.c"), server)
        assert paths(serve(target)) == SERVED


def test_a_binary_on_overlayfs_in_another_mount_namespace(tmp_path):
    for folder in ("lower", "empty", "merged"):
        (tmp_path / folder).mkdir()
    shutil.copy(program("server.c"), tmp_path / "lower")
    script = (f"cd {tmp_path} && mount -t overlay -o lowerdir=lower:empty overlay merged && "
              "exec merged/server calls 50")
    with waiting("unshare", "-m", "sh", "-c", script) as target:
        assert paths(serve(target)) == SERVED


def test_a_process_whose_main_thread_is_gone():
    with waiting(program("hazards.c"), "main_thread_gone") as target:
        assert paths(serve(target)) == {"handle": 5, "handle/leaf": 5}


def test_a_command_that_daemonises():
    assert paths(trace("-f handle", program("hazards.c"), "daemonises")) == {"handle": 5, "handle/leaf": 5}


def test_pids_are_those_of_the_tracers_namespace():
    text = run("unshare", "--pid", "--fork", "--mount-proc", FNBPF, "-f", "direct", "-n", 1, "--events",
               "--format=json", "--", program("shapes.c")).stdout
    pids = {json.loads(line).get("pid") for line in text.splitlines() if line.startswith("{")}
    assert pids == {None, 2}


def test_a_target_in_a_pid_namespace_of_its_own():
    with waiting(program("server.c"), "calls", 1) as first:
        outside = first.pid
    events, _ = trace_events("-f direct -n 1", "unshare", "--pid", "--fork", program("shapes.c"))
    assert min(event["pid"] for event in events if "pid" in event) > min(outside, 300)


def test_the_least_capabilities(open_folder):
    for path in (FNBPF, program("shapes.c")):
        shutil.copy(path, open_folder)
    capabilities = "+bpf,+perfmon"
    result = run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", f"--inh-caps={capabilities}",
                 f"--ambient-caps={capabilities}", open_folder / "fnbpf", "-f", "direct", "-o",
                 open_folder / "out.json", "--", open_folder / "shapes")
    assert result.returncode == 0, result.stderr
    assert paths(json.loads((open_folder / "out.json").read_text())) == DIRECT


def test_doctor():
    result = fnbpf("doctor", env=os.environ | {"FNBPF_DEBUG": "1"})
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    assert "a hit costs" in result.stdout and "FAILED" not in result.stdout


def test_doctor_without_privileges(open_folder):
    result = subprocess.run([shutil.copy(FNBPF, open_folder), "doctor"], user=65534, capture_output=True,
                            text=True, check=False)
    assert result.returncode == 1
    assert "FAILED   CAP_BPF" in result.stdout
