"""The SQL store's side of the optional methods, and the setup of the tables that they need."""

from __future__ import annotations

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ...errors import ConfigError, StoreUnavailable
from ...ids import is_id
from ...records import Record
from ..additions import ADDITIONS_VERSION, Entry, Label, Position, labels_in
from ..base import DEADLINE, FORMAT_VERSION, Cell, Store, check_additions
from . import entries as entry_table
from . import idle_limit, lists, reads, writes
from . import labels as label_table
from .connections import Connection, T
from .dialect import Dialect

#: While the additions are missing, the store looks for them again after this many seconds.
LOOK_AGAIN_AFTER = 5.0
#: How many seconds ``setup`` waits for a lock that it needs to create the additions.
_SETUP_PATIENCE = 0.25


class SQLAdditions(Store):
    """The base class of ``SQLStore`` that implements the methods of ``Additions``."""

    _db: Dialect
    #: Why the additions are missing, or ``None`` if they are present or that is not known yet.
    _missing: str | None = None
    _looked_at = -math.inf

    @abstractmethod
    def _call(
        self,
        work: Callable[..., T],
        *args: Any,
        repeatable: bool = True,
        patience: float = DEADLINE,
    ) -> T: ...

    def _set_up_additions(self) -> None:
        # The caller's own transaction may hold SQLite's write lock, and plain jobs must not wait
        # for that. After a failure, the first use of the additions tries again.
        self._missing = None
        with suppress(StoreUnavailable):
            self._call(self._find_or_create_additions, patience=_SETUP_PATIENCE)

    def _refusal_to_create(self, connection: Connection) -> str | None:
        reason = self._db.reason_not_to_create(connection)
        return reason and (
            f"Jerb does not create its tables in {self.describe()} unasked: {reason}. To create"
            " them, run `flask jerb setup`, or the statements that `flask jerb setup --sql` prints."
        )

    def _find_or_create_additions(self, connection: Connection, *, force: bool = False) -> None:
        db, missing = self._db, None
        try:
            versions = db.versions(connection, db.additions, db.entries, db.labels)
            check_additions(max(versions, default=0), self)
            if not versions and not force:
                missing = self._refusal_to_create(connection)
            if not versions and not missing:
                db.create(connection, db.added_tables)
            if ADDITIONS_VERSION not in versions and not missing:
                connection.write(db.stamp(db.additions, ADDITIONS_VERSION))
        except Exception as error:
            if not db.is_denied(error):
                raise
            connection.write("ROLLBACK")
            missing = (
                f"The database user of {self.describe()} may not create or use the tables"
                f" {', '.join(table.name for table in db.added_tables)}. Run `flask jerb setup`"
                " as a user who may create them, and grant the app's user access to them."
            )
        self._looked_at = time.monotonic()
        self._missing, db.has_additions = missing, missing is None

    def missing_additions(self) -> str | None:
        return self._check_additions(LOOK_AGAIN_AFTER)

    def _sweep_orphans(self) -> None:
        # Every look that fails puts an error in the server's log, so housekeeping rarely looks.
        if not self._check_additions(60 * LOOK_AGAIN_AFTER):
            self._call(writes.sweep_orphans, self._db)

    def _check_additions(self, look_again_after: float) -> str | None:
        if self._db.has_additions:
            return None
        if self._missing is None:
            self._call(self._find_or_create_additions)
        elif time.monotonic() > self._looked_at + look_again_after:
            self._looked_at = time.monotonic()
            with suppress(StoreUnavailable):
                self._call(self._find_or_create_additions, patience=_SETUP_PATIENCE)
        return self._missing

    def _require(self) -> None:
        if missing := self.missing_additions():
            raise ConfigError(missing)

    def _call_added(self, work: Callable[..., T], *args: Any) -> T:
        """Call ``work(connection, dialect, *args)``, which needs the added tables."""
        self._require()
        return self._call(work, self._db, *args)

    def setup_statements(self) -> list[str]:
        db = self._db
        return [
            *(sql for table in (*db.tables, *db.added_tables) for sql in db.definition(table)),
            db.stamp(db.format, FORMAT_VERSION),
            db.stamp(db.additions, ADDITIONS_VERSION),
        ]

    def append_entries(
        self, entries: Sequence[Entry], claims: Mapping[str, str]
    ) -> Collection[str]:
        return self._call_added(entry_table.append, entries, claims)

    def append_entries_within(
        self, connection: sa.Connection, entries: Sequence[Entry], claims: Mapping[str, str]
    ) -> Collection[str]:
        self._require()
        within = self._db.app_connection(connection)
        if connection.dialect.name == "postgresql":
            if len(entries) == len(claims) == 1 and is_id(job := entries[0].job):
                db = self._db.qualified()
                return entry_table.append_one_on_postgresql(within, db, entries[0], claims[job])
            within.read(f"SELECT {idle_limit.POSTGRESQL}")
        elif connection.dialect.name != "sqlite":
            idle_limit.set_on_mysql(connection)
        self._db.prepare_to_lock(within)
        return entry_table.append_in_transaction(within, self._db.qualified(), entries, claims)

    def read_entries(self, job: str, kind: str, start: int, limit: int) -> list[Entry]:
        return self._call_added(entry_table.read, job, kind, start, limit)

    def delete_entries(self, job: str, kind: str, start: int, stop: int | None = None) -> None:
        self._call_added(entry_table.delete, job, kind, start, stop)

    def add_labels(self, labels: Sequence[Label]) -> None:
        self._call_added(label_table.add, labels)

    def remove_labels(self, labels: Sequence[Label]) -> None:
        self._call_added(label_table.remove, labels)

    def find_labels(
        self,
        name: str,
        limit: int,
        *,
        cursor: tuple[float, str] | None = None,
        oldest_first: bool = False,
    ) -> list[Label]:
        return self._call_added(label_table.find, name, limit, cursor, oldest_first)

    def labels_of(self, ids: Sequence[str]) -> list[Label]:
        return self._call_added(label_table.of_jobs, ids)

    # The next methods use only the tables of format 1, so they work without the added tables.

    def insert_once(
        self, deliveries: Mapping[str, Sequence[Record]], not_after: float
    ) -> Mapping[str, bool] | None:
        if any(map(labels_in, deliveries.values())):
            self._require()
        return self._call(writes.insert_once, self._db, deliveries, not_after)

    def insert_once_unflushed(
        self, deliveries: Mapping[str, Sequence[Record]], not_after: float
    ) -> Mapping[str, bool] | None:
        def insert(connection: Connection) -> Mapping[str, bool] | None:
            self._db.skip_flush(connection)
            return writes.insert_once(connection, self._db, deliveries, not_after)

        if any(map(labels_in, deliveries.values())):
            self._require()
        return self._call(insert)

    def flush_to_disk(self) -> None:
        if self._db.may_need_flush():
            self._call(self._db.flush_to_disk)

    def list_names(self, prefix: str, after: str, limit: int) -> list[str]:
        return self._call(lists.names, self._db, prefix, after, limit)

    def list_sizes(self, prefix: str) -> Mapping[str, int]:
        return self._call(lists.sizes, self._db, prefix)

    def find_unlisted(
        self, queue: str, after: Position | None, limit: int
    ) -> tuple[list[Record], Position | None]:
        return self._call(lists.unlisted, self._db, queue, after, limit)

    def scan_cells(
        self, group: str, cursor: str | None, limit: int
    ) -> tuple[list[Cell], str | None]:
        return self._call(reads.scan_cells, self._db, group, cursor, max(limit, 1))

    def notify(self) -> None:
        self._db.notify()
