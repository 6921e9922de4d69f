"""SQLAlchemy listeners that tell a session's buffer of writes, commits and rollbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from ...compat import sqlalchemy
from ...core.job import running
from .buffer import KEY, TransactionBuffer
from .write_detection import configures, writes

#: The sessions that have begun a transaction on each connection. Test fixtures give one connection
#: to several sessions.
_sessions: WeakKeyDictionary[Connection, list[ref[Session]]] = WeakKeyDictionary()
#: For each app whose engines are not known yet, a function to call when a transaction begins.
on_begin: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
#: The connections on which a session has set something that its next transaction would not have.
_configured: WeakSet[Connection] = WeakSet()
#: How many ``DROP`` statements this process has run. Each may have removed one of Jerb's tables.
drops = 0


@functools.cache
def listen() -> None:
    """Listen on SQLAlchemy's classes, since test fixtures make their own sessions and engines."""
    # These are dialect events. Connection events would turn off SQLAlchemy's fast paths.
    for name in ("do_execute", "do_executemany"):
        event.listen(Engine, name, _executing, insert=True)
    event.listen(Engine, "do_execute_no_params", _executing_without_parameters, insert=True)
    # These listeners run before the app's own, which then see an up-to-date buffer and cannot skip
    # the update by raising.
    event.listen(Session, "after_begin", _began, insert=True)
    event.listen(Session, "after_commit", _committed, insert=True)
    event.listen(Session, "after_rollback", _rolled_back, insert=True)
    event.listen(Session, "after_transaction_end", _ended, insert=True)


def adopt(session: Session) -> None:
    """Follow a session whose transaction may have begun, and written, before :func:`listen`."""
    for connection in sqlalchemy.connections(session):
        if connection not in _sessions:
            _sessions[connection] = [ref(session)]
            TransactionBuffer.of(session).note_write(connection, None)


def is_configured(session: Session) -> bool:
    """Whether ending the session's transaction could lose a role or a setting that it has taken."""
    return bool(_configured) and any(c in _configured for c in sqlalchemy.connections(session))


def _began(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    earlier = _sessions.get(connection, ())
    others = [other for other in earlier if other() not in (None, session)]
    _sessions[connection] = [*others, ref(session)]
    if _configured and not transaction.nested:
        _configured.discard(connection)
    if on_begin:
        for owner, function in list(on_begin.items()):
            function(owner)


def _executing(cursor: Any, sql: str, parameters: Any, context: Any) -> None:
    global drops
    if context is None:
        return
    is_crud = sqlalchemy.is_insert_update_or_delete(context)
    certain = is_crud or writes(sql)
    if not certain and configures(sql):
        _note_configured(context.root_connection)
    if certain is False:
        return
    connection = context.root_connection
    if certain is None and connection.dialect.name != "postgresql":
        return
    if not is_crud and sql[:20].lstrip().upper().startswith("DROP"):
        drops += 1
    for reference in reversed(_sessions.get(connection, ())):
        session = reference()
        if session is not None and sqlalchemy.is_transacting_on(session, connection):
            TransactionBuffer.of(session).note_write(connection, certain)
            return


def _note_configured(connection: Connection) -> None:
    # A session is not active while its `after_begin` listeners run, and is not known before them.
    # What listeners set up to that point, they set again for the next transaction.
    # Only the last session to begin can be running them. A test's own may share the connection.
    sessions = (reference() for reference in reversed(_sessions.get(connection, ())))
    latest = next((session for session in sessions if session is not None), None)
    if latest is not None and latest.is_active:
        _configured.add(connection)


def _executing_without_parameters(cursor: Any, sql: str, context: Any) -> None:
    _executing(cursor, sql, (), context)


def _committed(session: Session) -> None:
    if KEY in session.__dict__.get("info", ()) and not session.in_nested_transaction():
        buffer = session.info[KEY]
        buffer.committed = True
        if (job := running.get()) is not None and any(buffer.level.writes.values()):
            job.note_effect("a commit")


def _rolled_back(session: Session) -> None:
    if KEY in session.info:
        session.info[KEY].roll_back()


def _ended(session: Session, transaction: SessionTransaction) -> None:
    # Reading `session.info` would create that dict in every session that has none.
    if KEY in session.__dict__.get("info", ()):
        if transaction.nested:
            session.info[KEY].end_savepoint(transaction)
        elif transaction.parent is None:
            # Unlike after_commit, this event can raise and leave the session usable.
            session.info.pop(KEY).close()
