"""The interface for connections, and the connection pool for PostgreSQL and MySQL."""

from __future__ import annotations

import os
import selectors
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, cast

import sqlalchemy as sa
from flask import Flask

from ...compat.psycopg import is_lent_by_pool
from ...errors import ConfigError
from ..base import DEADLINE
from ..connections import SPARE_LIFETIME, Refusals
from . import own_connections

T = TypeVar("T")
Row = tuple[Any, ...]

MAX_CONNECTIONS = 8
#: After the server refuses a connection, a process that has other connections does not ask for a
#: new one for this many seconds.
_REFUSAL_PAUSE = 2.0
#: Seconds between two checks for a statement or a connection attempt that is overdue.
_STEP = 0.25


class Connection(Protocol):
    """A database connection in autocommit mode. Statements use ``%s`` placeholders."""

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        """Run a statement, and return its rows."""

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        """Run a statement, and return the number of rows that it changed."""


class Pool(Protocol):
    """Gives each call a connection that no other call is using."""

    def run(self, work: Callable[..., T], args: tuple[Any, ...], started: float) -> T:
        """Call ``work(connection, *args)``, and roll back if the call raises.

        :param started: The monotonic time from which the caller's deadline is counted.
        """

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""


def placeholders(count: int) -> str:
    """Return ``count`` placeholders, separated by commas."""
    return ("%s," * count)[:-1]


class AppConnection:
    """Runs the store's statements on the app's SQLAlchemy connection, in its transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return [tuple(row) for row in self._execute(sql, params)]

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        return self._execute(sql, params).rowcount

    def _execute(self, sql: str, params: Sequence[object]) -> sa.CursorResult[Any]:
        if self._connection.dialect.paramstyle == "qmark":
            sql = sql.replace("%s", "?")
        return self._connection.exec_driver_sql(sql, tuple(params))


class ServerTimeout(TimeoutError):
    """The server did not answer before the deadline."""

    def __init__(self) -> None:
        super().__init__(f"it did not answer within {DEADLINE:g} s")


class ServerConnection:
    """A driver's connection, with a duplicate of its socket that the watchdog can shut down."""

    def __init__(self, raw: Any, descriptor: int) -> None:
        self.raw = raw
        self.cursor = raw.cursor()
        self.socket = socket.socket(fileno=socket.dup(descriptor))
        #: How many seconds the current statement has waited for an answer.
        self.waited = 0.0
        self.deadline = DEADLINE
        self.used_at = time.monotonic()
        self.close = own_connections.close_with(self, raw, self.socket)

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        self.write(sql, params)
        return list(self.cursor.fetchall())

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        self.waited = 0.0
        self.cursor.execute(sql, tuple(params) or None)
        return int(self.cursor.rowcount)

    def readable(self, timeout: float) -> bool:
        return self.wait_for(selectors.EVENT_READ, timeout)

    def wait_for(self, events: int, timeout: float | None = None) -> bool:
        """Wait until the socket is ready for one of the events, and return whether it is."""
        # Windows has no poll(). Elsewhere, select() fails in a process with many open files.
        with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
            selector.register(self.socket, events)
            return bool(selector.select(timeout))


C = TypeVar("C", bound=ServerConnection)


