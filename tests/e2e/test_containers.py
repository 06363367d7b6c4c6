import json
import os
import re
import secrets
from pathlib import Path

import pytest

from support.containers import (build_layer, cgroup_mount, container, crun_container, entering, inside,
                                let_tracer_catch_up, move, own_cgroup, processes_in, tracing, until)
from support.programs import program
from support.tracing import code_of, fnbpf, paths, release, report_of, run, trace, waiting

ID = secrets.token_hex(32)
OTHER_ID = ID[:6] + ("1" if ID[6] == "0" else "0") + secrets.token_hex(32)[7:]
HANDLE = ["-f", "handle"]
STORAGE = "var/lib/containers/storage/overlay-containers"
TASKS = "run/containerd/io.containerd.runtime.v2.task"


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return build_layer(tmp_path_factory.mktemp("image") / "layer")


@pytest.fixture
def top():
    with own_cgroup() as cgroup:
        yield cgroup


@pytest.fixture(autouse=True)
def write_state(tmp_path, monkeypatch):
    """The runtimes' files that fnbpf sees are the ones written through this."""
    def write(path, state):
        file = tmp_path / "host" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(state if isinstance(state, str) else json.dumps(state))
        return file
    monkeypatch.setenv("FNBPF_HOST_ROOT", str(tmp_path / "host"))
    return write


def relative(cgroup):
    return str(cgroup.relative_to(cgroup_mount()))


def refusal(*target):
    result = fnbpf(*target, *HANDLE, "-d", "1ms")
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    return line


def pids_of(report):
    return sorted(process["pid"] for process in report["processes"])


def ledger_locks(report):
    return sorted((lock["pid"], lock["acquired"]) for lock in report["locks"]["mutexes"]
                  if lock["name"] == "ledger_lock")


def pids_traced(*target):
    with tracing(*target, *HANDLE, "--reads=off", "-d", "1ms") as tracer:
        return pids_of(report_of(tracer))


def pids_by_level(pid):
    return [int(word) for word in re.search("NSpid:(.*)", Path(f"/proc/{pid}/status").read_text())[1].split()]


def patched_files(pid, before):
    now = code_of(pid)
    names = {int(line.split("-")[0], 16): Path(line.split()[-1]).name
             for line in Path(f"/proc/{pid}/maps").read_text().splitlines()}
    return {names[start] for start in before if now[start] != before[start]}


def check_only_one_is_touched(mode, name, web, other):
    before = {box: code_of(box.init) for box in (web, other)}
    with tracing(*mode, "--container", name) as tracer:
        assert "libc.so.6" in patched_files(web.init, before[web])
        assert code_of(other.init) == before[other]
        release(other)
        assert other.wait() == 0
        release(web)
        report = report_of(tracer)
    assert web.wait() == 0
    assert report["target"]["name"] == name
    assert report["processes"] == [{"pid": web.init, "inner_pid": 1, "name": "tenant"}]
    assert ledger_locks(report) == [(web.init, 100)]


@pytest.mark.parametrize("mode", [HANDLE, ["locks"]], ids=["function", "locks"])
def test_a_container_on_the_same_layer_is_untouched(mode, top, layer, write_state):
    write_state(f"var/lib/docker/containers/{ID}/config.v2.json", {"Name": "/web"})
    with (container(top / f"docker-{ID}.scope", layer, "/tenant") as web,
          container(top / f"docker-{OTHER_ID}.scope", layer, "/tenant") as other):
        check_only_one_is_touched(mode, "web", web, other)


@pytest.mark.parametrize("mode", [HANDLE, ["locks"]], ids=["function", "locks"])
def test_the_same_with_crun(mode, layer, tmp_path, monkeypatch):
    monkeypatch.delenv("FNBPF_HOST_ROOT")
    with (crun_container("web", layer, tmp_path / "web") as web,
          crun_container("web2", layer, tmp_path / "web2") as other):
        assert "did you mean web or web2?" in refusal("--container", "webb")
        check_only_one_is_touched(mode, "web", web, other)


@pytest.mark.parametrize("mode", [HANDLE, ["locks"]], ids=["function", "locks"])
def test_processes_that_come_later_with_their_own_libc(mode, top, layer):
    with container(top, layer, "/tenant") as box, tracing(*mode, "--cgroup", top) as tracer:
        box.stdin.write("f")
        release(box)
        assert box.stdout.readline() == "ready\n"
        with (entering(box, top / "nested", "/musl-tenant") as entered,
              waiting(program("tenant.c")) as moved):
            move(moved.pid, top)
            let_tracer_catch_up(top)
            release(entered)
            assert entered.wait() == 0
            for process in box, box, moved:
                release(process)
            report = report_of(tracer)
    assert [count for _, count in ledger_locks(report)] == [100] * 4
    assert {"pid": moved.pid, "inner_pid": moved.pid, "name": "tenant"} in report["processes"]
    assert [process["name"] for process in report["processes"] if process["inner_pid"] != process["pid"]] == [
        "tenant", "tenant", "musl-tenant"]
    assert any("before their probes arrived" in note for note in report["notes"])


