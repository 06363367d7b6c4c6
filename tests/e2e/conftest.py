import tempfile
from pathlib import Path

import pytest

from support.redis import redis_server


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture
def open_folder():
    """One that every user can write to."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)
