"""Jerb's own connections to one of the app's databases, for work outside the app's transactions."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from flask import Flask
from sqlalchemy import Engine, NullPool, event

from ...stores.connections import SPARE_LIFETIME
from ...stores.sql import app_transaction, own_connections

_MAX_CONNECTIONS = 4
#: A connection that has been idle for this many seconds is tested before it is used again.
_PING_AFTER = 0.1


class _Entry:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.close = own_connections.close_with(self, connection)
        self.used_at = time.monotonic()


class OwnPool:
    """Works with any driver that the app uses, which the store's pool does not.

    SQLAlchemy's pools are of no use here, because the app may listen to the events of them all.
    """

    def __init__(self, engine: Engine, app: Flask) -> None:
        self._engine = engine
        self._app = weakref.ref(app)
        # A SQLite file is quick to open, and must not be open during a fork. An app with NullPool
        # wants no idle connections at all.
        self._keeps = engine.dialect.name != "sqlite" and not isinstance(engine.pool, NullPool)
        self._reset()
        # A test fixture may drop the database next. The engine must not keep this pool alive.
        close = weakref.WeakMethod(self.close)
        event.listen(engine, "engine_disposed", lambda _: (alive := close()) and alive())

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._capacity = threading.Semaphore(_MAX_CONNECTIONS)
        self._lock = threading.Lock()
        #: The most recently used connection is last.
        self._idle: list[_Entry] = []
        self._has_timer = False

    @contextlib.contextmanager
    def connect(self) -> Iterator[Any]:
        """Lend a driver's connection, and commit at the end. After an error it is closed."""
        if self._pid != os.getpid():
            self._reset()
        with self._capacity:
            entry = self._reuse() or _Entry(own_connections.connect(self._engine, self._app()))
            try:
                self._begin(entry.connection)
                yield entry.connection
                self._engine.dialect.do_commit(entry.connection)
            except BaseException:
                entry.close()
                raise
            if self._keeps:
                self._keep(entry)
            else:
                entry.close()

    def close(self) -> None:
        """Close the idle connections. A later call opens new ones."""
        idle, self._idle = self._idle, []
        for entry in idle:
            entry.close()

    def _begin(self, connection: Any) -> None:
        """A serializable read of Jerb's tables would conflict with the app's next row in them."""
        dialect = self._engine.dialect
        if dialect.name == "postgresql" and not connection.autocommit:
            # With pg8000, a ping leaves a transaction open. The level is set for one transaction
            # only, since a pooler may give the server's connection to the app next.
            connection.rollback()
            sql = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
            app_transaction.execute(dialect, connection, sql)

    def _reuse(self) -> _Entry | None:
        dialect = self._engine.dialect
        with self._lock:
            entry = self._idle.pop() if self._idle else None
        if entry is not None and time.monotonic() - entry.used_at > _PING_AFTER:
            try:
                dialect.do_ping(entry.connection)
            except (dialect.loaded_dbapi.Error, OSError):
                entry.close()
                return self._reuse()
        return entry

    def _keep(self, entry: _Entry) -> None:
        entry.used_at = time.monotonic()
        with self._lock:
            self._idle.append(entry)
            if not self._has_timer:
                self._start_timer()

    def _start_timer(self) -> None:
        timer = threading.Timer(SPARE_LIFETIME, self._close_spares)
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # Python starts no thread while shutting down.
            timer.start()
            self._has_timer = True

    def _close_spares(self) -> None:
        # Under gevent, a timer survives a fork.
        if self._pid != os.getpid():
            return
        with self._lock:
            self._has_timer = False
            while self._idle and time.monotonic() - self._idle[0].used_at > SPARE_LIFETIME:
                self._idle.pop(0).close()
            if self._idle:
                self._start_timer()
