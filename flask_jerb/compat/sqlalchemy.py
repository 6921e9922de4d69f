"""What Jerb needs from SQLAlchemy and cannot get through its public names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, QueuePool
from sqlalchemy.orm import InstanceState, Session, mapperlib, registry, scoped_session
from sqlalchemy.util import ScopedRegistry

from . import missing, private


def has_changes(session: Session) -> bool:
    """Whether a flush would write. The public ``session.new`` and ``dirty`` copy on each use."""
    # This runs for each `delay()`, so it saves the calls to `private`.
    try:
        if session._new or session._deleted:
            return True
        if not (modified := session.identity_map._modified):
            return False
    except AttributeError as error:
        raise missing(error.obj, str(error.name)) from None
    rows = (state.obj() for state in modified)
    return any(row is not None and session.is_modified(row) for row in rows)


def existing_session(scoped: scoped_session[Session]) -> Session | None:
    """The current scope's session. The public way works out the scope twice, which is slow."""
    sessions = scoped.registry
    if type(sessions) is not ScopedRegistry:
        return sessions() if sessions.has() else None
    try:
        by_scope: dict[Any, Session] = sessions.registry
        find_scope = sessions.scopefunc
    except AttributeError as error:
        raise missing(error.obj, str(error.name)) from None
    return by_scope.get(find_scope())


def connections(session: Session) -> dict[Connection, bool]:
    """The transaction's connections, and for each whether the session opened it itself."""
    root = session.get_transaction()
    return {entry[0]: entry[3] for entry in private(root, "_connections").values()} if root else {}


def has_joined_a_transaction(session: Session) -> bool:
    """Whether a rollback would end a transaction that the session has not begun itself."""
    root = session.get_transaction()
    return root is not None and not all(e[2] for e in private(root, "_connections").values())


def binds(session: Session) -> dict[Any, Any]:
    """What the session was given as ``binds``. The attribute is public from SQLAlchemy 2.1."""
    return dict(private(session, "binds" if hasattr(session, "binds") else "_Session__binds"))


def all_registries() -> set[registry]:
    """The registries of all the models in this process."""
    return set(private(mapperlib, "_all_registries")())


def is_transacting_on(session: Session, connection: Connection) -> bool:
    """Whether a write on this connection is part of the session's transaction."""
    root = session.get_transaction()
    return (
        root is not None
        and connection in private(root, "_connections")
        and not private(connection, "_is_autocommit_isolation")()
    )


def has_connect_listener(connection: Connection) -> bool:
    """Whether the engine has a ``connect`` listener, apart from SQLAlchemy's own."""
    listeners = connection.engine.pool.dispatch.connect
    return any(not str(each.__module__).startswith("sqlalchemy.") for each in listeners)


def call_before_commit(
    connection: Connection, function: Callable[[Connection], None] | None
) -> None:
    """Call a function just before the connection commits. ``None`` removes the function.

    Adding a listener for the public ``commit`` event costs about as much as running a statement.
    """
    vars(connection).pop("_commit_impl", None)
    if function is not None:
        commit = private(connection, "_commit_impl")

        def call_and_commit() -> None:
            function(connection)
            commit()

        vars(connection)["_commit_impl"] = call_and_commit


def notice_idle_rollback(session: Session) -> None:
    """Make ``session.rollback()`` fire its events even when no transaction has begun.

    Beginning a transaction here instead would make the app's own ``session.begin()`` fail.
    """

    def rollback() -> None:
        if not session.in_transaction():
            session.begin()
        type(session).rollback(session)

    # A step has replaced the method already, with one that does this too.
    vars(session).setdefault("rollback", rollback)


def is_insert_update_or_delete(context: Any) -> bool:
    """Whether SQLAlchemy built the statement as a write, so that its text need not be read."""
    return bool(private(context, "is_crud"))


def mark_expired(state: InstanceState[Any]) -> None:
    """Make ``session.get`` check that the row still exists, which expiring by name does not."""
    state.expired = True


def max_overflow(pool: QueuePool) -> int:
    """How many connections the pool may open beyond its size, or -1 if there is no limit."""
    return int(private(pool, "_max_overflow"))
