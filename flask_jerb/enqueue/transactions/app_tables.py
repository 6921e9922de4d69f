"""The tables that Jerb keeps in the app's own databases, when the jobs are kept elsewhere."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
import time
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

import sqlalchemy as sa
from sqlalchemy.schema import CreateTable

from ...backends import PORTABLE_NAMESPACE, SCHEMES
from ...core.state import AppState
from ...log import abbreviate
from ...stores.base import DEADLINE, Store
from ...stores.sql import SQLStore, app_transaction, publications
from ...stores.sql.drivers import address
from .own_pool import OwnPool

#: Seconds after which a database that refused to create a table is asked again.
_RETRY_INTERVAL = 5.0
#: The codes of MySQL and PostgreSQL for a missing table.
_MISSING = (1146, "42P01")
#: Their codes for a missing privilege, and for a read-only server or transaction.
_CLOSED = (1142, 1290, 1792, "42501", "25006")
#: Queries that return a row if the app has any table. It may keep all of them in tenants' schemas.
_ANY_TABLE = {
    "sqlite": "SELECT 1 FROM sqlite_master LIMIT 1",
    "postgresql": "SELECT 1 FROM pg_catalog.pg_tables"
    " WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 1",
    "mysql": "SELECT 1 FROM information_schema.tables WHERE table_schema"
    " NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys') LIMIT 1",
}
#: Queries for the schemas that have a table. Reading a missing table would put an error in the
#: server's log.
_SCHEMAS_WITH = {
    "sqlite": "SELECT NULL FROM sqlite_master WHERE name = '{}'",
    "postgresql": "SELECT schemaname FROM pg_catalog.pg_tables WHERE tablename = '{}'",
    "mysql": "SELECT table_schema FROM information_schema.tables WHERE table_name = '{}'",
}
_IS_REPLICA = {"sqlite": "0", "postgresql": "pg_is_in_recovery()", "mysql": "@@global.read_only"}
#: How often, and how many seconds apart, Jerb tries to lock a SQLite file that is in use.
_LOCK_TRIES, _LOCK_PAUSE = 25, 0.01


class Tables(NamedTuple):
    outbox: sa.Table
    receipts: sa.Table


@functools.lru_cache(maxsize=64)
def define(namespace: str, schema: str | None = None) -> Tables:
    """Define the tables on their own ``MetaData``, so that ``db.drop_all()`` leaves them alone."""
    metadata = sa.MetaData(schema=schema)
    # Redis and MongoDB accept namespaces that cannot be part of a table's name.
    prefix = namespace.lower() if PORTABLE_NAMESPACE.fullmatch(namespace.lower()) else "jerb"
    return Tables(
        outbox=sa.Table(
            f"{prefix}_outbox",
            metadata,
            sa.Column("id", sa.String(48), primary_key=True),
            # A transaction's jobs are split into parts, since MySQL limits a statement's size.
            sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("store", sa.String(32), nullable=False),
            sa.Column("created_at", sa.Double, nullable=False),
            sa.Column("records", sa.LargeBinary((1 << 24) - 1), nullable=False),
        ),
        receipts=sa.Table(
            f"{prefix}_receipts",
            metadata,
            sa.Column("job", sa.String(36), primary_key=True),
            sa.Column("generation", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("store", sa.String(32), nullable=False),
            sa.Column("entries", sa.LargeBinary((1 << 24) - 1), nullable=False),
        ),
    )


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _origin(engine: sa.Engine) -> str:
    return digest(*address(engine.url))[:7]


def can_hold_tables(engine: sa.Engine) -> bool:
    """A database in memory, or behind one shared connection, gains nothing from the tables."""
    if isinstance(engine.pool, sa.StaticPool | sa.SingletonThreadPool):
        return False
    return SCHEMES.get(engine.dialect.name) in ("sqlite", "postgresql", "mysql")


def is_refusal(error: Exception) -> bool:
    """Whether a driver's error means that the table is missing, or closed to this connection."""
    is_read_only = str(error).startswith("attempt to write a readonly database")
    return is_missing(error) or is_read_only or _code_of(error) in _CLOSED


def is_missing(error: Exception) -> bool:
    return _code_of(error) in _MISSING or str(error).startswith("no such table")


def _code_of(error: Exception) -> object:
    code = getattr(error, "errno", None) or next(iter(error.args), None)
    if isinstance(code, int):
        return code
    # pg8000 gives the SQLSTATE in a dict, and psycopg 3 and 2 each have an attribute for it.
    sqlstate = code.get("C") if isinstance(code, dict) else getattr(error, "sqlstate", None)
    return sqlstate or getattr(error, "pgcode", None)


def first_line(error: Exception) -> str:
    return abbreviate(str(error).strip().partition("\n")[0], 200)


