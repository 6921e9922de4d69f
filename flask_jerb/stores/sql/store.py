"""The SQL store, which picks a dialect and retries calls after conflicts and disconnects."""

from __future__ import annotations

import random
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa
from flask import Flask

from ...chunking import chunks_by_weight
from ...errors import StoreUnavailable
from ...log import abbreviate
from ...records import Change, Record
from .. import base
from ..additions import labels_in
from ..base import DEADLINE, Cell, Count, Outlook, Query, Receipt, Swap, record_size
from . import labels, reads, writes
from .additions import SQLAdditions
from .connections import Connection, ServerPool, T
from .dialect import Dialect, ErrorKind
from .drivers import backend_of, engine_as_secure_as, parse_url, server_engine
from .search import search

_jitter = random.SystemRandom().uniform


class SQLStore(SQLAdditions):
    """Keeps jobs in SQLite, PostgreSQL, MySQL or MariaDB.

    :param url_or_engine: A database URL or a SQLAlchemy engine. Given an engine, the store
        connects with the engine's settings, but takes no connections from the engine's pool.
        ``"sqlite://"`` gives a private store in memory.
    :param namespace: The prefix of the store's table names.
    """

    searches_by_id = claims_from_lists = True

    def __init__(self, url_or_engine: str | sa.URL | sa.Engine, namespace: str = "jerb") -> None:
        if isinstance(url_or_engine, sa.Engine):
            self._engine: sa.Engine | None = url_or_engine
            url = url_or_engine.url
        else:
            self._engine, url = None, parse_url(url_or_engine)
        self._url = url
        self._db = _dialect(url, self._engine, namespace)
        self.namespace = namespace
        self.overlap = self._db.overlap
        self.shared = self._db.shared

    def setup(self) -> None:
        self._call(self._setup)
        self._set_up_additions()

    def create_tables(self) -> None:
        """Create the missing tables, even in a database where :meth:`setup` declines to."""
        self._call(partial(self._setup, force=True))
        self._call(partial(self._find_or_create_additions, force=True))

    def _serve(self, app: Flask) -> None:
        if isinstance(pool := self._db.pool, ServerPool):
            pool.app = weakref.ref(app)

    def _setup(
        self, connection: Connection, tables_missing: bool = False, *, force: bool = False
    ) -> None:
        db = self._db
        db.check_version(connection)
        db.check_schema(connection)
        tables = db.format, db.jobs, db.cells
        versions = db.versions(connection, *tables)
        base.check_format(max(versions, default=0), self)
        if not versions or (tables_missing and db.repairs_indexes):
            if not force and (refusal := self._refusal_to_create(connection)):
                raise StoreUnavailable(refusal)
            db.create(connection, db.tables)
            base.check_format(max(db.versions(connection, *tables), default=0), self)
        if base.FORMAT_VERSION not in versions:
            connection.write(db.stamp(db.format, base.FORMAT_VERSION))
        db.schema = db.find_schema(connection)
        if tables_missing:
            self._find_or_create_additions(connection)

    def check_writes(self) -> None:
        try:
            super().check_writes()
        except StoreUnavailable as error:
            cause = error.__cause__
            if not (isinstance(cause, Exception) and self._call(self._db.may_only_read, cause)):
                raise

    def sample_cells(self, groups: Sequence[str], limit: int) -> list[Cell]:
        return self._call(reads.sample_cells, self._db, groups, limit)

    def close(self) -> None:
        self._db.close()

    def now(self) -> float:
        return self._call(self._db.now)

    def insert(self, records: Sequence[Record]) -> Mapping[str, str]:
        if len(records) == 1 and not records[0].key and type(records[0]) is Record:
            self._call(self._insert_plain, records)
            return {}
        if labels_in(records):
            self._require()
        return self._call(writes.insert, self._db, records) if records else {}

    def _insert_plain(self, connection: Connection, records: Sequence[Record]) -> None:
        """Insert the job of a plain ``delay()``, with no transaction or check for duplicates."""
        db = self._db
        db.insert(connection, records)
        if records[0].status in writes.WAKING:
            if db.notifies:
                db.wake_workers(connection)
            elif db.poller.has_waited:
                db.poller.wake()

    def exchange(
        self, changes: Sequence[Change], wants: Mapping[str, int], token: str, now: float
    ) -> Receipt:
        return self._call(self._db.exchange, changes, wants, token, now, repeatable=False)

    def exchange_from_lists(
        self, changes: Sequence[Change], shares: base.Shares, token: str, now: float
    ) -> Receipt | None:
        exchange = self._db.exchange_from_lists
        return self._call(exchange, changes, shares, token, now, repeatable=False)

    def promote(self, now: float, limit: int) -> Outlook:
        return self._call(writes.promote, self._db, now, limit)

    def get(self, ids: Sequence[str], *, bodies: bool = True) -> list[Record]:
        return self._call(reads.get, self._db, ids, bodies)

    def find(self, query: Query, limit: int, *, bodies: bool = True) -> list[Record]:
        return self._call(reads.find, self._db, query, limit, bodies)

    def search(self, query: Query, terms: base.Terms, limit: int) -> base.Searched:
        self.missing_additions()  # This finds out whether there are labels to search.
        return self._call(search, self._db, query, terms, limit)

    def sizes(self, ids: Sequence[str]) -> Mapping[str, int]:
        return self._call(reads.sizes, self._db, ids)

    def waiting(self, limits: Mapping[str, int]) -> list[Record]:
        return self._call(reads.waiting, self._db, limits)

    def holders(self, keys: Sequence[str]) -> Mapping[str, str]:
        return self._call(reads.holders, self._db, keys)

    def count(self, batch: str | None = None) -> list[Count]:
        return self._call(reads.count, self._db, batch)

    def count_members(self, batch: str) -> dict[str, int]:
        return self._call(reads.count_members, self._db, batch)

    def read_cells(self, groups: Sequence[str], names: Sequence[str] | None = None) -> list[Cell]:
        return self._call(reads.read_cells, self._db, groups, names)

    def swap_cells(self, swaps: Sequence[Swap]) -> list[bool]:
        return self._call(writes.swap_cells, self._db, swaps, repeatable=False) if swaps else []

    def wait(self, timeout: float) -> bool:
        try:
            return self._db.wait(timeout)
        except Exception as error:
            kind = self._db.error_kind(error)
            if kind is None:
                raise
            if kind is ErrorKind.UNAVAILABLE:
                raise self._unavailable(error) from error
        # A wake-up may have been missed, so report that there may be work. setup() recreates
        # missing tables, or raises if the server is down.
        self.setup()
        return True

    def clear(self) -> None:
        self._call(writes.clear, self._db)

    def tidy(self) -> None:
        self._call(self._db.tidy)
        self._sweep_orphans()

    def describe(self) -> str:
        if not self.shared:
            return "SQLite in memory"
        return self._db.url.set(query={}).render_as_string(hide_password=True)

    def warnings(self) -> list[str]:
        return self._call(self._db.warnings)

    def lives_in(self, engine: sa.Engine) -> bool:
        return self.shared and (engine is self._engine or self._db.is_reached_by(engine))

    def has_table(self, name: str) -> bool:
        """Whether the store's database has a table of this name, which need not be the store's."""
        return bool(self._call(lambda connection: connection.read(self._db.find_table, (name,))))

    def _copy_security(self, engine: sa.Engine) -> None:
        """Before the first use, take over the TLS options of an engine with the same address."""
        if self._engine or backend_of(self._url) == "sqlite" or not self._db.is_at(engine.url):
            return
        if secure := engine_as_secure_as(self._url, engine):
            self._db = _dialect(secure.url, secure, self._db.namespace)

    def insert_within(self, connection: sa.Connection, records: Sequence[Record]) -> None:
        if new_labels := labels_in(records):
            self._require()
        for part in chunks_by_weight(writes.without_labels(records), record_size):
            if not self._db.insert_within(connection, part):
                self._call(self._setup, True)
                if not self._db.insert_within(connection, part):
                    raise StoreUnavailable(
                        f"The app's transaction cannot see the table {self._db.jobs} in"
                        f" {self.describe()}. Roll it back and try again."
                    )
        if new_labels:
            within = self._db.app_connection(connection)
            labels.add(within, self._db.qualified(), new_labels, are_new=True)

    def _call(
        self,
        work: Callable[..., T],
        *args: Any,
        repeatable: bool = True,
        patience: float = DEADLINE,
    ) -> T:
        """Call ``work(connection, *args)``, and retry after errors that a retry can fix.

        :param repeatable: Whether ``work`` may run again after a disconnect, when the server may
            already have committed the first try.
        :param patience: For how many seconds to keep retrying.
        """
        started = time.monotonic()
        conflicts = repairs = 0
        tables_missing = False
        while True:
            try:
                if tables_missing:
                    self._db.pool.run(self._setup, (True,), started)
                    tables_missing = False
                return self._db.pool.run(work, args, started)
            except Exception as error:
                kind = self._db.error_kind(error)
                if kind is None:
                    raise
                in_time = time.monotonic() < started + patience
                # A conflict is retried twice even after the deadline, because the time may have
                # passed while this process was suspended.
                if kind is ErrorKind.CONFLICT and (in_time or conflicts < 2):
                    conflicts += 1
                elif kind is ErrorKind.MISSING and repairs < 3:
                    tables_missing, repairs = True, repairs + 1
                elif kind is ErrorKind.DISCONNECTED and repeatable and in_time:
                    repeatable = False
                else:
                    raise self._unavailable(error) from error
            time.sleep(_jitter(0, min(conflicts, 10) * 0.0004))

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        cause = " ".join(str(error).split()) or type(error).__name__
        message = f"The job store at {self.describe()} is unavailable: {abbreviate(cause, 300)}"
        remedy = self._db.remedy(error)
        return StoreUnavailable(f"{message.rstrip('.')}. {remedy}" if remedy else message)


def _dialect(url: sa.URL, engine: sa.Engine | None, namespace: str) -> Dialect:
    backend = backend_of(url)
    # Only the dialect in use is imported, which shortens the app's start.
    if backend == "sqlite":
        from .sqlite import SQLite

        return SQLite(url, namespace)
    if backend == "postgresql":
        from .postgresql import PostgreSQL

        return PostgreSQL(server_engine(url, engine), namespace)
    from .mysql import MySQL

    return MySQL(server_engine(url, engine), namespace)