def test_the_trace_outlasts_the_first_process(top):
    with (waiting(*inside(top, program("tenant.c"))) as first,
          waiting(*inside(top, program("tenant.c"))) as second,
          tracing("--cgroup", top, *HANDLE) as tracer):
        release(first)
        first.wait()
        let_tracer_catch_up(top)
        release(second)
        assert paths(report_of(tracer))["handle"] == 200


def test_a_function_that_only_a_later_program_has(top):
    with (waiting(*inside(top, "sh", "-c", 'echo ready; read line; exec "$0"', program("tenant.c"))) as shell,
          tracing("--cgroup", top, "-f", "tenant.c:handle") as tracer):
        release(shell)
        assert shell.stdout.readline() == "ready\n"
        let_tracer_catch_up(top)
        release(shell)
        assert paths(report_of(tracer))["handle"] == 100


@pytest.mark.timed
def test_a_process_that_leaves_gets_its_code_back(top):
    (top / "outside").mkdir()
    with waiting(*inside(top / "box", program("tenant.c"), 2)):
        leaver = processes_in(top)[1]
        before = code_of(leaver)
        with tracing("--cgroup", top / "box", *HANDLE, "-D0") as tracer:
            assert code_of(leaver) != before
            move(leaver, top / "outside")
            until(lambda: code_of(leaver) == before)
            assert any(f"process {leaver} left" in note for note in report_of(tracer, True)["notes"])


def test_fnbpf_in_the_cgroup_leaves_itself_out(top):
    with (waiting(*inside(top, program("tenant.c"))) as target,
          tracing("--cgroup", top, *HANDLE, through=inside(top)) as tracer):
        release(target)
        assert pids_of(report_of(tracer)) == [target.pid]


def test_a_program_that_is_refused_does_not_fail_the_rest(top, tmp_path):
    marked = tmp_path / "gopher"
    assert run("objcopy", "--add-section", f".go.buildinfo={__file__}", program("tenant.c"),
               marked).returncode == 0
    with waiting(*inside(top, marked)):
        assert "gopher is a Go program" in refusal("--cgroup", top)
        with (waiting(*inside(top, program("tenant.c"))) as target,
              tracing("--cgroup", top, *HANDLE) as tracer):
            release(target)
            target.wait()
            report = report_of(tracer, interrupt=True)
    assert paths(report)["handle"] == 100
    assert any("gopher is a Go program" in note for note in report["notes"])


@pytest.mark.timed
def test_two_hundred_processes(top, layer):
    with container(top, layer, "/tenant", 200) as box, tracing("locks", "--cgroup", top) as tracer:
        pids = processes_in(top)
        inner = [pids_by_level(pid)[-1] for pid in pids]
        box.stdin.write("\n" * 199)
        release(box)
        report = report_of(tracer)
    assert pids_of(report) == pids
    assert sorted(process["inner_pid"] for process in report["processes"]) == sorted(inner)
    assert ledger_locks(report) == [(pid, 100) for pid in pids]


