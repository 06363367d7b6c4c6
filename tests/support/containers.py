"""Containers out of namespaces, an overlay and a cgroup of the test's own, and real ones from crun."""

import contextlib
import json
import os
import secrets
import shutil
import time
from pathlib import Path

import pytest

from .programs import program
from .tracing import FNBPF, TIMEOUT, code_of, run, started, waiting

LIBRARIES = ["/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6", "/lib/ld-musl-x86_64.so.1"]


def until(condition):
    deadline = time.monotonic() + TIMEOUT / 5
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def build_layer(layer):
    """An image with its own copies of the C libraries."""
    for library in LIBRARIES:
        (layer / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, layer / library[1:])
    shutil.copy(program("tenant.c"), layer)
    shutil.copy(program("tenant.c", "musl-gcc -O2"), layer / "musl-tenant")
    (layer / "old").mkdir()
    return layer


def cgroup_mount():
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, folder, kind, options = line.split()[:4]
        if kind == "cgroup2" and "rw" in options.split(","):
            return Path(folder)
    return pytest.skip("needs a cgroup2 mount that can be written to")


def processes_in(cgroup):
    return sorted(int(pid) for procs in cgroup.rglob("cgroup.procs") for pid in procs.read_text().split())


def move(pid, cgroup):
    (cgroup / "cgroup.procs").write_text(str(pid))


@contextlib.contextmanager
def own_cgroup():
    """It is removed afterwards, with all that is below it."""
    top = cgroup_mount() / f"fnbpf-test-{secrets.token_hex(4)}"
    top.mkdir()
    try:
        yield top
    finally:
        (top / "cgroup.kill").write_text("1")
        until(lambda: "populated 0" in (top / "cgroup.events").read_text())
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)


def inside(cgroup, *command):
    cgroup.mkdir(parents=True, exist_ok=True)
    return ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', cgroup, *command]


@contextlib.contextmanager
def container(cgroup, layer, *command):
    """Its first process once that is ready, with `init` as its pid on the host."""
    script = """set -e; layer=$1; mount -t tmpfs none "$1/../scratch"; cd "$1/../scratch"; shift
        mkdir upper work root; mount -t overlay -o "lowerdir=$layer,upperdir=upper,workdir=work" none root
        cd root; PATH=$PATH:/usr/sbin pivot_root . old; exec "$@" """
    (layer.parent / "scratch").mkdir(exist_ok=True)
    with waiting("unshare", "--mount", "--pid", "--kill-child",
                 *inside(cgroup, "sh", "-c", script, "sh", layer, *command)) as process:
        process.init = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        yield process


def entering(box, cgroup, *command):
    """As `docker exec` does it."""
    return waiting(*inside(cgroup, "nsenter", "-t", box.init, "--mount", "--pid", "--root", *command))


@contextlib.contextmanager
def crun_container(name, layer, bundle):
    """The same from crun, which refuses a hybrid host. In a guest its state folder is the test's own."""
    if "EMULATED" not in os.environ:
        pytest.skip("crun is run only in the QEMU guests")
    for folder in "upper", "work", "root":
        (bundle / folder).mkdir(parents=True)
    (bundle / "config.json").write_text(json.dumps({
        "ociVersion": "1.0.0", "root": {"path": "root"},
        "process": {"args": ["/tenant"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                   {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}],
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "cgroup")]}}))
    mounted = run("mount", "-t", "overlay", "none", bundle / "root", "-o",
                  f"lowerdir={layer},upperdir={bundle}/upper,workdir={bundle}/work")
    assert mounted.returncode == 0, mounted.stderr
    try:
        with started("crun", "run", "--no-pivot", "--bundle", bundle, name) as process:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            process.init = json.loads(run("crun", "state", name).stdout)["pid"]
            yield process
    finally:
        run("crun", "delete", "--force", name)
        run("umount", "-l", bundle / "root")


@contextlib.contextmanager
def tracing(*arguments, through=(), **options):
    """fnbpf, once it says that it is tracing. `through` is a command that runs it."""
    with started(*through, FNBPF, *arguments, "--format=json", "--budget=off", **options) as tracer:
        said = ""
        while "Ctrl-C stops" not in (line := tracer.stderr.readline()):
            assert line, said
            said += line
        yield tracer


def let_tracer_catch_up(cgroup):
    """It has dealt with all that came before when two more processes, one after the other, have probes."""
    for _ in range(2):
        with waiting(program("server.c"), "calls", 0) as marker:
            before = code_of(marker.pid)
            move(marker.pid, cgroup)
            until(lambda: code_of(marker.pid) != before)
