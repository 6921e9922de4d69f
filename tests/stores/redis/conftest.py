from contextlib import closing

import pytest

from flask_jerb.stores.redis import RedisStore
from tests.support.servers import Redis


@pytest.fixture
def server():
    with Redis("--appendonly", "yes") as server:
        yield server


@pytest.fixture
def admin(server):
    with server.connect() as client:
        yield client


@pytest.fixture
def store(server):
    with closing(RedisStore(server.url)) as store:
        store.setup()
        yield store


def totals(store):
    return {count.status: count.total for count in store.count()}
