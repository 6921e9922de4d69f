"""How to make PostgreSQL and MySQL end the statement that a connection is running."""

from __future__ import annotations

import ctypes
import select
import sys
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import gevent.monkey

from ...errors import JerbError

#: Seconds after which a request is repeated. A server ignores one that overtakes its statement.
_REPEAT_AFTER = 0.2
#: libpq's transaction status of a connection that is waiting for a result.
_ACTIVE = 1


class Canceller(ABC):
    """Ends the statement of one connection."""

    #: Whether an interrupted statement has been dealt with. The connection runs no further one.
    is_spent = False

    @abstractmethod
    def cancel(self, deadline: float) -> None:
        """End the running statement, if any, and wait for that until the monotonic ``deadline``."""

    def on_interrupt(self, callback: Callable[[], None]) -> None:
        """Ask for a call when a greenlet's wait for a result is interrupted, if the driver can.

        SQLAlchemy does not see the statements of a plain cursor, and reacts only after psycopg2 has
        closed the connection.
        """
        return


def canceller_for(connection: Any, connect: Callable[[], Any]) -> Canceller | None:
    """Return the canceller for a driver's connection, or ``None`` if there is none.

    :param connect: Opens another connection to the same database.
    """

    def is_a(module: str, name: str) -> bool:
        return isinstance(connection, getattr(sys.modules.get(module), name, ()))

    if is_a("psycopg", "Connection"):
        return _Psycopg(connection)
    if is_a("psycopg2.extensions", "connection"):
        return _Psycopg2(connection)
    if is_a("pymysql.connections", "Connection") or is_a("MySQLdb.connections", "Connection"):
        # If the connection is broken, the job's own statement will report that.
        with suppress(connection.Error):
            return _MySQL(connection, connect)
    return None


class _PostgreSQL(Canceller):
    """Sends the protocol's cancel request, which holds a secret key of the connection.

    A pooler such as PgBouncer passes the request on, but only while the connection is open.
    """

    def __init__(self, connection: Any) -> None:
        # A strong reference would keep a connection open that has been detached from its pool.
        self._connection: Callable[[], Any] = weakref.ref(connection)

    def cancel(self, deadline: float) -> None:
        connection = self._connection()
        while _is_active(connection) and (left := deadline - time.monotonic()) > 0:
            poll = select.poll()
            poll.register(connection.fileno(), select.POLLIN)
            self._request(connection, left)
            if not _is_active(connection) or poll.poll(_REPEAT_AFTER * 1000):
                return

    @abstractmethod
    def _request(self, connection: Any, timeout: float) -> None: ...


def _is_active(connection: Any) -> bool:
    is_open = connection is not None and not connection.closed
    return is_open and connection.info.transaction_status == _ACTIVE


class _Psycopg(_PostgreSQL):
    def on_interrupt(self, callback: Callable[[], None]) -> None:
        # A process without gevent has no such table. See `green_libraries`.
        by_socket = getattr(sys.modules["psycopg.waiting"], "jerb_on_interrupt", {})
        by_socket[self._connection().fileno()] = callback

    def _request(self, connection: Any, timeout: float) -> None:
        connection.cancel_safe(timeout=timeout)


class _Psycopg2(_PostgreSQL):
    def on_interrupt(self, callback: Callable[[], None]) -> None:
        # Only the connections that `green_libraries` makes can be interrupted, or take attributes.
        with suppress(AttributeError):
            self._connection().jerb_on_interrupt = callback

    def _request(self, connection: Any, timeout: float) -> None:
        # psycopg2's own `cancel` waits for the server while it holds the GIL, so a server that
        # does not answer would freeze the process. This calls psycopg2's libpq directly instead.
        library = sys.modules["psycopg2._psycopg"].__file__
        # A call through PyDLL keeps the GIL, so no thread can close the connection during it.
        get_key = ctypes.PyDLL(library).PQgetCancel
        get_key.restype = ctypes.c_void_p
        key = ctypes.c_void_p(get_key(ctypes.c_void_p(connection.pgconn_ptr)))
        libpq, message = ctypes.CDLL(library), ctypes.create_string_buffer(256)

        def send() -> bool:
            sent = libpq.PQcancel(key, message, len(message))
            libpq.PQfreeCancel(key)
            return bool(sent)

        in_greenlet = gevent.monkey.is_module_patched("threading")
        if not (gevent.get_hub().threadpool.apply(send) if in_greenlet else send()):
            raise JerbError(message.value.decode(errors="replace"))


class _MySQL(Canceller):
    """Sends ``KILL QUERY`` through another connection, which a user may do to their own.

    The statement names its target by a number that is unique only within one run of one server.
    After a restart, or behind a load balancer, it could belong to somebody else. So both
    connections must report the same run.
    """

    def __init__(self, connection: Any, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._id = int(connection.thread_id())
        self._server_run = _server_run(connection)

    def cancel(self, deadline: float) -> None:
        with closing(self._connect()) as other:
            if _server_run(other) != self._server_run:
                raise JerbError("a new connection reached another server, or a restarted one")
            is_running = (
                "SELECT 1 FROM information_schema.processlist"
                f" WHERE id = {self._id} AND command <> 'Sleep'"
            )
            pause = 0.005
            while time.monotonic() < deadline and _first_row(other, is_running):
                try:
                    _first_row(other, f"KILL QUERY {self._id}")
                except Exception:
                    # The connection may have ended by itself just now.
                    if _first_row(other, is_running):
                        raise
                time.sleep(pause)
                pause = min(2 * pause, _REPEAT_AFTER)


def _server_run(connection: Any) -> object:
    # The upper bits of this number are the server's id and the time at which it started.
    return _first_row(connection, "SELECT UUID_SHORT() >> 24")


def _first_row(connection: Any, sql: str) -> object:
    """Run a statement, and return its first row, in whatever form the app's cursors give it."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone()
