"""The SQLite dialect, and the one connection that each process has to the database."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlencode

import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateTable

from ...chunking import chunks
from ...errors import JerbError
from ...log import logger, printable
from ...records import RUNNING, STATUSES, Change, Record
from ..base import FORMAT_VERSION
from . import reads
from .connections import Connection, Row, T, placeholders
from .dialect import ErrorKind, require_version
from .exchange import SET_RUNNING, ExchangeDialect, changed_columns
from .polling import Poller
from .schema import COLUMNS, LISTING, Index, Types
from .sqlite_files import CAN_LOSE_OPEN_FILES, DatabaseFiles

_FILE_OPTIONS = ("mode", "vfs")
_GUARD = attrgetter("id", "was", "claim")


def file_of(url: sa.URL) -> Path | None:
    """Return the file that a URL names, or ``None`` for a database in memory."""
    name = url.database or ""
    if name.startswith("file:") and "uri" in url.query:
        name = unquote(name.removeprefix("file:"))
    if name in ("", ":memory:") or url.query.get("mode") == "memory":
        return None
    return Path(name)


@lru_cache(maxsize=96)
def _create_table(table: sa.Table) -> str:
    return str(CreateTable(table, if_not_exists=True).compile(dialect=sqlite.dialect()))


class SQLite(ExchangeDialect):
    types = Types(id=sa.Text(), short=lambda length: sa.Text(), long=sa.Text())
    begin = "BEGIN IMMEDIATE"
    byte_length = "length(CAST({} AS BLOB))"
    for_update = for_share = ""
    repairs_indexes = True
    overlap = 1
    union_part = "SELECT * FROM ({})"

    def __init__(self, url: sa.URL, namespace: str) -> None:
        super().__init__(url, namespace)
        path = file_of(url)
        self._path = path and path.absolute()
        self.shared = path is not None
        self.pool = SQLiteConnection(self._connect, self._path, self._check_format)
        self.poller = Poller(
            self._data_version,
            fastest=0.002,
            slowest=0.1,
            traffic=lambda: reads.fingerprint(self),
        )
        ready = self.next_ready()
        # With OR FAIL, SQLite writes no statement journal. None is needed, because any error rolls
        # back the whole transaction.
        self._claim_ready = (
            f"UPDATE OR FAIL {self.jobs} SET {SET_RUNNING} WHERE rowid IN (SELECT rowid {ready})"
        )
        # A claim does not read the columns whose values it already knows.
        unknown = [c for c in COLUMNS if c not in ("queue", "status", "started_at", "token")]
        self._read_ready = f"SELECT {', '.join(unknown)} {ready}"
        self._insert = self.insert_if_absent.format(
            f"{self.jobs} ({', '.join(COLUMNS)})", f"({placeholders(len(COLUMNS))})"
        )

    def _connect(self) -> sqlite3.Connection:
        target = ":memory:"
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            options = {key: self.url.query[key] for key in _FILE_OPTIONS if key in self.url.query}
            target = f"{self._path.as_uri()}?{urlencode(options)}"
        # The busy timeout is off, because SQLite would sleep in C and block all other greenlets.
        # The store retries in Python instead.
        connection = sqlite3.connect(
            target, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
                " PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -4000;"
                # A new database gets its write-ahead log only when it is first read.
                " PRAGMA user_version"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_format(self, connection: Connection) -> None:
        if (found := max(self.versions(connection, self.format), default=0)) > FORMAT_VERSION:
            raise JerbError(
                f"The job store {self._path} has changed to format {found}, and this release of"
                f" Flask-Jerb reads formats up to {FORMAT_VERSION}. Upgrade Flask-Jerb."
            )

    def _data_version(self) -> object:
        """Return a value that changes whenever another connection commits."""

        def read(connection: SQLiteConnection) -> object:
            return connection.generation, connection.read("PRAGMA data_version")

        return self.pool.run(read, (), 0)

    def error_kind(self, error: Exception) -> ErrorKind | None:
        if not isinstance(error, sqlite3.Error | OSError):
            return None
        if isinstance(error, BlockingIOError):
            return ErrorKind.CONFLICT
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return ErrorKind.CONFLICT
        if str(error).startswith(("no such table", "no such index")):
            return ErrorKind.MISSING
        return ErrorKind.UNAVAILABLE

    def is_denied(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_READONLY

    def may_only_read(self, connection: Connection, error: Exception) -> bool:
        return self.is_denied(error)

    def is_at(self, url: sa.URL) -> bool:
        path = file_of(url) if url.drivername.startswith("sqlite") else None
        return bool(path and self._path and path.resolve() == self._path.resolve())

    def check_version(self, connection: Connection) -> None:
        require_version("SQLite", sqlite3.sqlite_version, (3, 33))

    def now(self, connection: Connection) -> float:
        return time.time()

    def definition(self, table: sa.Table) -> list[str]:
        return [_create_table(table).strip(), *self.create_indexes(table)]

    def create(self, connection: Connection, tables: Sequence[sa.Table]) -> None:
        connection.write(self.begin)
        super().create(connection, tables)
        connection.write("COMMIT")

    def skip_flush(self, connection: Connection) -> None:
        cast(SQLiteConnection, connection).skip_flush()

    def may_need_flush(self) -> bool:
        # Connecting would create a file that has been deleted.
        return self._path is not None and self._path.exists()

    def flush_to_disk(self, connection: Connection) -> None:
        # A commit flushes the whole write-ahead log, but only if it has written a page. Setting
        # user_version writes one even when the value stays the same.
        connection.write(self.begin)
        [(version,)] = connection.read("PRAGMA user_version")
        connection.write(f"PRAGMA user_version = {version:d}")
        connection.write("COMMIT")

    def prepare_to_lock(self, connection: Connection) -> None:
        # SQLite has no row locks. Any write takes the database's lock, even if it changes no row.
        connection.write(f"UPDATE {self.jobs} SET token = token WHERE 1 = 0")

    def scan(self, index: Index) -> str:
        return f"{self.jobs} INDEXED BY {self.index_name(index)} WHERE {index.where or '1 = 1'}"

    def count_by_range(self, connection: Connection) -> Sequence[Row]:
        # SQLite counts a range of an index twice as fast as it groups the same entries.
        one = f"FROM {self.scan(LISTING)} AND status = ?1 AND queue = ?2 AND name = ?3"
        sql = f"SELECT ?1, ?2, ?3, count(*), (SELECT min(at) {one}) {one}"
        # In one transaction, a job that changes its status meanwhile is still counted once.
        connection.write("BEGIN")
        ranges = self.listing_ranges(connection, [*STATUSES], None, None)
        rows = [row for values in ranges for row in connection.read(sql, values)]
        connection.write("COMMIT")
        return rows

    def insert(self, connection: Connection, records: Sequence[Record]) -> bool:
        stored = cast(SQLiteConnection, connection).write_many(self._insert, map(astuple, records))
        return stored == len(records)

    def apply(
        self, connection: Connection, changes: Sequence[Change]
    ) -> tuple[Sequence[Change], bool]:
        """Apply the changes without reading the records first, if possible.

        That works in the usual case, where every guard holds and no record is watched. Otherwise
        the transaction starts again and uses the general form.
        """
        if not any(change.delete or change.key or change.watched for change in changes):
            if all(self._update_guarded(connection, part) for part in chunks(changes, 96)):
                return changes, False
            connection.write("ROLLBACK")
            connection.write(self.begin)
        return super().apply(connection, changes)

    def _update_guarded(self, connection: Connection, changes: Sequence[Change]) -> bool:
        """Update the unwatched records whose guard holds, and return whether all were updated."""
        columns = changed_columns(changes)
        guards = zip(*map(_GUARD, changes), strict=True)
        # The unary plus stops SQLite from using the index on status instead of the primary key.
        test = " AND +status = column2 AND token = column3 AND NOT watched"
        return bool(columns) and self._update(connection, list(guards), columns, test) == len(
            changes
        )

    def update(
        self, connection: Connection, ids: Sequence[str], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        self._update(connection, [ids], columns, "")

    def _update(
        self,
        connection: Connection,
        keys: list[Sequence[str]],
        columns: Mapping[str, Sequence[Any]],
        test: str,
    ) -> int:
        count, width = len(keys[0]), len(keys) + len(columns)
        # Rows of nulls pad the list to a multiple of eight, so that SQLite has few distinct
        # statements to compile and cache.
        padding = -count % 8
        sql = _update_statement(self.jobs, tuple(columns), width, count + padding, test)
        rows = zip(*keys, *columns.values(), strict=True)
        return connection.write(sql, [*chain.from_iterable(rows), *[None] * (padding * width)])

    def claim(
        self, connection: Connection, queue: str, limit: int, token: str, now: float
    ) -> list[Record]:
        params = (queue, queue, limit)
        records = [
            Record(id, name, queue, RUNNING, priority, due_at, at, now, token, *rest)
            for id, name, priority, due_at, at, *rest in connection.read(self._read_ready, params)
        ]
        if records:
            connection.write(self._claim_ready, (token, now, *params))
        for record in records:
            record.watched = record.watched == 1
        return records


@lru_cache(maxsize=256)
def _update_statement(table: str, columns: Sequence[str], width: int, rows: int, test: str) -> str:
    """Build an ``UPDATE`` from a ``VALUES`` list, whose columns SQLite names column1, column2...

    Each row has ``width`` values: the id, any values that ``test`` uses, and then the new values.
    """
    numbered = enumerate(columns, width - len(columns) + 1)
    values = ", ".join(f"{column} = coalesce(column{n}, {column})" for n, column in numbered)
    return (
        f"UPDATE OR FAIL {table} SET {values}"
        f" FROM (VALUES {','.join([f'({placeholders(width)})'] * rows)}) WHERE id = column1{test}"
    )


@lru_cache(maxsize=512)
def _qmark(sql: str) -> str:
    return sql.replace("%s", "?")


class SQLiteConnection:
    """A process's connection to a SQLite database, which also acts as its own pool.

    One connection is enough, because no caller sleeps while using it.

    :param check: Raises if the database must not be used. It is called whenever the connection is
        opened again, because the file may no longer be the one that the store was set up with.
    """

    def __init__(
        self,
        connect: Callable[[], sqlite3.Connection],
        path: Path | None,
        check: Callable[[Connection], None],
    ) -> None:
        self._connect = connect
        self._check = check
        self._in_memory = path is None
        self._files = DatabaseFiles(path) if path and CAN_LOSE_OPEN_FILES else None
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._raw: sqlite3.Connection | None = None
        self._skips_flush = False
        #: How many times the connection has been opened. Values of ``data_version`` can only be
        #: compared within one generation.
        self.generation = 0
        _connections.add(self)

    def run(self, work: Callable[..., T], args: tuple[Any, ...], started: float) -> T:
        if self._pid != os.getpid():
            self._reset_after_fork()
        if lost := self._close_if_lost():
            logger.warning(
                "The job store's file %s was deleted or replaced. Opening the store again.",
                printable(lost),
            )
        with self._lock:
            raw = self._raw or self._open()
            try:
                # A transaction is still open if an interrupt stopped an earlier call's rollback.
                if raw.in_transaction:
                    raw.rollback()
                if self._skips_flush:
                    self.write("PRAGMA synchronous = FULL")
                    self._skips_flush = False
                return work(self, *args)
            except BaseException:
                raw.rollback()
                raise

    def skip_flush(self) -> None:
        """The next :meth:`run` undoes this as it begins, so no interrupt can leave it in effect."""
        self._skips_flush = True
        self.write("PRAGMA synchronous = NORMAL")

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return self._cursor.execute(_qmark(sql), params).fetchall()

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        return self._cursor.execute(_qmark(sql), params).rowcount

    def write_many(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        return self._cursor.executemany(_qmark(sql), rows).rowcount

    def close(self) -> None:
        with self._lock:
            if self._raw is not None and not self._in_memory:
                if self._files:
                    with suppress(OSError):
                        self._files.remove_leftovers(self._raw)
                self._raw = None
                self._release()

    def _close_if_lost(self) -> str | None:
        """Close the connection if one of its files is gone, and return that file's name."""
        with self._lock:
            if self._raw is None or self._files is None or not (lost := self._files.lost_file()):
                return None
            # Unlike in `close`, an error gets through here, so that the call is tried again.
            self._files.remove_leftovers(self._raw)
            self._raw = None
            self._release()
            return lost

    def _open(self) -> sqlite3.Connection:
        raw = self._files.open(self._connect) if self._files else self._connect()
        self._cursor = raw.cursor()
        self._release = weakref.finalize(self, _close, self._cursor, self._files)
        self._release.atexit = False
        try:
            if self.generation:
                self._check(self)
        except BaseException:
            self._release()
            raise
        self.generation += 1
        self._raw = raw
        return raw

    def _reset_after_fork(self) -> None:
        self._lock = threading.RLock()
        self._pid = os.getpid()
        # The connection is still open only if the fork bypassed Python's fork hooks, as uWSGI's
        # does.
        self.close()


def _close(cursor: sqlite3.Cursor, files: DatabaseFiles | None) -> None:
    # SQLite keeps a closed connection's files open for as long as a cursor holds a statement.
    cursor.close()
    cursor.connection.close()
    if files:
        files.close()


# No connection may be open during a fork. SQLite keeps a per-process list of the file locks that
# it holds, and a child inherits the list but not the locks. Even the child's new connections would
# then write without a lock.
_connections: weakref.WeakSet[SQLiteConnection] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = []
    for connection in sorted(_connections, key=id):
        if connection._pid != os.getpid():
            connection._reset_after_fork()
        connection._lock.acquire()
        _forking.held.append(connection._lock)
        connection.close()


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