class AppTable:
    """One of Jerb's tables in one of the app's databases.

    Rows are added in the app's transactions, and the first row creates the table. So a database to
    which the app only reads, or never enqueues, stays as it is. All other work is done on
    connections of Jerb's own.

    Statements go straight to the driver and name their schema. So neither a ``search_path`` nor a
    ``schema_translate_map`` that the app has chosen for a tenant affects them.
    """

    #: The field of ``Tables`` that defines this table.
    kind: ClassVar[str]

    def __init__(self, engine: sa.Engine, state: AppState) -> None:
        self.engine = engine
        self.pool = OwnPool(engine, state.app)
        self.backend = SCHEMES[engine.dialect.name]
        #: The base class of the driver's errors.
        self.error: type[Exception] = engine.dialect.loaded_dbapi.Error
        #: Why the database has refused to create the table, or ``None``.
        self.problem: str | None = None
        #: Stands for the database's address. Each row carries it, so that a copy can be told.
        self.origin = _origin(engine)
        self._other_origins = set(map(_origin, state.engines().values())) - {self.origin}
        self._namespace = state.namespace
        self._exists = False
        self._retry_at = 0.0

    @property
    def definition(self) -> sa.Table:
        """The engine learns its default schema when it first connects."""
        schema = None if self.backend == "sqlite" else self.engine.dialect.default_schema_name
        table: sa.Table = getattr(define(self._namespace, schema), self.kind)
        return table

    @property
    def name(self) -> str:
        """The table's name as SQL."""
        return self.engine.dialect.identifier_preparer.format_table(self.definition)

    def describe(self) -> str:
        return self.engine.url.set(query={}).render_as_string(hide_password=True)

    def create_statement(self) -> str:
        """SQL that creates the table and is safe to repeat. This does not connect."""
        create = CreateTable(self.definition, if_not_exists=True)
        return str(create.compile(dialect=self.engine.dialect)).strip()

    @property
    def was_just_refused(self) -> bool:
        """Whether the table could not be created, and it is too soon to ask again."""
        return time.monotonic() < self._retry_at

    @property
    def is_in_use(self) -> bool:
        """Whether this is a SQLite file to which this process may have a transaction open."""
        pool = self.engine.pool
        return self.backend == "sqlite" and isinstance(pool, sa.QueuePool) and pool.checkedout() > 0

    @property
    def has_no_file(self) -> bool:
        """Whether this is a SQLite file that does not exist. Connecting would create it."""
        path = self.engine.url.database or ""
        # A relative path proves nothing, since the process may have changed its directory.
        return self.backend == "sqlite" and os.path.isabs(path) and not os.path.exists(path)

    def is_beside(self, store: Store) -> bool:
        """Whether the table exists in the database that the store lives in.

        It is not needed there. But a process that reaches the store and the app's data by different
        addresses cannot tell that they are one database, and may have left rows. The store is
        asked, so that an app without the table needs no further connection.
        """
        return isinstance(store, SQLStore) and store.has_table(self.definition.name)

    def not_a_copy(self, column: str, demoted: Collection[str] = ()) -> str:
        """The SQL condition that a row has not come here by replication.

        That is known if the row was written to another of the app's binds, or if the server says
        that it is a replica. Neither test is enough alone: some replicas take writes, and some
        rows were written through an address that this app does not have.

        :param column: The column that ends with the row's ``origin``.
        :param demoted: The origins of binds that are no primaries now. Rows that were written there
            before a failover belong to the database that has taken over.
        """
        sources = sorted(self._other_origins.difference(demoted))
        copies = [f"{column} LIKE '%{origin}'" for origin in sources]
        return f"NOT ({' OR '.join([_IS_REPLICA[self.backend], *copies])})"

    def execute(self, connection: Any, sql: str) -> list[Any]:
        """Run a statement on a driver's connection."""
        try:
            return app_transaction.execute(self.engine.dialect, connection, sql)
        except self.error as error:
            self._exists = self._exists and not is_missing(error)
            raise

    # In the app's transaction

    def write_within(self, connection: sa.Connection, sql: str) -> Exception | None:
        """Run a statement in the app's transaction, and first create the table if it is missing.

        If the table cannot be created or is closed to the transaction's role, return that error,
        and leave the transaction usable. On PostgreSQL, that holds for any error.
        """
        if (error := self._try_within(connection, sql)) is not None and is_missing(error):
            self._exists = False
            if not self.was_just_refused:
                self._create_for(connection)
                return self._try_within(connection, sql)
        return error

    def _try_within(self, connection: sa.Connection, sql: str) -> Exception | None:
        if self.backend == "postgresql":
            return app_transaction.try_in_savepoint(connection, sql)
        try:
            self.execute(connection.connection, sql)
        except self.error as error:
            # Other errors, such as a deadlock, may have rolled back the app's own writes.
            if is_refusal(error):
                # The traceback would form a reference cycle through the app's frames. That would
                # keep the app's unread results open, and their locks held, until a collection.
                return error.with_traceback(None)
            raise sa.exc.DBAPIError.instance(None, None, error, self.error) from error
        return None

    def _create_for(self, connection: sa.Connection) -> None:
        """Try to create the table while the app's transaction waits."""
        read = functools.partial(self.execute, connection.connection)
        # The app's own transaction is the best place, since it needs no second connection. But on
        # MySQL the statement would commit it, and a tenant's role must not own the table.
        if self.backend == "mysql" or (
            self.backend == "postgresql" and read("SHOW role")[0][0] != "none"
        ):
            # Behind a pooler, a connection may only become free when the app's transaction ends.
            # So the wait has a limit, after which the thread finishes by itself.
            thread = threading.Thread(target=self.create, daemon=True)
            with contextlib.suppress(RuntimeError):  # Python starts no thread while shutting down.
                thread.start()
                thread.join(DEADLINE)
        elif reason := self._reason_not_to_create(connection.connection):
            self._note_refusal(reason)
        elif (error := self._try_within(connection, self.create_statement())) and is_refusal(error):
            self._note_refusal(first_line(error))

    def _reason_not_to_create(self, connection: Any) -> str | None:
        if self.backend != "postgresql":
            return None
        return publications.reason_not_to_create(functools.partial(self.execute, connection))

    def _note_refusal(self, problem: str) -> None:
        self.problem, self._retry_at = problem, time.monotonic() + _RETRY_INTERVAL

    # On connections of Jerb's own

    def select(self, columns: str, rest: str) -> list[Any]:
        """Read from the table. There are no rows if it does not exist."""
        if self.has_no_file:
            return []
        with self.pool.connect() as connection:
            if not self.exists(connection):
                return []
            return self.execute(connection, f"SELECT {columns} FROM {self.name} WHERE {rest}")

    def delete(self, where: str) -> bool:
        """Delete rows. Return ``False`` if the database is too busy, so that they are left."""
        if self.has_no_file:
            return True
        with self.pool.connect() as connection:
            return self._write(connection, f"DELETE FROM {self.name} WHERE {where}")

    def exists(self, connection: Any) -> bool:
        if not self._exists:
            table = self.definition
            found = self.execute(connection, _SCHEMAS_WITH[self.backend].format(table.name))
            if any(schema == table.schema for (schema,) in found):
                self._exists, self.problem, self._retry_at = True, None, 0.0
        return self._exists

    def is_replica(self) -> bool:
        if self.backend == "sqlite":
            return False
        with self.pool.connect() as connection:
            return bool(self.execute(connection, f"SELECT {_IS_REPLICA[self.backend]}")[0][0])

    def foreign_origins(self, column: str) -> set[str]:
        """Return the origins of the app's other binds whose rows have been replicated to here.

        The result is empty if this database is a replica, since nothing is delivered from one.
        """
        if not self._other_origins:
            return set()
        length = len(self.origin)
        origin = f"substr({column}, length({column}) - {length - 1})"
        found = self.select(f"DISTINCT {origin}", f"NOT {_IS_REPLICA[self.backend]}")
        return self._other_origins.intersection(origin for (origin,) in found)

    def is_beside_other_tables(self) -> bool:
        if self.has_no_file:
            return False
        with self.pool.connect() as connection:
            return bool(self.execute(connection, _ANY_TABLE[self.backend]))

    def create(self, *, force: bool = False) -> str | None:
        """Create the table if it is missing. Return the reason if it is still missing.

        :param force: Create it even if a publication would include it.
        """
        try:
            with self.pool.connect() as connection:
                return None if self.exists(connection) else self._create(connection, force)
        except (self.error, OSError, sa.exc.SQLAlchemyError) as error:
            # The database may be down, or have no connection to spare. That is no refusal.
            return first_line(error)

    def _create(self, connection: Any, force: bool) -> str | None:
        problem = None if force else self._reason_not_to_create(connection)
        try:
            if problem is None and not self._write(connection, self.create_statement()):
                return "the database is locked"
            self.engine.dialect.do_commit(connection)
        except self.error as error:
            # Creating fails also if another process creates the table at the same moment.
            connection.rollback()
            problem = first_line(error)
        if problem is None or self.exists(connection):
            self.problem, self._retry_at = None, 0.0
        else:
            self._note_refusal(problem)
        return self.problem

    def _write(self, connection: Any, sql: str) -> bool:
        """Run a write. Return ``False`` instead if a SQLite file stays in use."""
        # The driver may keep a transaction open at all times, and no other can then begin.
        locks = self.backend == "sqlite" and not connection.in_transaction
        if locks and not self._lock_file(connection):
            return False
        self.execute(connection, sql)
        if locks:
            self.execute(connection, "COMMIT")
        return True

    def _lock_file(self, connection: Any) -> bool:
        """Begin an exclusive SQLite transaction, or return ``False`` if the file stays in use.

        While a SQLite writer waits for a reader to finish, any write of that reader fails at once
        with "database is locked". So Jerb takes the lock only at a moment when nobody has the file.
        """
        self.execute(connection, "PRAGMA busy_timeout = 0")
        for _ in range(_LOCK_TRIES):
            try:
                self.execute(connection, "BEGIN EXCLUSIVE")
                return True
            except self.error as error:
                if "locked" not in str(error):
                    raise
            time.sleep(_LOCK_PAUSE)
        return False
