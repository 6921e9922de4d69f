"""MongoDB replica sets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from .servers import Mongo
from .servers.base import HOST
from .waiting import wait_until

only_on_request = pytest.mark.only_if(
    lambda config: config.getoption("stores") == ("mongodb",),
    reason="They start MongoDB servers of their own, and run in `make test-mongodb`.",
)


class ReplicaSet:
    """`with ReplicaSet(3) as rs:` has a primary by the time that the block starts."""

    def __init__(self, size=1):
        self.members = [Mongo("--replSet", "rs", "--oplogSize", "100") for _ in range(size)]
        self._hosts = [f"{HOST}:{member.port}" for member in self.members]
        self.url = f"mongodb://{','.join(self._hosts)}/jerb?replicaSet=rs"

    def primary(self):
        """The member that takes writes, once there is one."""
        return wait_until(self._find_primary, timeout=90, what="a primary")

    def drop_namespace(self, namespace):
        self.primary().drop_namespace(namespace)

    def __enter__(self):
        with ExitStack() as stack:
            for member in self.members:
                stack.callback(member.close)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Mongo.start, self.members))
            config = {
                "_id": "rs",
                "members": [{"_id": n, "host": host} for n, host in enumerate(self._hosts)],
                "settings": {"electionTimeoutMillis": 5000},
            }
            with self.members[0].connect() as client:
                client.admin.command("replSetInitiate", config)
            self.primary()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def _find_primary(self):
        from pymongo.errors import PyMongoError

        for member in self.members:
            if member.process is not None:
                with suppress(PyMongoError), member.connect() as client:
                    if client.admin.command("hello")["isWritablePrimary"]:
                        return member
        return None
