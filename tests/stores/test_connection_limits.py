"""Servers that allow few connections."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from flask_jerb import StoreUnavailable
from flask_jerb.stores.mongodb import MongoStore
from flask_jerb.stores.redis import connections as redis_connections
from flask_jerb.stores.sql import connections as sql_connections
from flask_jerb.stores.urls import open_store
from tests.support.backends import SERVER_TYPES, Backend
from tests.support.project import Project
from tests.support.replica_set import only_on_request
from tests.support.servers import Mongo, Redis
from tests.support.waiting import wait_until

limiting_stores = pytest.mark.stores("postgresql", "mariadb", "redis")


class LimitedPostgres:
    """An account whose connections the test can limit and count."""

    refusal = "too many connections"

    def __init__(self, backend, admin):
        self.admin, self.name = admin, backend.namespace
        self.url = backend.url.replace("postgres@", f"{self.name}@")
        admin.execute(f"CREATE ROLE {self.name} LOGIN")
        admin.execute(f"GRANT CREATE ON SCHEMA public TO {self.name}")

    def allow(self, count):
        self.admin.execute(f"ALTER ROLE {self.name} CONNECTION LIMIT {count}")

    def count(self):
        sql = "SELECT 1 FROM pg_stat_activity WHERE usename = %s"
        return self.admin.execute(sql, [self.name]).rowcount


class LimitedMariaDB:
    refusal = "max_user_connections"

    def __init__(self, backend, admin):
        self.cursor, self.name = admin.cursor(), backend.namespace
        self.url = backend.url.replace("root@", f"{self.name}@")
        self.cursor.execute(f"CREATE USER {self.name}@localhost")
        self.cursor.execute(f"GRANT ALL ON jerb.* TO {self.name}@localhost")

    def allow(self, count):
        self.cursor.execute(f"ALTER USER {self.name}@localhost WITH MAX_USER_CONNECTIONS {count}")

    def count(self):
        sql = "SELECT 1 FROM information_schema.processlist WHERE user = %s"
        return self.cursor.execute(sql, [self.name])


class LimitedRedis:
    refusal = "max number of clients"

    def __init__(self, backend, admin):
        self.admin, self.name, self.url = admin, backend.namespace, backend.url

    def allow(self, count):
        self.admin.config_set("maxclients", count + 1)  # The test's own connection counts too.

    def count(self):
        return len(self.admin.client_list()) - 1


@pytest.fixture
def limited(store_kind, shared_server):
    kinds = {"postgresql": LimitedPostgres, "mariadb": LimitedMariaDB, "redis": LimitedRedis}
    with ExitStack() as stack:
        # Redis has one limit for the whole server, which other tests must not meet.
        if store_kind == "redis":
            server = stack.enter_context(Redis())
        else:
            server = shared_server(SERVER_TYPES[store_kind])
        backend = Backend.on_server(store_kind, server)
        stack.callback(server.drop_namespace, backend.namespace)
        limited = kinds[store_kind](backend, stack.enter_context(server.connect()))
        yield limited
        limited.allow(100)


@pytest.fixture
def store(limited, tmp_path):
    with closing(open_store(limited.url, limited.name, str(tmp_path))) as store:
        store.setup()
        yield store


def call_from_threads(store):
    with ThreadPoolExecutor(6) as threads:
        assert not any(threads.map(lambda _: store.count(), range(120)))


@limiting_stores
def test_calls_share_the_only_connection_allowed_and_the_log_says_why(limited, store, caplog):
    limited.allow(1)

    def refused():
        call_from_threads(store)
        return limited.refusal in caplog.text

    wait_until(refused)
    assert caplog.text.count("refused another connection") == 1


@limiting_stores
def test_spare_connections_are_closed(limited, store, monkeypatch):
    wait_until(lambda: call_from_threads(store) or limited.count() > 1)
    for module in (sql_connections, redis_connections):
        monkeypatch.setattr(module, "SPARE_LIFETIME", 0.1)
    wait_until(lambda: store.now() and limited.count() == 1)


@pytest.mark.stores("postgresql", "redis")
def test_waiting_for_work_does_not_take_the_last_connection(limited, store):
    store.close()
    wait_until(lambda: limited.count() == 0)
    limited.allow(1)
    with suppress(StoreUnavailable):
        store.wait(0.01)
    assert store.count() == []


@pytest.mark.stores("postgresql", "redis")
def test_a_starved_worker_process_says_why_and_needs_only_one_connection(limited, tmp_path):
    config = {"JERB_URL": limited.url, "JERB_NAMESPACE": limited.name}
    with closing(Project(tmp_path, config)) as project:
        app = project.write("""
            from flask_jerb import signals

            @signals.worker_started.connect
            def wait_for_the_limit(app):
                jerb.store.close()
                log("started")
                gate("limited")

            @jerb.job
            def work(): ...
        """)
        job = app.work.delay()
        worker = project.worker()
        project.wait_for("started")
        limited.allow(1)
        project.open("limited")
        worker.says(limited.refusal)
        # One each for this process, the supervisor and the worker process.
        limited.allow(3)
        job.wait(60)


def test_a_redis_that_crashes_during_the_handshake_is_not_said_to_be_full(tmp_path):
    def crash(listener):
        with listener.accept()[0] as connection:
            listener.close()
            # Closing a socket that has unread data resets the connection, as a crash does.
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as threads:
        listener.settimeout(30)
        url = f"redis://127.0.0.1:{listener.getsockname()[1]}"
        threads.submit(crash, listener)
        with (
            closing(open_store(url, "jerb", str(tmp_path))) as store,
            pytest.raises(StoreUnavailable, match="Connection refused"),
        ):
            store.count()


@only_on_request
@pytest.mark.stores("mongodb")
def test_mongodb_errors_name_the_connection_limit(store_kind):
    with Mongo("--maxConns", "5") as server, ExitStack() as stack:
        with pytest.raises(StoreUnavailable, match="maxIncomingConnections"):
            for _ in range(6):
                stack.enter_context(closing(MongoStore(server.url))).now()
