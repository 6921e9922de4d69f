"""Learning what a process needs to know of its PostgreSQL store, in the app's transaction.

Behind a pooler such as PgBouncer, the app's open transactions may hold every server connection.
A first enqueue inside one of them would then wait in vain for a connection of the store's own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ...compat.sqlalchemy import has_connect_listener
from ..additions import ADDITIONS_VERSION
from ..base import FORMAT_VERSION, Store
from .app_transaction import Borrowed
from .dialect import Dialect
from .store import SQLStore

#: libpq's status for a connection that is idle inside a transaction which has not failed.
_IN_TRANSACTION = 2
_PID_AND_PATH = (
    "SELECT pg_backend_pid(), setting = reset_val FROM pg_settings WHERE name = 'search_path'"
)


def open_through(
    store: Store, connection: sa.Connection, sync_clock: Callable[[Callable[[], float]], None]
) -> bool:
    """Check the store's tables and read its time, and leave the transaction as it was.

    Return ``False`` if there is no pooler, or if only ``setup`` can do this.
    """
    # Only psycopg reports the process id, by which a pooler is recognized.
    info: Any = getattr(connection.connection.dbapi_connection, "info", None)
    if not isinstance(store, SQLStore) or info is None:
        return False
    if info.transaction_status != _IN_TRANSACTION:
        return False
    db, borrowed = store._db, Borrowed(connection.dialect, connection.connection)
    borrowed.read("SAVEPOINT jerb")
    try:
        [(pid, has_default_path)] = borrowed.read(_PID_AND_PATH)
        # What a connect listener has set counts for the store too, and must not be taken for a
        # tenant's choice.
        if pid == info.backend_pid or (not has_default_path and has_connect_listener(connection)):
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


def _is_current(db: Dialect, connection: Borrowed) -> bool:
    db.check_version(connection)
    return all(
        max(db.versions(connection, *tables), default=0) == version
        for version, tables in (
            (FORMAT_VERSION, (db.format, db.jobs, db.cells)),
            (ADDITIONS_VERSION, (db.additions, db.entries, db.labels)),
        )
    )
