import pytest

from support.redis import redis_server


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server
