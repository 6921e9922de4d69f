"""Redis behind TLS, under Sentinel, and as a Cluster. Each is a context manager with a `url`."""

from contextlib import ExitStack
from urllib.parse import quote

import redis

from .certificates import self_signed
from .servers import Redis
from .servers.base import HOST, free_port
from .waiting import wait_until

PASSWORD = "s3cret/p@ss"
SENTINEL_PASSWORD = "s3cret-sentinel"
_LOGIN = f":{quote(PASSWORD, safe='')}@"


class GuardedRedis(Redis):
    """Asks for `PASSWORD`, and gives it to its primary."""

    @property
    def url(self):
        return f"redis://{_LOGIN}{HOST}:{self.port}/0"

    def command(self):
        return [
            *super().command(),
            *("--requirepass", PASSWORD, "--masterauth", PASSWORD),
            *("--repl-diskless-sync-delay", "0"),
        ]


class TlsRedis(GuardedRedis):
    """Speaks only TLS, with a certificate that it signed itself."""

    def __init__(self):
        super().__init__()
        self.certificate, self._key = self_signed(self.directory)

    @property
    def url(self):
        return f"rediss://{_LOGIN}{HOST}:{self.port}/0?ssl_ca_certs={self.certificate}"

    def command(self):
        return [
            *super().command(),
            *("--port", "0", "--tls-port", self.port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", self.certificate, "--tls-key-file", self._key),
        ]


class _Sentinel(Redis):
    def __init__(self, service, primary):
        super().__init__()
        self._config = self.directory / "sentinel.conf"
        self._config.write_text(
            f"bind {HOST}\nport {self.port}\nrequirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor {service} {HOST} {primary.port} 1\n"
            f"sentinel auth-pass {service} {PASSWORD}\n"
            f"sentinel down-after-milliseconds {service} 1500\n"
            f"sentinel failover-timeout {service} 5000\n"
        )

    @property
    def url(self):
        return f"redis://:{SENTINEL_PASSWORD}@{HOST}:{self.port}"

    def command(self):
        return [self.binary, self._config, "--sentinel"]


class _Group:
    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack.enter_context)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()


class SentinelSet(_Group):
    """A `primary`, a `replica` and one `sentinel`, so that no election can be tied."""

    service = "jobs"

    def __init__(self, database=1):
        self._database = database

    @property
    def url(self):
        return (
            f"redis+sentinel://{_LOGIN}{HOST}:{self.sentinel.port}/{self.service}/{self._database}"
            f"?sentinel_password={SENTINEL_PASSWORD}"
        )

    def wait_for_replica(self):
        """Return once the replica has every write made so far."""
        with self.primary.connect() as primary, self.replica.connect() as replica:
            offset = primary.info("replication")["master_repl_offset"]

            def has_caught_up():
                info = replica.info("replication")
                return info["master_link_status"] == "up" and info["slave_repl_offset"] >= offset

            wait_until(has_caught_up)

    def _start(self, enter):
        self.primary = enter(GuardedRedis())
        self.replica = enter(GuardedRedis("--replicaof", HOST, self.primary.port))
        self.wait_for_replica()
        self.sentinel = enter(_Sentinel(self.service, self.primary))
        with self.sentinel.connect() as client:
            wait_until(
                lambda: any(
                    replica.get("master-link-status") == "ok"
                    for replica in client.sentinel_slaves(self.service)
                ),
                what="the Sentinel to find the replica",
            )


class _Node(GuardedRedis):
    # The bus listens 10,000 ports higher, since Redis 6.2 has no setting for it.
    def __init__(self):
        super().__init__("--cluster-enabled", "yes")
        while self.port >= 22000:
            self.port = free_port()


class Cluster(_Group):
    """Three primaries, in `nodes`."""

    @property
    def url(self):
        return f"redis+cluster://{_LOGIN}" + ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def _start(self, enter):
        self.nodes = [enter(_Node()) for _ in range(3)]
        self.clients = [
            enter(redis.Redis(HOST, node.port, password=PASSWORD, decode_responses=True))
            for node in self.nodes
        ]
        for number, client in enumerate(self.clients):
            slots = range(16384 * number // 3, 16384 * (number + 1) // 3)
            client.execute_command("CLUSTER", "ADDSLOTS", *slots)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, client in enumerate(self.clients):
            client.execute_command("CLUSTER", "MEET", HOST, self.nodes[number - 1].port)
        wait_until(
            lambda: all(
                "cluster_state:ok" in client.execute_command("CLUSTER", "INFO")
                for client in self.clients
            ),
            what="the Cluster to form",
        )
