"""The base class for what differs between databases, with the SQL that most of them share."""

from __future__ import annotations

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import ClassVar, Self

import sqlalchemy as sa
from msgspec.structs import astuple

from ...chunking import chunks, chunks_by_weight
from ...errors import ConfigError
from ...records import Change, Record
from ..additions import Entry
from ..base import PAUSED, Receipt, Shares
from .connections import AppConnection, Connection, Pool, Row, placeholders
from .polling import Poller
from .schema import (
    BODIES,
    CLAIM,
    COLUMNS,
    INDEXES,
    LISTING,
    AddedTables,
    Index,
    Tables,
    Types,
    added_table_names,
    define_added_tables,
    define_tables,
    table_names,
)

GRANT_ADVICE = (
    "Have a user who may create tables run `flask jerb setup`, or the statements that"
    " `flask jerb setup --sql` prints. Then grant this user SELECT, INSERT, UPDATE and DELETE on"
    " Jerb's tables."
)


class ErrorKind(Enum):
    """The kinds of database error that the store handles differently."""

    #: A lock timeout or a deadlock. Nothing was written, so the call can be retried.
    CONFLICT = auto()
    #: A table does not exist.
    MISSING = auto()
    #: The connection broke.
    DISCONNECTED = auto()
    #: The server does not answer, is out of resources, or rejects the request.
    UNAVAILABLE = auto()


def _text_length(row: Row) -> int:
    return sum(len(value) for value in row if isinstance(value, str))


def require_version(product: str, found: str, oldest: tuple[int, ...]) -> None:
    """Raise ``ConfigError`` if the version at the start of ``found`` is too old."""
    number = re.split(r"[^\d.]", found)[0]
    if tuple(map(int, re.findall(r"\d+", number))) < oldest:
        raise ConfigError(
            f"The job store needs {product} {'.'.join(map(str, oldest))} or later, but this is"
            f" {number}. Upgrade it, or set JERB_URL to another store."
        )


