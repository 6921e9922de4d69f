"""Making the app's database drivers wait without blocking the other jobs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import gevent
from gevent.monkey import get_original
from sqlalchemy import Engine, QueuePool, event

from ...compat import green_libraries, sqlalchemy_engine
from ...core.state import AppState

#: Seconds that a statement waits for a lock in SQLite, unless the app's own timeout is longer. The
#: driver's default of 5 is too short, because all the jobs of a worker may wait for the same lock.
_MIN_LOCK_WAIT = 30.0
_BUSY = ("SQLITE_BUSY", "SQLITE_BUSY_RECOVERY")
#: Seconds for which a connection that does not fit in its pool stays open.
_OVERFLOW_LIFETIME = 1.0
_thread_id = get_original("_thread", "get_ident")
#: The engines that already wait for locks in Python.
_sqlite_engines: WeakSet[Engine] = WeakSet()


def make_cooperative(state: AppState) -> None:
    """Set up the app's database engines for use by many greenlets."""
    engines = state.engines().values()
    green_libraries.install()
    for engine in engines:
        _keep_overflow_connections(engine)
        event.listen(engine, "engine_disposed", _keep_overflow_connections)
        if engine.dialect.driver == "pysqlite" and engine not in _sqlite_engines:
            _sqlite_engines.add(engine)
            _SQLiteLockWait(engine)


def _keep_overflow_connections(engine: Engine) -> None:
    """Keep the pool's overflow connections open briefly, for the jobs that start next.

    SQLAlchemy closes a connection that comes back to a full pool. Jobs tend to end together, so it
    would close several just before the next jobs open as many, at up to 20 ms each.
    """
    home = os.getpid(), _thread_id()

    def on_return(pool: sqlalchemy_engine.PoolReturns, connection: Any) -> None:
        # Another thread, or a forked child, may have no event loop to run the greenlet.
        if pool.full and (os.getpid(), _thread_id()) == home:
            gevent.spawn(wait_for_room, pool, connection)
        else:
            pool.default(connection)

    def wait_for_room(pool: sqlalchemy_engine.PoolReturns, connection: Any) -> None:
        # Closing the connection in a forked child would close it for the parent too.
        if not pool.put(connection, _OVERFLOW_LIFETIME) and os.getpid() == home[0]:
            pool.default(connection)

    if type(engine.pool) is QueuePool:
        sqlalchemy_engine.PoolReturns(engine.pool, on_return)


class _SQLiteLockWait:
    """Waits for locks in Python. SQLite's own wait would block the greenlet that holds the lock."""

    def __init__(self, engine: Engine) -> None:
        self._seconds = _MIN_LOCK_WAIT
        # Importing sqlite3 here would cost a megabyte in every worker that uses another database.
        self._error = engine.dialect.loaded_dbapi.OperationalError
        event.listen(engine, "checkout", self._on_checkout)
        # The connections that Jerb opens for the outbox and for steps are never checked out.
        event.listen(engine, "connect", self._disable_busy_timeout)
        sqlalchemy_engine.wrap_driver_calls(engine, self._retry_while_locked)

    def _on_checkout(self, connection: Any, entry: Any, proxy: Any) -> None:
        if "jerb_no_wait" not in entry.info:
            self._disable_busy_timeout(connection, entry)
            entry.info["jerb_no_wait"] = True

    def _disable_busy_timeout(self, connection: Any, entry: Any) -> None:
        # The app may have set the timeout in the URL, in `connect_args` or with a pragma.
        [(milliseconds,)] = connection.execute("PRAGMA busy_timeout").fetchall()
        self._seconds = max(self._seconds, milliseconds / 1000)
        connection.execute("PRAGMA busy_timeout = 0").close()

    def _retry_while_locked(self, call: Callable[..., None]) -> Callable[..., None]:
        def retrying(*args: Any, **kwargs: Any) -> None:
            started = time.monotonic()
            while True:
                try:
                    return call(*args, **kwargs)
                except self._error as error:
                    waited = time.monotonic() - started
                    # A stale snapshot has a different error code, and waiting would not fix it.
                    if error.sqlite_errorname not in _BUSY or waited > self._seconds:
                        raise
                    time.sleep(min(0.001 + waited / 20, 0.02))

        return retrying
