"""Stopping a job's SQL statements on the database server, when the job is stopped.

A server does not notice that a client has gone until it has a result to send. The statement would
keep its locks, and run beside the job's retry.

A statement is only ever stopped on a connection that nobody can take afterwards: either the job
still holds the connection and was interrupted on it, or the process is about to end.
"""

from __future__ import annotations

import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from flask import Flask
from gevent.monkey import get_original

from ...compat import private
from ...log import logger, printable
from ..attempt import Attempt
from ..children.protocol import INTERRUPT, SQL_STOP_TIMEOUT
from ..children.shared_state import SharedState, SQLState
from .cancelling import Canceller, canceller_for

if TYPE_CHECKING:
    from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

#: The key of a connection's canceller in its ``info``, which SQLAlchemy clears when it reconnects.
_CANCELLER = "jerb_canceller"
#: Seconds for which a cancellation goes on after the job has stopped waiting for it.
_BACKGROUND_TIMEOUT = 30.0


class Statements:
    """Follows the connections that jobs take from any SQLAlchemy engine.

    :param current_attempt: Returns the attempt that the calling code belongs to, if any.
    :param children: Returns the shared pages of the isolated processes that end with this one.
    """

    def __init__(
        self,
        app: Flask,
        shared_state: SharedState,
        current_attempt: Callable[[], Attempt | None],
        children: Callable[[], Sequence[SharedState]] = tuple,
    ) -> None:
        self._app = app
        self._shared_state = shared_state
        self._current_attempt = current_attempt
        self._children = children
        #: The pool entries that have had a canceller. Unlike a ``WeakSet``, this can be copied
        #: while another thread adds to it.
        self._entries: set[weakref.ref[ConnectionPoolEntry]] = set()
        self._listeners = {"checkout": self._on_checkout, "invalidate": self._on_invalidate}
        self._listening = False

    def start(self) -> None:
        """Begin to follow connections, unless that has been done."""
        if not self._listening:
            from sqlalchemy import Pool, event

            self._listening = True
            self._main_thread = get_original("_thread", "get_ident")()
            for name, listener in self._listeners.items():
                event.listen(Pool, name, listener)

    def close(self) -> None:
        from sqlalchemy import Pool, event

        self._listening = False
        for name, listener in self._listeners.items():
            event.remove(Pool, name, listener)

    def answer_parent(self) -> None:
        """From now on, have the parent let this process stop its statements before a kill."""
        if self._shared_state.sql is SQLState.UNUSED:
            self._shared_state.sql = SQLState.IN_USE
            get_original("_thread", "start_new_thread")(self._await_request, ())

    def stop_all(self) -> None:
        """Stop the statements of all jobs. The process must run no job afterwards."""
        children, deadline = self._children(), time.monotonic() + SQL_STOP_TIMEOUT
        for child in children:
            child.request_sql_stop()
        entries = (reference() for reference in self._entries.copy())
        _stop(entry.info.get(_CANCELLER) for entry in entries if entry and entry.in_use)
        for child in children:
            while child.sql is SQLState.STOP_REQUESTED and time.monotonic() < deadline:
                time.sleep(0.01)

    def stop_before_exit(self) -> None:
        """Like :meth:`stop_all`, but block the event loop, so that no job starts more SQL."""
        if self._shared_state.sql is SQLState.IN_USE:
            done = get_original("_thread", "allocate_lock")()
            done.acquire()
            get_original("_thread", "start_new_thread")(self._stop_all_and_call, (done.release,))
            done.acquire(timeout=SQL_STOP_TIMEOUT)

    def _on_checkout(
        self, connection: Any, entry: ConnectionPoolEntry, proxy: PoolProxiedConnection
    ) -> None:
        # The event for a new connection would miss those that the app opened as it loaded.
        if _CANCELLER in entry.info or self._current_attempt() is None:
            return
        from ...stores.sql.own_connections import connect_like

        connect = partial(connect_like, private(proxy, "_pool"), self._app)
        canceller = entry.info[_CANCELLER] = canceller_for(connection, connect)
        if canceller is None:
            return
        canceller.on_interrupt(lambda: self._stop_if_job_is_stopped(canceller))
        self._entries.add(weakref.ref(entry, self._entries.discard))
        self.answer_parent()

    def _on_invalidate(self, connection: Any, entry: ConnectionPoolEntry, error: object) -> None:
        # SQLAlchemy discards a connection on which a statement was interrupted.
        self._stop_if_job_is_stopped(entry.info.get(_CANCELLER))

    def _stop_if_job_is_stopped(self, canceller: Canceller | None) -> None:
        attempt = self._current_attempt()
        if attempt and attempt.stop is not None and canceller and not canceller.is_spent:
            canceller.is_spent = True
            _stop([canceller])

    def _await_request(self) -> None:
        """Run in a native thread, which works even while the main thread waits in C code."""
        if self._shared_state.wait_for_sql_stop_request():
            signal.pthread_kill(self._main_thread, INTERRUPT)
            self._stop_all_and_call(lambda: setattr(self._shared_state, "sql", SQLState.STOPPED))

    def _stop_all_and_call(self, on_done: Callable[[], None]) -> None:
        try:
            self.stop_all()
        finally:
            on_done()


def halt_if_asked(shared_state: SharedState) -> None:
    """Wait to be killed if the parent is about to do that. The handlers of INTERRUPT call this.

    Otherwise a job would take its cancelled statement for an error of its own, or start another.
    """
    while shared_state.sql >= SQLState.STOP_REQUESTED:
        get_original("time", "sleep")(1)


def _stop(cancellers: Iterable[Canceller | None]) -> None:
    """Stop the statements, each in a thread that goes on alone if its server is slow."""
    deadline, errors = time.monotonic() + SQL_STOP_TIMEOUT, list[str]()

    def run(canceller: Canceller) -> None:
        try:
            canceller.cancel(deadline + _BACKGROUND_TIMEOUT)
        except Exception as error:
            errors.append(" ".join(str(error).split()))

    threads = [threading.Thread(target=run, args=[c], daemon=True) for c in cancellers if c]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    if errors or time.monotonic() >= deadline:
        cause = errors[0] if errors else f"it did not end within {SQL_STOP_TIMEOUT:g} s"
        logger.warning("A stopped job's SQL may still run on the server: %s", printable(cause))
