"""The dialect for MySQL and MariaDB."""

from __future__ import annotations

import os
import sys
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.dialects import mysql

from ...compat.pymysql import socket_descriptor
from ...records import Record
from ..base import PAUSED
from . import reads
from .connections import AppConnection, Connection, Row, ServerConnection, placeholders
from .dialect import GRANT_ADVICE, ErrorKind, require_version
from .exchange import ServerDialect
from .polling import Poller
from .schema import CLAIM, COLUMNS, INDEXES, LISTING, WAITING, Index, Types

# The error codes for a row changed since it was read, a duplicate key, a lock timeout and a
# deadlock.
_CONFLICT = (1020, 1062, 1205, 1213)
# The error codes for a lost connection. The last three mean that the server is no longer the
# primary, is shutting down, or has killed the connection.
_DISCONNECTED = (0, 2002, 2003, 2006, 2013, 2055, 4031, 1290, 1053, 1927)
# The error codes for missing rights to a database, table or column, and for a read-only server.
_DENIED = (1044, 1142, 1143, 1290, 1792, 1836)
# MariaDB reads the first versioned comment, and MySQL the second.
_COLLATION = "/*M! COLLATE = utf8mb4_nopad_bin */ /*!80000 COLLATE = utf8mb4_0900_bin */"


