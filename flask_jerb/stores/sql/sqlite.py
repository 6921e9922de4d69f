"""SQLite."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, unquote, urlencode

import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateTable

from ...records import Record
from .dialect import Trouble
from .links import Link, marks
from .polling import Poller
from .schema import COLUMNS, Index, Types
from .sqlite_link import SQLiteLink
from .stepwise import StepwiseDialect

_FILE_OPTIONS = ("mode", "vfs")


def file_of(url: sa.URL) -> Path | None:
    """The file that a URL names, or ``None`` for a database in memory."""
    name = url.database or ""
    if name.startswith("file:") and "uri" in url.query:
        name = unquote(name.removeprefix("file:"))
    if name in ("", ":memory:") or url.query.get("mode") == "memory":
        return None
    return Path(name)


@lru_cache(maxsize=96)
def _create_table(table: sa.Table) -> str:
    return str(CreateTable(table, if_not_exists=True).compile(dialect=sqlite.dialect()))


class SQLite(StepwiseDialect):
    types = Types(id=sa.Text(), short=lambda length: sa.Text(), long=sa.Text())
    begin = "BEGIN IMMEDIATE"
    overlap = 1

    def __init__(self, url: sa.URL, namespace: str) -> None:
        super().__init__(url, namespace)
        path = file_of(url)
        self._path = path and path.absolute()
        self.shared = path is not None
        self.links = self._link = SQLiteLink(self._connect, in_memory=path is None)
        self.poller = Poller(self._data_version, fastest=0.002, slowest=0.04)
        self._insert = self.insert_if_absent.format(
            f"{self.jobs} ({', '.join(COLUMNS)})", f"({marks(len(COLUMNS))})"
        )

    def _connect(self) -> sqlite3.Connection:
        target = ":memory:"
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            options = {key: self.url.query[key] for key in _FILE_OPTIONS if key in self.url.query}
            target = f"file://{quote(self._path.as_posix())}?{urlencode(options)}"
        # No busy timeout: it would sleep in C, where other greenlets cannot run.
        connection = sqlite3.connect(
            target, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
                " PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -8000"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _data_version(self) -> object:
        """Changes when any other connection commits."""
        return self._link.lend(lambda link: (link.generation, link.read(_DATA_VERSION)), (), 0)

    def diagnose(self, error: Exception) -> Trouble | None:
        if not isinstance(error, sqlite3.Error | OSError):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return Trouble.CONFLICT
        if str(error).startswith(("no such table", "no such index")):
            return Trouble.MISSING
        return Trouble.UNAVAILABLE

    def is_at(self, url: sa.URL) -> bool:
        path = file_of(url) if url.drivername.startswith("sqlite") else None
        return bool(path and self._path and path.resolve() == self._path.resolve())

    def now(self, link: Link) -> float:
        return time.time()

    def create(self, link: Link) -> None:
        link.write(self.begin)
        for sql in (*map(_create_table, self.tables), *self.create_indexes()):
            link.write(sql)
        link.write("COMMIT")

    def scan(self, index: Index) -> str:
        return f"{self.jobs} INDEXED BY {self.index_name(index)} WHERE {index.where or '1 = 1'}"

    def insert(self, link: Link, records: Sequence[Record]) -> bool:
        stored = cast(SQLiteLink, link).write_many(self._insert, map(astuple, records))
        return stored == len(records)

    def update(self, link: Link, ids: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> None:
        values = ", ".join([f"{column} = coalesce(%s, {column})" for column in columns])
        cast(SQLiteLink, link).write_many(
            f"UPDATE {self.jobs} SET {values} WHERE id = %s",
            zip(*columns.values(), ids, strict=True),
        )


_DATA_VERSION = "PRAGMA data_version"