class Dialect(ABC):
    """Provides one database's connections, its SQL and its way of waking workers."""

    types: ClassVar[Types]
    quote_mark: ClassVar[str] = '"'
    begin: ClassVar[str] = "BEGIN"
    #: The select-list expression that gives the id as a string.
    id_text: ClassVar[str] = "id"
    #: The same for the ``job`` column of entries and labels.
    job_text: ClassVar[str] = "job"
    #: A template for the length in bytes of a text column.
    byte_length: ClassVar[str] = "octet_length({})"
    #: The text of a job that is searched, and a template that lets LIKE ignore a text's case.
    searched_text: ClassVar[str] = "(payload || details || reason)"
    lower_case: ClassVar[str] = "{}"
    #: A template for an insert that skips existing rows. Its two fields are the table with its
    #: column list, and the rows.
    insert_if_absent: ClassVar[str] = "INSERT INTO {} VALUES {} ON CONFLICT DO NOTHING"
    #: A query that returns a row if the database has a table with the given name.
    find_table: ClassVar[str] = "SELECT 1 FROM sqlite_master WHERE name = %s"
    #: The clause that makes a query lock the rows that it reads.
    for_update: ClassVar[str] = " FOR UPDATE"
    #: The clause that stops others from changing the rows that a query reads.
    for_share: ClassVar[str] = " FOR SHARE"
    overlap: ClassVar[int] = 2
    #: Wraps a query that has a ``LIMIT``, so that it can be one part of a ``UNION``.
    union_part: ClassVar[str] = "({})"
    #: Whether the database wakes workers with notifications. Otherwise workers poll.
    notifies: ClassVar[bool] = False
    #: Whether queries name the indexes that they use, and so fail if an index has been dropped.
    repairs_indexes: ClassVar[bool] = False
    #: Whether the added tables are known to exist.
    has_additions = False
    #: The schema (in MySQL, the database) that holds the tables. Setup finds it out.
    schema: str | None = None
    #: The class that runs statements in the app's transaction.
    app_connection: ClassVar[type[AppConnection]] = AppConnection
    shared = True
    pool: Pool
    poller: Poller

    def __init__(self, url: sa.URL, namespace: str) -> None:
        self.url = url
        self.namespace = namespace
        self.jobs, self.cells, self.format = map(self.quote, table_names(namespace))
        #: The jobs table, as named in statements that look up rows by id.
        self.jobs_by_id = self.jobs
        self.entries, self.labels, self.additions = map(self.quote, added_table_names(namespace))
        self.label_index = self.quote(f"{namespace}_labels_by_name")
        #: The labels table, as named in statements that look up rows by name.
        self.labels_by_name = self.labels
        #: For the entries and the labels table, the last job that was checked for orphaned rows.
        self.swept_to: dict[str, str] = {}

    # Operation

    @abstractmethod
    def error_kind(self, error: Exception) -> ErrorKind | None:
        """Return the kind of an error, or ``None`` if the error is not a database error."""

    @abstractmethod
    def is_denied(self, error: Exception) -> bool:
        """Whether an error means that the user lacks a right, or that the database is read-only."""

    @abstractmethod
    def may_only_read(self, connection: Connection, error: Exception) -> bool:
        """Whether a write failed because of this user's rights, so that others may still write."""

    @abstractmethod
    def is_at(self, url: sa.URL) -> bool:
        """Whether a URL names this database."""

    def is_reached_by(self, engine: sa.Engine) -> bool:
        """Whether an engine's connections are known to be to this database."""
        return self.is_at(engine.url)

    @abstractmethod
    def check_version(self, connection: Connection) -> None:
        """Raise ``ConfigError`` if the database is too old."""

    def remedy(self, error: Exception) -> str:
        """Return advice for an error that the operator must put right, or an empty string."""
        return ""

    @abstractmethod
    def now(self, connection: Connection) -> float:
        """Return the database's time, in Unix seconds."""

    def wait(self, timeout: float) -> bool:
        """Wait until there may be new work, as :meth:`Store.wait` does."""
        return self.poller.wait(timeout)

    def wake_workers(self, connection: Connection) -> None:
        """Wake waiting workers after a commit that added work."""
        self.poller.wake()

    def notify(self) -> None:
        """Like :meth:`wake_workers`, for a caller that has no connection and must not wait."""
        self.poller.wake()

    def warnings(self, connection: Connection) -> list[str]:
        return []

    def tidy(self, connection: Connection) -> None:
        return

    def close(self) -> None:
        self.pool.close()

    # Schema

    @cached_property
    def tables(self) -> Tables:
        return define_tables(self.namespace, self.types)

    @cached_property
    def added_tables(self) -> AddedTables:
        return define_added_tables(self.namespace, self.types)

    @abstractmethod
    def definition(self, table: sa.Table) -> list[str]:
        """Return the statements that create a table and its indexes, unless they exist."""

    def check_schema(self, connection: Connection) -> None:
        """Raise ``ConfigError`` if the app expects its jobs in another schema than this one."""
        return

    def reason_not_to_create(self, connection: Connection) -> str | None:
        """Return why creating tables is left to ``flask jerb setup`` here, if it is."""
        return None

    def create(self, connection: Connection, tables: Sequence[sa.Table]) -> None:
        """Create the tables that are missing. Several processes may do so at the same time."""
        for sql in chain.from_iterable(map(self.definition, tables)):
            connection.write(sql)

    def find_schema(self, connection: Connection) -> str | None:
        """Return the schema in which the store's own connections find the tables."""
        return None

    def qualified(self) -> Self:
        """Return a copy that names the tables with their schema, for use in the app's transaction.

        The app may have changed its connection's search path or database, as for a tenant.
        """
        other = copy.copy(self)
        if self.schema is not None:
            prefix = self.quote(self.schema).replace("%", "%%")
            for table in ("jobs", "jobs_by_id", "entries", "labels"):
                setattr(other, table, f"{prefix}.{getattr(self, table)}")
        return other

    def stamp(self, table: str, version: int) -> str:
        """Return the statement that records a version."""
        return self.insert_if_absent.format(f"{table} (version)", f"({version:d})")

    def versions(self, connection: Connection, stamps: str, *others: str) -> list[int]:
        """Return 0 and the versions in the table ``stamps``, or nothing if a table is missing."""
        checks = "".join(f" UNION ALL SELECT 0 FROM {table} WHERE 1 = 0" for table in others)
        try:
            rows = connection.read(f"SELECT version FROM {stamps}{checks}")
        except Exception as error:
            if self.error_kind(error) is not ErrorKind.MISSING:
                raise
            return []
        return [0, *(version for (version,) in rows)]

    def index_name(self, index: Index) -> str:
        return self.quote(f"{self.namespace}_jobs_{index.name}")

    def create_indexes(self, table: sa.Table) -> list[str]:
        if table.name == self.added_tables.labels.name:
            return [
                f"CREATE INDEX IF NOT EXISTS {self.label_index} ON {self.labels} (name, at, job)"
            ]
        if table.name != self.tables.jobs.name:
            return []
        statements = []
        for index in INDEXES:
            kind = "UNIQUE INDEX" if index.unique else "INDEX"
            where = f" WHERE {index.where}" if index.where else ""
            statements.append(
                f"CREATE {kind} IF NOT EXISTS {self.index_name(index)}"
                f" ON {self.jobs} ({', '.join(index.columns)}){where}"
            )
        return statements

    # Writing

    @abstractmethod
    def insert(self, connection: Connection, records: Sequence[Record]) -> bool:
        """Insert, in one statement, the records whose id and unique key are not taken.

        Return ``True`` only if every record is known to have been inserted.
        """

    @abstractmethod
    def exchange(
        self,
        connection: Connection,
        changes: Sequence[Change],
        wants: Mapping[str, int],
        token: str,
        now: float,
    ) -> Receipt:
        """Apply changes and claim jobs, as :meth:`Store.exchange` does."""

    @abstractmethod
    def promote(self, connection: Connection, now: float, limit: int) -> None:
        """Make ready up to ``limit`` scheduled or retrying records that are due."""

    def append_at_once(
        self, connection: Connection, entries: Sequence[Entry], claims: Mapping[str, str]
    ) -> set[str] | None:
        """Append entries in one statement and return the refused ids, or ``None`` if unable to."""
        return None

    def deliver_at_once(
        self, connection: Connection, marker: str, records: Sequence[Record], not_after: float
    ) -> bool:
        """Try to insert a marker and its records in one statement, and return whether that worked.

        After ``False`` nothing has been written, and the caller finds out why in a transaction.
        """
        return False

    def skip_flush(self, connection: Connection) -> None:
        """Let the commits of the store's current call return before they have reached the disk."""
        return

    def may_need_flush(self) -> bool:
        """Whether the database can hold commits that were made after :meth:`skip_flush`."""
        return False

    def flush_to_disk(self, connection: Connection) -> None:
        """Wait until the earlier commits of all processes have reached the disk."""
        return

    def prepare_to_lock(self, connection: Connection) -> None:
        """Make sure that :attr:`for_share` takes effect in the app's transaction."""
        return

    def upsert(
        self,
        connection: Connection,
        table: str,
        key: Sequence[str],
        others: Sequence[str],
        rows: Sequence[Row],
        *,
        are_new: bool = False,
    ) -> None:
        """Insert rows of the columns ``key`` and ``others``, or replace those that exist.

        :param are_new: The caller knows that none exists. The role then needs only ``INSERT``.
        """
        on_conflict = "" if are_new else self.on_conflict(key, others)
        target = f"{table} ({', '.join((*key, *others))})"
        row = f"({placeholders(len(key) + len(others))})"
        for part in chunks_by_weight(rows, _text_length, 500):
            sql = f"INSERT INTO {target} VALUES {','.join([row] * len(part))}"
            connection.write(f"{sql} {on_conflict}", [*chain.from_iterable(part)])

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        """Return the clause that makes an insert overwrite the row that has the same key."""
        values = ", ".join(f"{column} = excluded.{column}" for column in others)
        return f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {values}"

    def insert_within(self, connection: sa.Connection, records: Sequence[Record]) -> bool:
        """Insert records in the app's transaction.

        If the table is missing, return ``False`` and leave the transaction usable.
        """
        # Plain SQL is used, because a schema_translate_map would redirect a SQLAlchemy table.
        insert = f"INSERT INTO {self.qualified().jobs} ({', '.join(COLUMNS)}) VALUES "
        row = f"({placeholders(len(COLUMNS))})"
        try:
            for part in chunks(records, 500):
                values = [*chain.from_iterable(map(astuple, part))]
                self.app_connection(connection).write(insert + ",".join([row] * len(part)), values)
        except sa.exc.DBAPIError as error:
            if (
                isinstance(error.orig, Exception)
                and self.error_kind(error.orig) is ErrorKind.MISSING
            ):
                return False
            raise
        return True

    # Parts of statements

    def read(
        self, connection: Connection, sql: str, params: Sequence[object] = ()
    ) -> Sequence[Row]:
        """Run a query that must use an index, even if the planner expects few rows."""
        return connection.read(sql, params)

    def read_often(
        self, connection: Connection, sql: str, params: Sequence[object]
    ) -> Sequence[Row]:
        """Like :meth:`read`, for a query that is worth planning only once.

        Its text takes few forms, and its columns have distinct names.
        """
        return self.read(connection, sql, params)

    def read_waiting(
        self, connection: Connection, limits: Mapping[str, int]
    ) -> list[Record] | None:
        """Do ``Store.waiting`` in any order, or return ``None`` if there is no faster way."""
        return None

    @abstractmethod
    def exchange_from_lists(
        self,
        connection: Connection,
        changes: Sequence[Change],
        shares: Shares,
        token: str,
        now: float,
    ) -> Receipt | None:
        """Do ``Store.exchange_from_lists``, or return ``None`` if these changes prevent that."""

    def read_whole(self, connection: Connection, ids: Sequence[str]) -> list[Record] | None:
        """Do ``Store.get`` with bodies, or return ``None`` if there is no faster way."""
        return None

    def read_all(self, connection: Connection, sql: str) -> Sequence[Row]:
        """Run a query that has to scan the whole table."""
        return connection.read(sql)

    def count_by_range(self, connection: Connection) -> Sequence[Row] | None:
        """Count all records, or return ``None`` if a query with ``GROUP BY`` is as quick."""
        return None

    def quote(self, name: str) -> str:
        mark = self.quote_mark
        return f"{mark}{name.replace(mark, 2 * mark)}{mark}"

    def columns(self, bodies: bool) -> str:
        """Return the select list for a record, with or without its body columns."""
        columns = COLUMNS if bodies else COLUMNS[: -len(BODIES)]
        return ", ".join((self.id_text, *columns[1:]))

    def scan(self, index: Index) -> str:
        """Return the table name and a ``WHERE`` clause that selects the rows in an index."""
        return f"{self.jobs} WHERE {index.where or '1 = 1'}"

    def key(self, index: Index, column: str) -> str:
        """Return the name by which a query must refer to a column in order to use this index."""
        return column

    def order(self, index: Index, skip: int = 0, backwards: bool = False) -> str:
        """Return an index's ``ORDER BY`` list, without the first ``skip`` columns."""
        keys = [self.key(index, column) for column in index.columns[skip:]]
        if backwards:
            keys = [
                key.removesuffix(" DESC") if key.endswith(" DESC") else f"{key} DESC"
                for key in keys
            ]
        return ", ".join(keys)

    def one_of(self, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        """Return an ``IN`` condition for these values, without the column, and its parameters."""
        return f"IN ({placeholders(len(values))})", values

    def in_parts(self, values: Sequence[str]) -> Iterator[tuple[str, Sequence[object]]]:
        """Yield :meth:`one_of` for each chunk of the values.

        The chunks are small because MariaDB turns a list of 1,000 values into a subquery.
        """
        return map(self.one_of, chunks(values, 500))

    def combine(self, selects: Sequence[str]) -> str:
        """Combine queries that each return one value into a query that returns one row."""
        return f"SELECT ({'), ('.join(selects)})"

    def jobs_among(self, select: str) -> str:
        """Return a ``FROM`` clause for the records that the query lists as ``range_id``."""
        return f"{self.jobs} WHERE id IN ({select})"

    def after_cursor(
        self, column: str, sign: str, at: float, id: str, id_column: str = "id"
    ) -> tuple[str, Sequence[object]]:
        """Return the condition for records that come after a cursor, and its parameters."""
        return f"({column}, {id_column}) {sign} (%s, %s)", (at, id)

    def unpaused(self, queue: str) -> str:
        """Return the condition that the queue named by an SQL expression is not paused."""
        return (
            f"NOT EXISTS (SELECT 1 FROM {self.cells} AS cell"
            f" WHERE cell.cell_group = '{PAUSED}' AND cell.name = {queue})"
        )

    #: Whether a recursive statement can skip through the distinct values of an index.
    skips_through_indexes = True

    # The next two queries are skip scans. They find an index's distinct values by repeatedly
    # looking up the first entry after the last value found, and so do not read every record.

    def open_queues(self, connection: Connection) -> list[str]:
        """Return the queues that have ready records and are not paused."""
        ready = f"SELECT queue FROM {self.scan(CLAIM)}"
        first = f"ORDER BY {self.order(CLAIM)} LIMIT 1"
        sql = f"""
            WITH RECURSIVE queues(q) AS (
                SELECT ({ready} {first})
                UNION ALL
                SELECT ({ready} AND queue > q {first}) FROM queues WHERE q IS NOT NULL
            )
            SELECT q FROM queues WHERE q IS NOT NULL AND {self.unpaused("q")}
        """
        return [queue for (queue,) in self.read(connection, sql)]

    def listing_ranges(
        self, connection: Connection, statuses: Sequence[str], queue: str | None, name: str | None
    ) -> Sequence[Row]:
        """Return each ``(status, queue, name)`` that may have records which match the filters.

        At least one of ``queue`` and ``name`` is ``None``, which matches any value.
        """
        first = f"ORDER BY {self.order(LISTING)} LIMIT 1"
        params = [*statuses]
        if queue is None:
            in_status = f"SELECT queue FROM {self.scan(LISTING)} AND status = s"
            queues = f"""
                SELECT s, ({in_status} {first}) FROM statuses
                UNION ALL
                SELECT s, ({in_status} AND queue > q {first}) FROM queues WHERE q IS NOT NULL
            """
        else:
            queues = "SELECT s, %s FROM statuses"
            params.append(queue)
        if name is None:
            in_queue = f"SELECT name FROM {self.scan(LISTING)} AND status = s AND queue = q"
            names = f"""
                SELECT s, q, ({in_queue} {first}) FROM queues
                UNION ALL
                SELECT s, q, ({in_queue} AND name > n {first}) FROM names WHERE n IS NOT NULL
            """
        else:
            names = "SELECT s, q, %s FROM queues"
            params.append(name)
        sql = f"""
            WITH RECURSIVE
                statuses(s) AS (VALUES {", ".join(["(%s)"] * len(statuses))}),
                queues(s, q) AS ({queues}),
                names(s, q, n) AS ({names})
            SELECT s, q, n FROM names WHERE q IS NOT NULL AND n IS NOT NULL
        """
        return self.read(connection, sql, params)