def _set_up_connection(raw: Any) -> ServerConnection:
    descriptor = socket_descriptor(raw)
    # Restore the blocking mode, which gevent changes whenever it creates a socket object. Windows
    # has no way to read a socket's mode.
    blocking = None if sys.platform == "win32" else os.get_blocking(descriptor)
    connection = ServerConnection(raw, descriptor)
    if blocking is not None:
        os.set_blocking(descriptor, blocking)
    raw.set_character_set("utf8mb4")
    connection.write("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    # Without an idle timeout, a worker that freezes or loses power inside a transaction would keep
    # its locks for hours. MariaDB runs the first versioned comment. MySQL runs the second, because
    # it has no timeout for idle transactions alone.
    connection.write(
        "SET innodb_lock_wait_timeout = 2, time_zone = '+00:00'"
        " /*M! , idle_transaction_timeout = 10 */ /*!80000 , wait_timeout = 20 */"
    )
    return connection


class _AnyCharsetConnection(AppConnection):
    """Sends text as ASCII, because the app's character set may not have every character."""

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        first, *pieces = sql.split("%s")
        parts, values = [first], []
        for value, piece in zip(params, pieces, strict=True):
            if isinstance(value, str) and not value.isascii():
                parts.append(f"CONVERT(FROM_BASE64(%s) USING utf8mb4){piece}")
                value = b64encode(value.encode()).decode()
            else:
                parts.append(f"%s{piece}")
            values.append(value)
        return super().write("".join(parts), values)


class MySQL(ServerDialect[ServerConnection]):
    """MySQL has no partial indexes, so this dialect indexes generated columns instead.

    Such a column is NULL in every row that the partial index would leave out.
    """

    types = Types(id=sa.String(36), short=sa.String, long=mysql.LONGTEXT())
    quote_mark = "`"
    searched_text = "CONCAT(payload, details, reason)"
    lower_case = "LOWER({})"
    app_connection = _AnyCharsetConnection
    insert_if_absent = "INSERT IGNORE INTO {} VALUES {}"
    find_table = (
        "SELECT 1 FROM information_schema.tables"
        " WHERE table_schema = DATABASE() AND table_name = %s"
    )
    lock = " FOR UPDATE"
    for_share = " LOCK IN SHARE MODE"

    def __init__(self, engine: sa.Engine, namespace: str) -> None:
        super().__init__(engine, namespace, _set_up_connection)
        self.poller = Poller(lambda: reads.fingerprint(self), fastest=0.01, slowest=0.3)
        self.jobs_by_id = f"{self.jobs} FORCE INDEX (PRIMARY)"
        self.labels_by_name = f"{self.labels} FORCE INDEX ({self.label_index})"

    def classify(self, error: Exception) -> ErrorKind:
        code = 0 if isinstance(error, OSError) or not error.args else error.args[0]
        if code in _CONFLICT:
            return ErrorKind.CONFLICT
        if code in (1146, 1412):
            return ErrorKind.MISSING
        if code in _DISCONNECTED:
            return ErrorKind.DISCONNECTED
        return ErrorKind.UNAVAILABLE

    def is_denied(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in _DENIED

    def may_only_read(self, connection: Connection, error: Exception) -> bool:
        return error.args[:1] in ((1044,), (1142,), (1143,))

    def remedy(self, error: Exception) -> str:
        if error.args[:1] == (1665,):
            return "Set the server's binlog_format to ROW or MIXED."
        return GRANT_ADVICE if error.args[:1] in ((1142,), (1143,)) else ""

    def check_version(self, connection: Connection) -> None:
        version = connection.read("SELECT version()")[0][0]
        if "MariaDB" in version:
            require_version("MariaDB", version.removeprefix("5.5.5-"), (10, 6))
        else:
            require_version("MySQL", version, (8, 0, 17))

    def find_schema(self, connection: Connection) -> str:
        return str(connection.read("SELECT database()")[0][0])

    def now(self, connection: Connection) -> float:
        return float(connection.read("SELECT unix_timestamp(now(6))")[0][0])

    def warnings(self, connection: Connection) -> list[str]:
        if self.sql_dialect.driver == "pymysql":
            return []
        return [
            "The store's driver, mysqlclient, blocks all jobs while it waits. Install PyMySQL and"
            " start the URL with mysql+pymysql://."
        ]

    def definition(self, table: sa.Table) -> list[str]:
        parts = [f"`{c.name}` {self._type(c)} NOT NULL" for c in table.columns]
        parts.append(f"PRIMARY KEY ({', '.join(c.name for c in table.primary_key)})")
        if table.name == self.tables.jobs.name:
            parts += chain.from_iterable(map(self._define_index, INDEXES))
        elif table.name == self.added_tables.labels.name:
            parts.append(f"KEY {self.label_index} (name, at, job)")
        return [
            f"CREATE TABLE IF NOT EXISTS {self.quote(table.name)} ({', '.join(parts)})"
            f" ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 {_COLLATION}"
        ]

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        return f"ON DUPLICATE KEY UPDATE {', '.join(f'{c} = VALUES({c})' for c in others)}"

    def _define_index(self, index: Index) -> list[str]:
        parts = []
        for column in index.columns:
            if (key := self.key(index, column)) != column:
                # The priority is stored negated, because MariaDB before 10.8 ignores DESC in an
                # index.
                rank = column == "priority DESC"
                kind = "BIGINT" if rank else self._type(self.tables.jobs.c[column])
                value = "0 - priority" if rank else column
                parts.append(f"{key} {kind} AS (IF({index.where}, {value}, NULL)) STORED")
        kind = "UNIQUE KEY" if index.unique else "KEY"
        return [*parts, f"{kind} {self.index_name(index)} ({self.order(index)})"]

    def _type(self, column: sa.Column[Any]) -> str:
        return column.type.compile(self.sql_dialect)

    def key(self, index: Index, column: str) -> str:
        if not index.where or column == "id":
            return column
        return f"{index.name}_{column.removesuffix(' DESC')}"

    def scan(self, index: Index) -> str:
        present = f"{self.key(index, index.columns[0])} IS NOT NULL"
        return f"{self.jobs} FORCE INDEX ({self.index_name(index)}) WHERE {present}"

    def combine(self, selects: Sequence[str]) -> str:
        # The values are returned in one column, because PyMySQL takes longer to parse each
        # column's description than the server takes to run the query.
        return f"SELECT json_array(({'), ('.join(selects)})) AS seen"

    def jobs_among(self, select: str) -> str:
        return f"({select}) AS picked STRAIGHT_JOIN {self.jobs_by_id} ON id = range_id"

    def after_cursor(
        self, column: str, sign: str, at: float, id: str, id_column: str = "id"
    ) -> tuple[str, Sequence[object]]:
        return f"({column} {sign} %s OR {column} = %s AND {id_column} {sign} %s)", (at, at, id)

    # MySQL cannot skip through an index's distinct values in one recursive statement, so the next
    # two methods send a statement for each step.

    skips_through_indexes = False

    def open_queues(self, connection: Connection) -> list[str]:
        key, queues = self.key(CLAIM, "queue"), [""]
        # Each step reads a page of index entries, so that one round trip finds several short
        # queues.
        page = f"SELECT {key} FROM {self.scan(CLAIM)} AND {key} > %s ORDER BY {key} LIMIT %s"
        step = f"SELECT DISTINCT {key} FROM ({page}) AS page ORDER BY {key}"
        while rows := connection.read(step, (queues[-1], min(len(queues), 1000))):
            queues += [queue for (queue,) in rows]
        paused = reads.read_cells(connection, self, [PAUSED], queues[1:])
        return sorted({*queues[1:]} - {cell.name for cell in paused})

    def listing_ranges(
        self, connection: Connection, statuses: Sequence[str], queue: str | None, name: str | None
    ) -> Sequence[Row]:
        # Each step finds the next (status, queue, name) in the index. With a separate `status =
        # %s` condition, the optimizer would read every row that has the status.
        step = (
            f"(SELECT %s, status, queue, name FROM {self.scan(LISTING)} AND (status > %s"
            " OR status = %s AND (queue > %s OR queue = %s AND name > %s))"
            f" ORDER BY {self.order(LISTING)} LIMIT 1)"
        )
        found: list[Row] = []
        last: Sequence[Row] = [(status, queue or "", "") for status in statuses]
        while last:
            params = [value for s, q, n in last for value in (s, s, s, q, q, n)]
            rows = connection.read(" UNION ALL ".join([step] * len(last)), params)
            # The search in a status ends when a step leaves that status or the wanted queue.
            last = [(s, q, n) for wanted, s, q, n in rows if s == wanted and queue in (None, q)]
            found += last
        return [(s, q, n) for s, q, n in found if name in (None, n)]

    def claim_hint(self, connection: Connection, queue: str) -> tuple[str, Sequence[object]]:
        # The entries of claimed jobs stay in the index until InnoDB purges them, and a locking
        # read is slow to skip them. A plain read therefore finds where the ready records start.
        rank, due = self.key(CLAIM, "priority DESC"), self.key(CLAIM, "due_at")
        rows = connection.read(
            f"SELECT {rank}, {due} FROM {self.scan(CLAIM)} AND {self.key(CLAIM, 'queue')} = %s"
            f" ORDER BY {self.order(CLAIM, 1)} LIMIT 1",
            (queue,),
        )
        if not rows:
            return "1 = 0", ()
        return f"({rank} > %s OR {rank} = %s AND {due} >= %s)", (rows[0][0], *rows[0])

    def list_hint(self, priority: int, due_at: float) -> str:
        rank, due = self.key(WAITING, "priority DESC"), self.key(WAITING, "due_at")
        return f"{rank} = {-priority:d} AND {due} >= {due_at:.17e}"

    def insert(self, connection: Connection, records: Sequence[Record]) -> bool:
        rows = ",".join([f"({placeholders(len(COLUMNS))})"] * len(records))
        sql = self.insert_if_absent.format(f"{self.jobs} ({', '.join(COLUMNS)})", rows)
        return connection.write(sql, list(chain.from_iterable(map(astuple, records)))) == len(
            records
        )

    def update(
        self, connection: Connection, ids: Sequence[str], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        settings, params = [], []
        for column, values in columns.items():
            if values.count(values[0]) == len(values):
                settings.append(f"{column} = %s")
                params.append(values[0])
            else:
                pairs = [pair for pair in zip(ids, values, strict=True) if pair[1] is not None]
                settings.append(
                    f"{column} = CASE id{' WHEN %s THEN %s' * len(pairs)} ELSE {column} END"
                )
                params += chain.from_iterable(pairs)
        self.assign(connection, ", ".join(settings), params, ids)
