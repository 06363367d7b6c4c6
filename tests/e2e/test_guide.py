"""Runs the guide's commands. Every word that it shows must be in what they really print."""

import re
import shutil

import pytest

from support.containers import build_layer, container, own_cgroup
from support.programs import TESTS, compile_source
from support.tracing import FNBPF, run

CONTAINER_ID = "5a" * 32
NEXT_COMMAND = "-- next command --"


def sessions_of(*headings):
    """(command, shown output) in order."""
    sections = re.split(r"^## ", (TESTS.parent / "docs/guide.md").read_text(), flags=re.M)
    text = "".join(section for section in sections if section.startswith(headings))
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", blocks, flags=re.M)[1:]]


def follow(steps, folder):
    script = f"""set -e; PATH={FNBPF.parent}:$PATH; sudo() {{ "$@"; }}
        trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"""
    script += "".join(f"{command}\necho '{NEXT_COMMAND}'\n" for command, _ in steps)
    result = run("bash", "-c", script, cwd=folder)
    assert result.returncode == 0, result.stderr
    for (command, shown), printed in zip(steps, result.stdout.split(NEXT_COMMAND)[:-1], strict=True):
        assert [word for word in re.findall(r"[A-Za-z_]{4,}", shown) if word not in printed] == [], printed


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "build/examples").mkdir(parents=True)
    return shutil.copy(compile_source(TESTS.parent / "examples/shop.c"), tmp_path / "build/examples")


@pytest.mark.timed
def test_a_slow_request_and_a_footprint(shop, tmp_path):
    steps = sessions_of("Why is a request slow", "How much memory")
    assert len(steps) > 5
    follow(steps, tmp_path)
    assert (tmp_path / "slow.html").exists()


@pytest.mark.timed
def test_a_containers_locks(shop, tmp_path, monkeypatch):
    layer = build_layer(tmp_path / "layer")
    shutil.copy(shop, layer)
    shutil.copy("/bin/dash", layer)
    state = tmp_path / f"var/lib/docker/containers/{CONTAINER_ID}/config.v2.json"
    state.parent.mkdir(parents=True)
    state.write_text('{"Name": "/shop"}')
    monkeypatch.setenv("FNBPF_HOST_ROOT", str(tmp_path))
    steps = sessions_of("Which lock hurts")
    assert len(steps) > 1
    with own_cgroup() as top, container(top / f"docker-{CONTAINER_ID}.scope", layer, "/dash", "-c",
                                        "echo ready; exec /shop 1000000"):
        follow(steps, tmp_path)