@pytest.mark.timed
@pytest.mark.parametrize("pid_namespace", ["host", "target"])
@pytest.mark.parametrize("option", ["--container", "--cgroup"])
def test_from_a_sidecar(pid_namespace, option, top, layer):
    cgroup = top / f"cri-containerd-{ID}.scope"
    # The end of the init would end a sidecar in its pid namespace, so another process does the work.
    with container(cgroup, layer, "/tenant") as box, entering(box, cgroup, "/tenant") as worker:
        joining = ["nsenter", "-t", box.init, "--pid"] if pid_namespace == "target" else []
        sidecar = inside(
            top / "side" / "car", *joining, "unshare", "--mount", "--cgroup", "sh", "-c",
            'mount -t proc proc /proc && mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh")
        name = ID[:12] if option == "--container" else f"/sys/fs/cgroup/{relative(cgroup)}"
        pids = processes_in(cgroup)
        if pid_namespace == "target":
            pids = [pid for outer in pids for pid in pids_by_level(outer)[len(pids_by_level("self")):]]
        with tracing(option, name, *HANDLE, "-n", 100, through=sidecar) as tracer:
            # In another namespace of the same depth, these have the pids of the target and of fnbpf.
            assert run("unshare", "--pid", "--fork", "sh", "-c", "/bin/true; " * 9).returncode == 0
            release(worker)
            report = report_of(tracer)
    assert pids_of(report) == sorted(pids)
    assert report["complete"], report["notes"]
    assert paths(report)["handle"] == 100


@pytest.mark.timed
@pytest.mark.parametrize("folder, file, state, name", [
    (f"docker/{ID}", "none", {}, ID),
    (f"libpod-{ID}.scope", f"{STORAGE}/volatile-containers.json", [{"id": ID, "names": ["web"]}], "web"),
    (f"crio-{ID}.scope", f"{STORAGE}/containers.json", [{"id": ID, "names": ["k8s_app_shop_default_7_0"]}],
     "shop/app"),
    (f"pod7.slice:cri-containerd:{ID}", f"{TASKS}/k8s.io/{ID}/config.json",
     {"annotations": {"io.kubernetes.cri.sandbox-name": "shop", "io.kubernetes.cri.container-name": "app"}},
     "app"),
    (f"cri-containerd-{ID}.scope", "none", {}, f"containerd://{ID}"),
    ("anywhere", "run/crun/web/status", '{"pid": PID, "cgroup-path": "/CGROUP"}', "web"),
    ("anywhere", "run/runc/web/state.json", '{"init_process_pid": PID, "limit": 18446744073709551615, '
     '"cgroup_paths": {"": "/sys/fs/cgroup/CGROUP"}}', "web"),
], ids=["docker", "podman", "cri-o", "containerd", "kubectl", "crun", "runc"])
def test_each_runtime(folder, file, state, name, top, write_state):
    with (waiting(*inside(top / folder / "container", program("tenant.c"), 2)) as target,
          waiting(*inside(top / f"libpod-conmon-{ID}.scope", program("tenant.c")))):
        if isinstance(state, str):
            state = state.replace("PID", str(target.pid)).replace("CGROUP", relative(top / folder))
        write_state(file, state)
        assert pids_traced("--container", name) == processes_in(top / folder)


@pytest.mark.timed
def test_ways_to_name_a_cgroup(top):
    cgroup = top / f"{ID[:8]}.service"
    with waiting(*inside(cgroup / "a" / "b", program("tenant.c"))) as target:
        for name in f"{relative(cgroup)}/", f"0::/{relative(cgroup)}", cgroup.name:
            assert pids_traced("--cgroup", name) == [target.pid]
        assert f"did you mean /{relative(cgroup)}?" in refusal("--cgroup", cgroup.name[:-1])


@pytest.mark.skipif("EMULATED" not in os.environ, reason="only a guest may be given a new v1 hierarchy")
def test_a_v1_hierarchy(tmp_path):
    mount = tmp_path / "v1"
    mount.mkdir()
    assert run("mount", "-t", "cgroup", "-o", "none,name=old", "none", mount).returncode == 0
    try:
        with waiting(*inside(mount / "docker" / ID / "nested", program("tenant.c"))) as target:
            assert "is the whole machine" in refusal("--cgroup", mount)
            for name in ("--container", ID[:12]), ("--cgroup", f"docker/{ID}"):
                assert pids_traced(*name) == [target.pid]
    finally:
        run("umount", mount)


def test_cgroups_that_are_refused(top):
    for whole in "/", "", "/sys/fs/cgroup", "0::/", cgroup_mount(), top / "..":
        assert "is the whole machine" in refusal("--cgroup", whole)
    assert "has no process" in refusal("--cgroup", top)
    assert "no such cgroup" in refusal("--cgroup", top / ID)


def test_containers_that_are_refused(top, write_state):
    for container_id, name in (ID, "/web"), (OTHER_ID, "/worker"), (ID[::-1], "/web-old"):
        write_state(f"var/lib/docker/containers/{container_id}/config.v2.json", {"Name": name})
    write_state("run/crun/shared/status", {"pid": os.getpid(), "cgroup-path": ""})
    write_state("run/crun/stale/status", {"pid": os.getpid(), "cgroup-path": f"/{relative(top)}"})
    write_state("run/crun/everything/status", {"pid": os.getpid(), "cgroup-path": "/"})
    write_state("run/crun/damaged/status", "[{")
    os.mkfifo(write_state("run/crun/pipe/config.json", {}).with_name("status"))
    with (waiting(*inside(top / "docker" / ID, program("tenant.c"))),
          waiting(*inside(top / "docker" / OTHER_ID, program("tenant.c")))):
        ambiguous = refusal("--container", ID[:6])
        assert f"{ID[:12]} (web)" in ambiguous and f"{OTHER_ID[:12]} (worker)" in ambiguous
        assert refusal("--container", "wroker").endswith("no such container: wroker; did you mean worker?")
        assert "web-old is not running" in refusal("--container", "web-old")
        assert f"no cgroup of its own; trace it with -p {os.getpid()}" in refusal("--container", "shared")
        for name in "stale", "everything":
            assert f"{name} is not running" in refusal("--container", name)
        for name in "docker", "damaged", "pipe":
            assert "no such container" in refusal("--container", name)


@pytest.mark.timed
def test_a_launched_command_lists_its_processes():
    report = trace("-f handle --reads=off", program("tenant.c"), 2, input="\n\n")
    assert [process["name"] for process in report["processes"]] == ["tenant"] * 2
    assert report["processes"][0]["pid"] == report["target"]["pid"]
