"""Find the server that holds a namespace, and open connections to it."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import Any

from redis import Redis
from redis.cluster import RedisCluster
from redis.connection import AbstractConnection, SSLConnection
from redis.crc import key_slot
from redis.exceptions import RedisClusterException, RedisError
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from ...errors import ConfigError, StoreUnavailable
from ..base import DEADLINE
from .clients import Client, make_client, patience, read_url

FAILURES = (RedisError, RedisClusterException, OSError)
#: Seconds for which Sentinel's word on the primary is trusted, at least.
_TRUST = 0.25


class Server:
    """A client serves only as a pattern and a map.

    The connections are the store's own, so that the client's retries, timeouts and pool size
    have no say in whether a claim is sent twice or a call hangs.
    """

    def __init__(self, source: str | Client, key: str) -> None:
        if not isinstance(source, str | Redis | RedisCluster):
            raise ConfigError(
                "RedisStore takes a URL, a redis.Redis or a redis.RedisCluster, not"
                f" {type(source).__module__}.{type(source).__name__}. With Sentinel, pass"
                " sentinel.master_for(service)."
            )
        self._source = source
        self._key = key
        self._client = None if isinstance(source, str) else source
        self._map_is_stale = False
        self._watched: SentinelConnectionPool | None = None
        self._address: tuple[str, int] | None = None
        self._next_look = 0.0
        self.label = read_url(source).label if isinstance(source, str) else _label(source)

    def connect(self) -> AbstractConnection:
        """Open a connection to the primary."""
        pool = self._primary().connection_pool
        options: dict[str, Any] = {
            **pool.connection_kwargs,
            **patience(DEADLINE),
            "health_check_interval": 0,
        }
        connection: AbstractConnection = pool.connection_class(**options)
        connection.connect()  # type: ignore[no-untyped-call]
        if isinstance(pool, SentinelConnectionPool):
            self._watched, self._address = pool, _address(connection)
        return connection

    def has_left(self, connection: AbstractConnection) -> bool:
        """Whether Sentinel names another primary than the one at the end of this connection.

        After a planned failover the old one takes writes for ten more seconds, and loses them.
        """
        if (pool := self._watched) is None:
            return False
        if (started := monotonic()) >= self._next_look:
            self._next_look = started + DEADLINE
            with suppress(*FAILURES):
                self._address = pool.sentinel_manager.discover_master(pool.service_name)
            # Sentinels that are slow or down must not hold up a primary that works.
            self._next_look = started + max(_TRUST, 20 * (monotonic() - started))
        return _address(connection) != self._address

    def doubt(self) -> None:
        """Ask where the primary is before the next connection."""
        self._map_is_stale = True

    def unavailable(self, error: Exception) -> StoreUnavailable:
        """Say what went wrong, and what to do."""
        text = str(error)
        if isinstance(error, MasterNotFoundError):
            # Its text shows the Sentinels' clients, with their options.
            text = (
                "no Sentinel names a master. Unless a failover is under way, check their"
                " addresses, the service's name and sentinel_password."
            )
        elif "maxmemory" in text:
            text = "its memory is full. Raise maxmemory, or keep finished jobs for less long."
        return StoreUnavailable(f"Redis at {self.label} is unavailable: {text}")

    def close(self) -> None:
        """Close the client, unless it is the user's."""
        client = self._client
        if client is None or client is self._source:
            return
        self._client = None
        if isinstance(client, Redis) and isinstance(client.connection_pool, SentinelConnectionPool):
            for sentinel in client.connection_pool.sentinel_manager.sentinels:
                sentinel.close()
        client.close()

    def _primary(self) -> Redis:
        client = self._client
        if client is None:
            # A Cluster's nodes are asked in turn, so each gets a part of the deadline.
            client = self._client = make_client(str(self._source), timeout=DEADLINE / 5)
        elif self._map_is_stale and isinstance(client, RedisCluster):
            client.nodes_manager.initialize()
        self._map_is_stale = False
        if isinstance(client, RedisCluster):
            node = client.nodes_manager.get_node_from_slot(key_slot(self._key.encode()))
            return client.get_redis_connection(node)
        return client


def _address(connection: Any) -> tuple[str, int]:
    return connection.host, connection.port


def _label(client: Client) -> str:
    if isinstance(client, RedisCluster):
        return "redis+cluster://" + ",".join(sorted(client.nodes_manager.nodes_cache))
    pool = client.connection_pool
    options = pool.connection_kwargs
    if isinstance(pool, SentinelConnectionPool):
        return f"redis+sentinel:///{pool.service_name}/{options.get('db', 0)}"
    if "path" in options:
        return f"unix://{options['path']}"
    host, port = options.get("host", "localhost"), options.get("port", 6379)
    scheme = "rediss" if issubclass(pool.connection_class, SSLConnection) else "redis"
    return f"{scheme}://{host}:{port}/{options.get('db', 0)}"
