"""Receipts, which make a step's writes happen exactly once when the jobs are kept elsewhere.

A step inserts a receipt in its own transaction, then checks its claim, then commits, and then
copies its entries from the receipt to the store. If it dies before the copy, the next run finds the
receipt.

A frozen worker may also commit late. It has then checked its claim before the job was taken over,
so its receipt was inserted even earlier. The next run therefore tries to insert the same receipt,
which waits until that transaction has ended, one way or the other. Only if that transaction is
also creating the table does the next run miss it. The step then runs again, but cannot commit,
because its receipt is a duplicate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import msgspec
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from ..core.state import AppState
from ..core.step_log import StepEntry
from ..enqueue.transactions.app_tables import (
    AppTable,
    can_hold_tables,
    digest,
    first_line,
    is_missing,
    is_refusal,
)
from ..enqueue.transactions.outbox_table import sql_list
from ..errors import ConfigError, StepMisuse, StoreUnavailable
from ..log import logger
from ..stores import Entry, Store
from ..stores.sql import idle_limit

#: The most bytes in one row, since MySQL limits the size of a statement.
_PART = 1 << 20
_PAGE = 500
_read_entries = msgspec.json.Decoder(list[Entry]).decode


class ReceiptTable(AppTable):
    """As in the outbox, every value is a number or hexadecimal, and is part of the statement."""

    kind = "receipts"

    def __init__(self, engine: Engine, state: AppState) -> None:
        super().__init__(engine, state)
        # Apps can share a database, and each may only prune the receipts of its own store.
        self._store = digest(state.unopened_store.describe(), state.namespace)[: -len(self.origin)]
        #: Pruning goes on after this job's id.
        self._cursor = ""

    def add(self, connection: Connection, step: StepEntry, entries: Sequence[Entry]) -> bool:
        """Insert a receipt in the step's transaction. Return ``False`` if another run has it."""
        data, key = msgspec.json.encode(entries), (entries[0].job, step.generation, step.number)
        for part, start in enumerate(range(0, len(data), _PART)):
            sql = self._insert(*key, part, data[start : start + _PART])
            if self.backend == "postgresql":
                sql += f" RETURNING {idle_limit.POSTGRESQL}"
            try:
                error = self.write_within(connection, sql)
            except IntegrityError:
                return False
            if error is None:
                continue
            if self._is_duplicate(error):
                return False
            if is_missing(error) and not self.was_just_refused:
                raise StoreUnavailable(
                    f"The step {step.name!r} needs the table {self.definition.name} in"
                    f" {self.describe()}, which could not be created in time."
                ) from error
            if is_refusal(error):
                raise ConfigError(
                    f"The step {step.name!r} writes to {self.describe()}, and cannot use the table"
                    f" {self.definition.name} there ({self.problem or first_line(error)}). Run"
                    " `flask jerb setup` as a role that may create tables, and grant the app"
                    " SELECT, INSERT and DELETE on the table."
                ) from error
            raise DBAPIError.instance(None, None, error, self.error) from error
        if self.backend == "mysql":
            idle_limit.set_on_mysql(connection)
        return True

    def find(self, job: str, generation: int, number: int) -> list[Entry]:
        """Return the entries in a receipt. If there is none, no earlier run can still commit it.

        :raise StoreUnavailable: The app's database is down or locked.
        """
        try:
            return self._find(job, generation, number)
        except (SQLAlchemyError, self.error) as error:
            if not self._is_outage(cause := getattr(error, "orig", None) or error):
                raise
            reason = first_line(cause)
            raise StoreUnavailable(f"{self.describe()} is unavailable: {reason}") from error

    def _find(self, job: str, generation: int, number: int) -> list[Entry]:
        if self.has_no_file:
            return []
        with self.pool.connect() as connection:
            if not self.exists(connection):
                return []
            try:
                self.execute(connection, self._insert(job, generation, number, 0, b""))
                return []
            except self.error as error:
                # A database that refuses receipts now, as during a failover, may hold earlier ones.
                if not (is_refusal(error) or self._is_duplicate(error)):
                    raise
            finally:
                connection.rollback()
            rows = f"FROM {self.name} WHERE job = {sql_list([job])}"
            rows += f" AND generation = {generation:d} AND number = {number:d}"
            try:
                parts = self.execute(connection, f"SELECT entries {rows} ORDER BY part")
                if data := b"".join(bytes(part) for (part,) in parts):
                    return _read_entries(data)
                # An engine in autocommit mode has kept a row that was meant to be rolled back.
                if parts:
                    self.execute(connection, f"DELETE {rows}")
            except self.error as error:
                # The app has no right to the table in this database, so no step has written here.
                if not is_refusal(error):
                    raise
                connection.rollback()
            return []

    def prune(self, store: Store) -> Iterator[None]:
        """Remove the receipts of jobs that are gone, up to the first page that has none."""
        while True:
            # Deleting rows on a replica that allows it would break its replication.
            where = f"store LIKE '{self._store}%' AND {self.not_a_copy('store')}"
            where += f" AND job > {sql_list([self._cursor])}"
            rows = self.select("DISTINCT job", f"{where} ORDER BY job LIMIT {_PAGE}")
            ids = [id for (id,) in rows]
            self._cursor = ids[-1] if len(ids) == _PAGE else ""
            if gone := set(ids) - {record.id for record in store.get(ids, bodies=False)}:
                self.delete(f"job IN ({sql_list(gone)})")
            if not gone or not self._cursor:
                return
            yield

    def _insert(self, job: str, generation: int, number: int, part: int, data: bytes) -> str:
        binary = "decode('{}', 'hex')" if self.backend == "postgresql" else "X'{}'"
        return (
            f"INSERT INTO {self.name} (job, generation, number, part, store, entries) VALUES"
            f" ({sql_list([job])}, {generation:d}, {number:d}, {part:d},"
            f" '{self._store}{self.origin}', {binary.format(data.hex())})"
        )

    def _is_outage(self, error: Exception) -> bool:
        driver = self.engine.dialect.loaded_dbapi
        return isinstance(error, (driver.OperationalError, driver.InterfaceError))

    def _is_duplicate(self, error: Exception) -> bool:
        return isinstance(error, self.engine.dialect.loaded_dbapi.IntegrityError)


