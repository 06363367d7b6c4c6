"""Runs the cmocka programs, which `make` builds with ASan and UBSan."""

import shutil
from pathlib import Path

import pytest

from support.programs import BUILD, program
from support.tracing import run


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("*_test.c")))
def test_unit(name):
    result = run(BUILD / "sanitized/tests/unit" / name)
    assert result.returncode == 0, result.stdout + result.stderr


def test_fuzzing_the_readers_and_the_planner(tmp_path):
    """Short and seeded. For more: build/fuzz FOLDER-OF-PROGRAMS."""
    for build in ("gcc -O2", "gcc -O2 -m32", "clang -O2 -fuse-ld=lld"):
        shutil.copy(program("shapes.c", build), tmp_path / build)
    shutil.copy(program("objects.cpp", "gcc -O2 -g1"), tmp_path)
    shutil.copy(program("fields.cpp"), tmp_path)
    result = run(BUILD / "fuzz", "-seed=1", "-runs=3000", "-timeout=60", tmp_path, cwd=tmp_path)
    assert result.returncode == 0, result.stderr[-4000:]
