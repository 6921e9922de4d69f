"""The outbox, which commits jobs with the app's data when the store is somewhere else.

A transaction's jobs are written as a row in the app's own database. Right after the commit, the
same process delivers the row to the store, and a background thread later removes it. Workers
deliver the rows of processes that died. A delivery leaves a marker in the store, so that a second
delivery does nothing. The ``markers`` module removes these.

A delivery need not wait for the store's disk, since the row can be delivered again after a power
cut. The store is flushed before any row is removed.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakSet

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from ...core.job import JobData
from ...core.state import AppState
from ...core.transaction_hooks import OutboxStatus
from ...errors import ConfigError, JerbError, StoreUnavailable
from ...log import logger
from ...records import Record
from ...stores import Store, cells
from ...stores.additions import Additions
from .. import submit
from ..pending import PendingJob
from . import markers
from .app_tables import can_hold_tables, digest, first_line
from .outbox_table import OutboxTable, decode

#: Seconds for which workers leave a new row to the process that wrote it.
_GRACE = 2.0
#: Seconds between the background thread's rounds.
_INTERVAL = 0.5
#: The most delivered rows that a process remembers for a later round. Workers remove the others.
_MAX_DELIVERED = 10_000
#: The cells that list the names under which processes know this store, since its URL may differ
#: between them.
_NAMES = "outbox"

_outboxes: WeakSet[Outbox] = WeakSet()


class Row(NamedTuple):
    """A row that this process has written, and has yet to deliver."""

    outbox: Outbox
    table: OutboxTable
    id: str
    #: On the monotonic clock.
    written_at: float


class Outbox:
    """The outbox tables of one app, for one store."""

    def __init__(self, state: AppState, store: Store) -> None:
        self._state = state
        self._store = store
        self._name = digest(store.describe(), state.namespace)
        self._is_name_listed = False
        has_markers = type(store).insert_once is not Additions.insert_once
        self._is_enabled = state.settings.outbox and store.shared and has_markers
        self._tables: dict[Engine, OutboxTable | None] = {}
        #: Outbox tables in the store's own database. This process needs none there, but delivers
        #: the rows of processes that did. See `AppTable.is_beside`.
        self._beside_store: dict[Engine, OutboxTable] = {}
        self._warned: set[str] = set()
        #: While this is set, requests leave their rows to the background thread.
        self.store_is_down = False
        self.forget_parent_process()
        _outboxes.add(self)

    def forget_parent_process(self) -> None:
        self._lock = threading.Lock()
        self._has_thread = self.store_is_down = self._has_new_rows = False
        self._delivered: dict[OutboxTable, list[str]] = {}

    def table_of(self, engine: Engine) -> OutboxTable | None:
        """The table in one of the app's engines, if that database needs one."""
        if engine not in self._tables:
            possible = self._is_enabled and can_hold_tables(engine)
            table = OutboxTable(engine, self._state) if possible else None
            if table is not None and self._store.lives_in(engine):
                self._beside_store[engine], table = table, None
            self._tables.setdefault(engine, table)
        return self._tables[engine]

    def tables(self) -> list[OutboxTable]:
        return [table for e in self._state.engines().values() if (table := self.table_of(e))]

    def _tables_to_read(self) -> list[OutboxTable]:
        tables = self.tables()
        return tables + [t for t in list(self._beside_store.values()) if t.is_beside(self._store)]

    # In the process that commits

    def write(self, connection: Connection, records: Sequence[Record]) -> Row | None:
        """Write a row in the app's transaction. Return ``None`` if its database has no outbox."""
        if (table := self._table_for(connection.engine)) is None:
            return None
        written_at, now = time.monotonic(), self._state.clock.estimate()
        if not table.was_just_refused:
            if isinstance(added := table.add(connection, self._name, now, records), str):
                return Row(self, table, added, written_at)
            self._warn_once(_refused(table, table.problem or first_line(added)))
        return None

    def deliver(self, row: Row, jobs: Sequence[PendingJob]) -> None:
        """Deliver a row that has just been committed. If that fails, the row stays for later."""
        if not self.store_is_down:
            try:
                submit.correct_times(self._state, jobs)
                written_at = self._state.now() - (time.monotonic() - row.written_at)
                created = self._insert({row.id: [job.record for job in jobs]}, written_at)
            except JerbError as error:
                self.note_outage(error)
            except BaseException:
                # A timeout has interrupted the call. The jobs are committed all the same, and must
                # not be stored as failed for lack of a commit when their context ends.
                self._deliver_later(jobs)
                raise
            else:
                if created is not None:
                    with self._lock:
                        self._delivered.setdefault(row.table, []).append(row.id)
                    self._start_thread()
                    return submit.mark_stored(self._state, jobs)
        self._deliver_later(jobs)

    def _deliver_later(self, jobs: Sequence[PendingJob]) -> None:
        for job in jobs:
            job.mark_stored()
            job.in_outbox = True
        with self._lock:
            self._has_new_rows = True
        self._start_thread()

    def note_outage(self, error: Exception) -> None:
        if not self.store_is_down:
            logger.warning("Jobs wait in the outbox until the store takes them: %s", error)
        self.store_is_down = True
        self._start_thread()

    def forget(self, engine: Engine) -> None:
        """Do not reopen an engine that the app has disposed of. Workers will remove its rows."""
        if table := self._tables.get(engine):
            with self._lock:
                self._delivered.pop(table, None)

    def _table_for(self, engine: Engine) -> OutboxTable | None:
        """``engine.execution_options()`` makes a new engine object for the same database."""
        if engine not in self._tables:
            known = self._state.engines().values()
            same = [e for e in known if e.pool is engine.pool]
            same = same or [e for e in known if e.url == engine.url]
            if not same:
                return None  # No worker would look into this database.
            engine = same[0]
        return self.table_of(engine)

    def _start_thread(self) -> None:
        with self._lock:
            start, self._has_thread = not self._has_thread, True
        if start:
            try:
                threading.Thread(target=self._run, name="jerb-outbox", daemon=True).start()
            except RuntimeError:
                # The interpreter is exiting or is out of threads. Workers will do the work.
                self._has_thread = self.store_is_down = False

    def _run(self) -> None:
        """Remove delivered rows and wait out an outage. The thread ends when nothing is left."""
        while True:
            time.sleep(_INTERVAL)
            with self._lock:
                if not (self._delivered or self.store_is_down or self._has_new_rows):
                    self._has_thread = False
                    return
            try:
                self.remove_delivered(when_idle=True)
                if self.store_is_down or self._has_new_rows:
                    with self._state.app.app_context():
                        self._end_outage()
                self._list_name()
            except StoreUnavailable:
                pass
            except Exception as error:
                self._warn_once(f"The outbox could not be emptied: {error}")

    def _end_outage(self) -> None:
        # The backlog goes first, since a new job may have its parent there.
        self._has_new_rows = False
        try:
            self.flush()
        except StoreUnavailable:
            self.store_is_down = True
            raise
        self.store_is_down = False

    def remove_delivered(self, *, when_idle: bool = False) -> None:
        """Remove the rows that this process has delivered, or leave them to workers on an error.

        :param when_idle: Wait for a round in which the app is not using its SQLite file. A write
            from here would make a transaction fail that has read and then writes.
        """
        with self._lock:
            delivered, self._delivered = self._delivered, {}
        for table, ids in delivered.items():
            with self._reaching(table), contextlib.suppress(StoreUnavailable):
                if not self._remove(table, ids, when_idle):
                    with self._lock:
                        self._delivered.setdefault(table, []).extend(ids[-_MAX_DELIVERED:])

    def _remove(self, table: OutboxTable, ids: Sequence[str], when_idle: bool = False) -> bool:
        """Remove delivered rows. Return ``False`` if they are left for later."""
        self._store.flush_to_disk()
        return not (when_idle and table.is_in_use) and table.remove(ids)

    # In any process

    def flush(self, grace: float = 0.0) -> None:
        """Deliver and remove all rows, except those written in the last ``grace`` seconds."""
        if tables := self._tables_to_read():
            self._flush(tables, grace)

    def _flush(self, tables: Sequence[OutboxTable], grace: float) -> None:
        self.remove_delivered()
        names = self._names()
        for table in tables:
            with self._reaching(table):
                after, (demoted, _) = "", self._former_primaries(table, tables)
                while True:
                    now = self._state.now()
                    if not (rows := table.page(names, demoted, after, (now - grace, now + grace))):
                        break
                    self._remove(table, self._deliver_rows(rows, now))
                    after = next(reversed(rows))

    def maintain(self) -> None:
        """What a worker does every few seconds."""
        if tables := self._tables_to_read():
            self._flush(tables, _GRACE)
            with self._reaching(*tables):
                markers.prune(self._state, tables)

    def status(self, store_is_up: bool) -> OutboxStatus | None:
        tables, names = self.tables(), {self._name}
        with contextlib.suppress(StoreUnavailable):
            if store_is_up and (tables := self._tables_to_read()):
                names = self._names()
        if not tables:
            return None
        self.remove_delivered()
        now, rows, age, problems = self._state.clock.estimate(), 0, 0.0, []
        default = self._state.engines().get(None)
        for table in tables:
            with self._reaching(table):
                demoted, unreachable = self._former_primaries(table, tables)
                count, oldest = table.count(names, demoted | unreachable)
                rows, age = rows + count, max(age, now - (oldest or now))
                # Another bind may be a read-only replica, which needs no outbox.
                if table.engine is default and (problem := _try_to_create(table)):
                    problems.append(_refused(table, problem))
        return OutboxStatus(rows, age, problems)

    def _former_primaries(
        self, table: OutboxTable, tables: Sequence[OutboxTable]
    ) -> tuple[set[str], set[str]]:
        """Return the origins of the binds that are now replicas, and of those that are down.

        Only binds whose rows have been replicated into this table are asked. While such a bind is
        a primary, the rows are delivered from there. If it has become a replica, they must be
        delivered from here. If it is down, there is no telling which holds, so they wait.
        """
        origins, demoted, unreachable = table.foreign_origins("id"), set(), set()
        for other in (other for other in tables if other.origin in origins):
            try:
                if other.is_replica():
                    demoted.add(other.origin)
            except (SQLAlchemyError, OSError, other.error):
                unreachable.add(other.origin)
                self._warn_once(
                    f"The outbox in {table.describe()} has jobs that were written to"
                    f" {other.describe()}. They wait until that database can be reached. If it is"
                    " gone for good, remove that bind."
                )
        return demoted, unreachable

    def _deliver_rows(self, rows: Mapping[str, bytes], read_at: float) -> list[str]:
        """Deliver rows, and return the ids of those that can be removed."""
        try:
            deliveries = {id: decode(data) for id, data in rows.items()}
            created = self._insert(deliveries, read_at) or {}
        except StoreUnavailable:
            raise
        except Exception as error:
            # A row that is damaged or refused must not hold up the others.
            if len(rows) > 1:
                return [i for id in rows for i in self._deliver_rows({id: rows[id]}, read_at)]
            self._warn_once(f"The outbox row {next(iter(rows))} cannot be delivered: {error}")
            return []
        new = [record for id in created if created[id] for record in deliveries[id]]
        submit.after_insert(self._state, [JobData(self._state, record) for record in new])
        return list(created)

    def _insert(
        self, deliveries: Mapping[str, Sequence[Record]], seen_at: float
    ) -> Mapping[str, bool] | None:
        """``seen_at`` is a time before which the rows cannot have been removed."""
        store = self._state.store
        try:
            return store.insert_once_unflushed(deliveries, seen_at + markers.WINDOW)
        except ConfigError:
            # The store's role may not create what markers need. Until that is set up, jobs are
            # stored without them.
            store.insert([record for records in deliveries.values() for record in records])
            return dict.fromkeys(deliveries, True)

    def _names(self) -> set[str]:
        self._list_name()
        return {self._name, *(cell.name for cell in self._state.store.read_cells([_NAMES]))}

    def _list_name(self) -> None:
        if not self._is_name_listed:
            cells.swap(self._state.store, _NAMES, self._name, None, "1")
            self._is_name_listed = True

    @contextlib.contextmanager
    def _reaching(self, *tables: OutboxTable) -> Iterator[None]:
        """One database that is down must not stop the work on the others."""
        errors: tuple[type[Exception], ...] = (SQLAlchemyError, *(table.error for table in tables))
        try:
            yield
        except errors as error:
            where = ", ".join(table.describe() for table in tables)
            self._warn_once(f"The outbox in {where} cannot be reached: {type(error).__name__}")

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s", text)


def _try_to_create(table: OutboxTable) -> str | None:
    """Return what would keep a commit from creating the table, which only trying can tell."""
    # Many apps create their own tables only if they find none at all.
    if not table.was_just_refused and table.is_beside_other_tables():
        table.create()
    return table.problem


def _refused(table: OutboxTable, cause: str) -> str:
    return (
        f"Jerb cannot use its table {table.definition.name} in {table.describe()} ({cause}), so"
        " a crash just after a commit loses that commit's jobs. Run `flask jerb setup` as a role"
        " that may create tables, or apply what `flask jerb setup --sql` prints, and grant the app"
        " SELECT, INSERT and DELETE on the table."
    )


@atexit.register
def _remove_delivered_rows() -> None:
    for outbox in list(_outboxes):
        with contextlib.suppress(Exception):
            outbox.remove_delivered()


def _after_fork() -> None:
    for outbox in list(_outboxes):
        outbox.forget_parent_process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