class Receipts:
    """For each of an app's databases, how a step that writes there is recorded."""

    def __init__(self, state: AppState, store: Store) -> None:
        self.store = store
        engines = set(state.engines().values())
        self._homes = [engine for engine in engines if store.lives_in(engine)]
        #: Tables of receipts in the store's own database. This process needs none there, but reads
        #: the receipts of processes that did. See `AppTable.is_beside`.
        self._beside_store = [ReceiptTable(e, state) for e in self._homes if can_hold_tables(e)]
        self.tables = [
            ReceiptTable(engine, state)
            for engine in engines
            if engine not in self._homes and self._needs_receipts(engine)
        ]

    def tables_to_read(self) -> list[ReceiptTable]:
        return self.tables + [table for table in self._beside_store if table.is_beside(self.store)]

    def holds_store(self, engine: Engine) -> bool:
        return engine in self._homes or (
            all(table.engine is not engine for table in self.tables) and self.store.lives_in(engine)
        )

    def table_of(self, engine: Engine) -> ReceiptTable | None:
        """Return ``None`` if the database or the store would not survive a crash anyway."""
        for table in self.tables:
            if table.engine.pool is engine.pool or table.engine.url == engine.url:
                return table
        if self._needs_receipts(engine):
            raise StepMisuse(
                f"A step wrote to {engine.url.database!r}, which is not one of the app's binds, so"
                " a later run could not tell whether the write was committed. Add it as a bind."
            )
        return None

    def _needs_receipts(self, engine: Engine) -> bool:
        return self.store.shared and can_hold_tables(engine)


def receipts_of(state: AppState) -> Receipts:
    found, store = _by_state.get(state), state.unopened_store
    if found is None or found.store is not store:
        found = _by_state[state] = Receipts(state, store)
    return found


_by_state: WeakKeyDictionary[AppState, Receipts] = WeakKeyDictionary()


def prune(state: AppState) -> Iterator[int]:
    for table in receipts_of(state).tables_to_read():
        try:
            for _ in table.prune(state.store):
                yield 0
        except (SQLAlchemyError, table.error) as error:
            logger.debug(
                "Receipts in %s are not pruned: %s", table.describe(), type(error).__name__
            )