class ServerPool(Generic[C]):
    """A process's connections to a database server.

    No driver has a timeout that works in every situation. A watchdog thread therefore shuts down
    the socket of any connection that waits too long for an answer.
    """

    def __init__(self, engine: sa.Engine, make: Callable[[Any], C]) -> None:
        self._engine = engine
        self._make = make
        self.refusals = Refusals()
        #: Returns the app whose context the engine's listeners get, if there is one.
        self.app: Callable[[], Flask | None] = lambda: None
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        #: The most recently used connection is last in the list and is reused first. Spare
        #: connections thus stay idle, and can be closed.
        self._idle: list[C] = []
        #: The finalizer of each pooled connection. It is ``alive`` until the connection is closed.
        self._opened: set[weakref.finalize[Any, Any]] = set()
        self._refused_at = -_REFUSAL_PAUSE
        self._turn_lock = threading.Lock()
        self._busy: set[C] = set()
        self._capacity = threading.Semaphore(MAX_CONNECTIONS)
        self._watchdog_lock = threading.Lock()
        self._timed_out_at = 0.0

    def run(self, work: Callable[..., T], args: tuple[Any, ...], started: float) -> T:
        if self._pid != os.getpid():
            self._reset()
        with self._capacity:
            # If another call timed out while this one waited for a connection, fail now instead of
            # waiting for a second timeout.
            if started < self._timed_out_at:
                raise ServerTimeout
            connection = self._take(started)
            result = self.use(connection, work, *args)
            self._idle.append(connection)
            return result

    def use(self, connection: C, work: Callable[..., T], *args: Any) -> T:
        """Call ``work(connection, *args)`` with a deadline. Errors close the connection."""
        connection.waited = 0.0
        try:
            self._busy.add(connection)
            if self._watchdog_lock.acquire(blocking=False):
                threading.Thread(
                    target=self._watch, args=[self._watchdog_lock], daemon=True
                ).start()
            return work(connection, *args)
        except BaseException as error:
            connection.close()
            if isinstance(error, Exception) and connection.waited >= connection.deadline:
                self._timed_out_at = time.monotonic()
                raise ServerTimeout from error
            raise
        finally:
            self._busy.discard(connection)
            connection.used_at = time.monotonic()

    def connect(self) -> C:
        """Open a connection in a thread, and abandon the thread if the server does not answer."""
        made: list[C | BaseException] = []

        def run() -> None:
            try:
                made.append(self._open())
            except BaseException as error:
                made.append(error)

        (thread := threading.Thread(target=run, daemon=True)).start()
        for _ in range(int(DEADLINE / _STEP)):
            thread.join(_STEP)
            if not thread.is_alive():
                if isinstance(made[0], BaseException):
                    # Remove the error from the list. Otherwise the error and its traceback's
                    # frames would form a reference cycle.
                    raise cast(BaseException, made.pop())
                return made[0]
        self._timed_out_at = time.monotonic()
        raise ServerTimeout

    def close(self) -> None:
        while self._idle:
            with suppress(IndexError):
                self._idle.pop().close()

    def _take(self, started: float) -> C:
        """Reuse or open a connection. If the server refuses a new one, wait for one in the pool."""
        deadline = started + DEADLINE
        refused_recently = time.monotonic() - self._refused_at < _REFUSAL_PAUSE
        connection = self._wait_for_idle(deadline) if refused_recently else self._pop_idle()
        if connection is not None:
            return connection
        try:
            connection = self.connect()
        except ServerTimeout:
            raise
        except Exception as error:
            # PostgreSQL's drivers give no error code for a refused connection, so any error may
            # mean that the connection limit is reached. If the server is down instead, the pool's
            # other connections fail too, which ends the wait.
            self._refused_at = time.monotonic()
            if (connection := self._wait_for_idle(deadline)) is None:
                raise
            self.refusals.warn(error)
        self._opened.add(connection.close)
        self._forget_closed()
        return connection

    def _wait_for_idle(self, deadline: float) -> C | None:
        # The lock makes callers take turns. Without it, a thread that has just returned a
        # connection could take it straight back and starve the others.
        with self._turn_lock:
            while (connection := self._pop_idle()) is None:
                self._forget_closed()
                if time.monotonic() > deadline or not self._opened:
                    break
                time.sleep(0.001)
            return connection

    def _forget_closed(self) -> None:
        self._opened -= {close for close in self._opened.copy() if not close.alive}

    def _pop_idle(self) -> C | None:
        with suppress(IndexError):
            while connection := self._idle.pop():
                # An idle connection becomes readable only when the server has closed it. The check
                # is skipped for a connection that was used a moment ago.
                if time.monotonic() - connection.used_at < 0.02 or not connection.readable(0):
                    return connection
                connection.close()
        return None

    def _close_spares(self) -> None:
        """Close the connections that have long been idle, except the one that was used last."""
        for connection in self._idle[:-1]:
            if time.monotonic() - connection.used_at > SPARE_LIFETIME:
                # `remove` fails if another thread has just taken the connection.
                with suppress(ValueError):
                    self._idle.remove(connection)
                    connection.close()

    def _open(self) -> C:
        raw = own_connections.connect(self._engine, self.app())
        try:
            if is_lent_by_pool(raw):
                raise ConfigError(
                    "The engine's creator lends connections from the app's own pool. The job store"
                    " would change their settings, so it needs its own: set JERB_URL."
                )
            self._engine.dialect.set_isolation_level(raw, "AUTOCOMMIT")
            return self._make(raw)
        except BaseException:
            raw.close()
            raise

    def _watch(self, held: threading.Lock) -> None:
        """Run the watchdog, which times out statements and closes spare connections.

        The thread holds the lock ``held`` while it runs, and exits when the pool has been idle for
        a while.
        """
        # Time is counted in steps and not read from a clock, so that time during which this
        # process was suspended does not count against the server.
        idle_for = 0.0
        while held is self._watchdog_lock:
            time.sleep(_STEP)
            idle_for = 0.0 if self._busy else idle_for + _STEP
            for connection in list(self._busy):
                connection.waited += _STEP
                if connection.waited >= connection.deadline:
                    with suppress(OSError):
                        connection.socket.shutdown(socket.SHUT_RDWR)
            self._close_spares()
            if idle_for > 2 * SPARE_LIFETIME:
                held.release()
                if not self._busy or not held.acquire(blocking=False):
                    return


