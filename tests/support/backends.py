"""The kinds of store that tests run on."""

import uuid
from dataclasses import dataclass, field

from .servers import MariaDB, Mongo, MySQL, Postgres, Redis, Server

SERVER_TYPES = {
    "sqlite": None,
    "postgresql": Postgres,
    "psycopg2": Postgres,
    "mariadb": MariaDB,
    "mysql": MySQL,
    "redis": Redis,
    "mongodb": Mongo,
}
ALL_KINDS = tuple(SERVER_TYPES)
DEFAULT_KINDS = ("sqlite", "postgresql", "mariadb", "redis")
# These may run under emulation, where a second copy of the server is costly.
HEAVY_KINDS = ("mysql", "mongodb")


@dataclass
class Backend:
    """Where one test keeps its jobs."""

    kind: str
    url: str
    server: Server | None = field(default=None, repr=False)
    namespace: str = field(default_factory=lambda: f"t{uuid.uuid4().hex[:10]}")

    @classmethod
    def in_directory(cls, directory):
        return cls("sqlite", f"sqlite:///{directory / 'jobs.sqlite'}")

    @classmethod
    def on_server(cls, kind, server):
        url = server.url.replace("+psycopg:", "+psycopg2:") if kind == "psycopg2" else server.url
        return cls(kind, url, server)

    @property
    def config(self):
        return {"JERB_URL": self.url, "JERB_NAMESPACE": self.namespace}
