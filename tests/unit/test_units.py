"""Runs the cmocka programs, which `make` builds with ASan and UBSan."""

from pathlib import Path

import pytest

from support.programs import BUILD
from support.tracing import run


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("*_test.c")))
def test_unit(name):
    result = run(BUILD / "sanitized/tests/unit" / name)
    assert result.returncode == 0, result.stdout + result.stderr
