import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import redis

from .processes import is_alive
from .proxy import Proxy
from .servers import PgBouncer, Postgres, Redis
from .waiting import wait_until


@pytest.mark.stores("postgresql", "mariadb", "redis")
def test_server_comes_back_after_a_crash(own_backend):
    server = own_backend.server
    server.freeze()
    server.kill()
    with pytest.raises(Exception, match="refused"):
        server.ping()
    server.start()
    server.ping()


def test_pgbouncer_reaches_its_postgres(shared_server):
    postgres = shared_server(Postgres)
    with PgBouncer(postgres) as pooler, pooler.connect() as connection:
        assert connection.execute("SHOW port").fetchone() == (str(postgres.port),)


@pytest.mark.stores("redis")
def test_proxy_delivers_the_request_and_loses_one_reply(backend):
    with Proxy(backend.server) as proxy, redis.Redis.from_url(proxy.url) as client:
        dropped = proxy.drop_reply_to(b"INCR")
        with pytest.raises(redis.ConnectionError):
            client.incr(backend.namespace)
        assert dropped.is_set()
        assert client.incr(backend.namespace) == 2


def test_frozen_server_does_not_outlive_a_killed_owner(shared_server):
    shared_server(Redis)  # Skips if there is none.
    script = (
        "from tests.support.servers import Redis\n"
        "server = Redis().start(); server.freeze()\n"
        "print(server.process.pid, server.directory, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        pid, directory = owner.stdout.readline().strip().split(maxsplit=1)
        server = psutil.Process(int(pid))
        owner.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(server), what="the server to die")
    wait_until(lambda: not Path(directory).exists(), what="its files to go")
