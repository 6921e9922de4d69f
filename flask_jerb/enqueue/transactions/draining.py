"""Keeps the session of the code that calls ``drain()`` apart from the jobs' sessions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from sqlalchemy import SingletonThreadPool, StaticPool, inspect
from sqlalchemy.orm import Session, SessionTransactionOrigin

from ...compat import sqlalchemy
from ...core.transaction_hooks import Transactions
from ...errors import JerbError
from . import listeners
from .buffer import KEY
from .session import has_writes

_UNCOMMITTED_WRITES = (
    "db.session has flushed writes to a SQLite database that the jobs need too, and they would"
    " commit, discard or wait for those. Commit or roll back before jerb.drain()."
)


@contextlib.contextmanager
def set_aside(tracker: Transactions) -> Iterator[Callable[[], None]]:
    """Hide the caller's session from the jobs, and afterwards make it reload what they wrote.

    Yields a function to call before each claim. It raises if a job would share the caller's
    uncommitted writes.
    """
    session = tracker.session()
    if session is None:
        yield lambda: None
        return
    if tracker.holds_store_lock():
        raise JerbError(_UNCOMMITTED_WRITES)
    _end_snapshot(session)
    try:
        with tracker.hidden(session):
            yield lambda: _refuse_shared_writes(session)
    finally:
        for row in session.identity_map.values():
            if not session.is_modified(row):
                state = inspect(row, raiseerr=True)
                # Naming the attributes stops the expiry from cascading to modified rows.
                session.expire(row, state.mapper.attrs.keys())
                sqlalchemy.mark_expired(state)


def forget_reads(tracker: Transactions) -> None:
    """Expire the current session's unmodified rows, so that they are read again."""
    if (session := tracker.session()) is not None:
        _end_snapshot(session)
        for row in session.identity_map.values():
            if not session.is_modified(row):
                session.expire(row)


def _refuse_shared_writes(session: Session) -> None:
    """Raise if the session has written to an in-memory SQLite database.

    All sessions of such a database share one connection, and so one transaction.
    """
    buffer = session.info.get(KEY)
    shares_connection = buffer is not None and any(
        own and isinstance(connection.engine.pool, StaticPool | SingletonThreadPool)
        for connection, own in sqlalchemy.connections(session).items()
        if connection in buffer.writers
    )
    if shares_connection and has_writes(session):
        raise JerbError(_UNCOMMITTED_WRITES)


def _end_snapshot(session: Session) -> None:
    """End a transaction that has only read, since its snapshot would hide the jobs' writes."""
    root, buffer = session.get_transaction(), session.info.get(KEY)
    if root is None or not root.is_active or root.origin is not SessionTransactionOrigin.AUTOBEGIN:
        return
    if session.in_nested_transaction() or has_writes(session) or (buffer and buffer.has_jobs()):
        return
    held = sqlalchemy.connections(session)
    if not all(held.values()) or listeners.is_configured(session):
        return
    if any(connection.get_isolation_level() != "READ COMMITTED" for connection in held):
        session.rollback()