class Notifier:
    """Sends the statement that wakes workers, and merges requests that come in quick succession.

    Every request is followed by a notification within a few milliseconds, or within
    ``LONGEST_PAUSE`` while the app commits hundreds of jobs a second. Failures are ignored,
    because the jobs are stored already and workers also poll.
    """

    #: The shortest time between two notifications from one process, in seconds.
    INTERVAL = 0.004
    #: The thread pauses this long for each request that its last notification answered. So the
    #: pause grows only while requests come more often than this.
    PAUSE_PER_REQUEST = 0.003
    LONGEST_PAUSE = 0.025
    #: If a notification takes longer, as over a network, callers leave the next one to the thread.
    SLOW = 0.001

    def __init__(self, pool: Pool, statement: str) -> None:
        self._pool = pool
        self._statement = statement
        self._pending = False
        #: How many requests without a connection have come since the last notification.
        self._requests = 0
        self._sent_at = 0.0
        self._is_slow = False
        self._thread: threading.Thread | None = None
        self._pid = 0

    def request(self, connection: Connection | None = None) -> None:
        """Notify on the connection, or from a thread if that would be too soon or too slow."""
        is_due = time.monotonic() >= self._sent_at + self.INTERVAL
        if connection is not None and is_due and not self._is_slow:
            with suppress(Exception):
                self._send(connection)
            return
        if connection is None:
            self._requests += 1
        self._pending = True
        if self._running_thread() is None:
            # The thread is not a daemon, so that a script does not exit before it has notified.
            thread = threading.Thread(target=self._run, name="jerb-notifier", daemon=False)
            self._thread, self._pid = thread, os.getpid()
            try:
                thread.start()
            except RuntimeError:
                # Python starts no thread while it is shutting down.
                self._send_from_pool()

    def flush(self) -> None:
        """Wait until the notification that is pending has been sent."""
        if thread := self._running_thread():
            thread.join(DEADLINE)

    def _running_thread(self) -> threading.Thread | None:
        thread = self._thread
        return thread if thread and self._pid == os.getpid() and thread.is_alive() else None

    def _run(self) -> None:
        backoff = 0.0
        while True:
            # The thread waits for longer than the interval. In a busy process, a caller that has a
            # connection then usually notifies first, and the pool needs no further connection.
            pause = self._sent_at + max(1.5 * self.INTERVAL, backoff) - time.monotonic()
            if pause > 0:
                time.sleep(pause)
            elif self._pending:
                backoff = min(self._requests * self.PAUSE_PER_REQUEST, self.LONGEST_PAUSE)
                self._send_from_pool()
            else:
                # The thread ends only after an idle pause, since starting another is expensive.
                break
        self._thread = None
        # A request that came just before the line above has started no thread of its own.
        if self._pending:
            self._send_from_pool()

    def _send_from_pool(self) -> None:
        self._pending, self._requests, self._sent_at = False, 0, time.monotonic()
        with suppress(Exception):
            self._pool.run(self._send, (), time.monotonic())

    def _send(self, connection: Connection) -> None:
        self._pending, self._requests, self._sent_at = False, 0, time.monotonic()
        connection.write(self._statement)
        self._is_slow = time.monotonic() - self._sent_at > self.SLOW
