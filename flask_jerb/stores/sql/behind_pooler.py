"""Learning what a process needs to know of its PostgreSQL store, in the app's transaction.

Behind a pooler such as PgBouncer, the app's open transactions may hold every server connection.
A first enqueue inside one of them would then wait in vain for a connection of the store's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from ..additions import ADDITIONS_VERSION
from ..base import FORMAT_VERSION, Store
from . import app_transaction
from .connections import Row
from .dialect import Dialect
from .store import SQLStore

#: libpq's status for a connection that is idle inside a transaction which has not failed.
_IN_TRANSACTION = 2


class _Borrowed:
    """The app's connection, with the interface of the store's own."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return app_transaction.execute(self._connection.dialect, self._connection.connection, sql)

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        raise NotImplementedError("The app's connection is borrowed only for reading.")


def open_through(
    store: Store, connection: sa.Connection, sync_clock: Callable[[Callable[[], float]], None]
) -> bool:
    """Check the store's tables and read its time, and leave the transaction as it was.

    Return ``False`` if there is no pooler, or if ``setup`` has work to do.
    """
    # Only psycopg reports the process id, by which a pooler is recognized.
    info: Any = getattr(connection.connection.dbapi_connection, "info", None)
    if not isinstance(store, SQLStore) or info is None:
        return False
    if info.transaction_status != _IN_TRANSACTION:
        return False
    db, borrowed = store._db, _Borrowed(connection)
    borrowed.read("SAVEPOINT jerb")
    try:
        if borrowed.read("SELECT pg_backend_pid()")[0][0] == info.backend_pid:
            return False
        # The transaction may have chosen a tenant. The savepoint undoes these two changes.
        borrowed.read("SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT")
        if not _is_current(db, borrowed):
            return False
        db.schema, db.has_additions = db.find_schema(borrowed), True
        sync_clock(lambda: db.now(borrowed))
        return True
    finally:
        borrowed.read("ROLLBACK TO SAVEPOINT jerb; RELEASE SAVEPOINT jerb")


def _is_current(db: Dialect, connection: _Borrowed) -> bool:
    db.check_version(connection)
    return all(
        max(db.versions(connection, *tables), default=0) == version
        for version, tables in (
            (FORMAT_VERSION, (db.format, db.jobs, db.cells)),
            (ADDITIONS_VERSION, (db.additions, db.entries, db.labels)),
        )
    )
