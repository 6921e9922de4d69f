"""The general form of ``Store.exchange`` and ``exchange_from_lists``: one transaction each.

SQLite and PostgreSQL have faster statements for the common cases, and fall back on this form. The
module also has the base class that PostgreSQL and MySQL share.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, ClassVar, Generic
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from msgspec.structs import astuple

from ...chunking import chunks_by_weight
from ...compat.flask import in_new_app_context
from ...errors import ConfigError
from ...records import FINISHED, READY, RUNNING, Change, Record
from ..base import Receipt, Shares, change_size
from . import reads, writes
from .app_transaction import Borrowed
from .connections import C, Connection, ServerPool, ServerTimeout
from .dialect import Dialect, ErrorKind
from .drivers import address, connect_alike
from .schema import CLAIM, DUE, column_of

SET_RUNNING = "status = 'running', token = %s, started_at = %s"
_CHANGE_FIELDS = tuple(map(column_of, Change.__struct_fields__))
#: The columns that a change can set. Its other fields identify the record or delete it.
CHANGEABLE = tuple(name for name in _CHANGE_FIELDS if name not in ("id", "was", "claim", "delete"))


class ExchangeDialect(Dialect):
    """Applies changes by locking the records, checking each guard in Python, and then writing."""

    #: The clause that locks the records to be changed.
    lock: ClassVar[str] = ""
    #: The clause that locks the records to be claimed, and skips any that are locked already.
    lock_or_skip: ClassVar[str] = ""

    @abstractmethod
    def update(
        self, connection: Connection, ids: Sequence[str], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        """Set ``columns[name][i]`` on the record ``ids[i]``. ``None`` leaves a column as it is."""

    def exchange(
        self,
        connection: Connection,
        changes: Sequence[Change],
        wants: Mapping[str, int],
        token: str,
        now: float,
    ) -> Receipt:
        def claim() -> list[Record]:
            each = (self.claim(connection, q, n, token, now) for q, n in wants.items() if n > 0)
            return [record for records in each for record in records]

        return self._apply_and_claim(connection, changes, claim)

    def exchange_from_lists(
        self,
        connection: Connection,
        changes: Sequence[Change],
        shares: Shares,
        token: str,
        now: float,
    ) -> Receipt | None:
        claim = partial(self._claim_shares, connection, shares, token, now)
        return self._apply_and_claim(connection, changes, claim)

    def _apply_and_claim(
        self, connection: Connection, changes: Sequence[Change], claim: Callable[[], list[Record]]
    ) -> Receipt:
        connection.write(self.begin)
        applied, watched = self.apply(connection, changes) if changes else ((), False)
        claimed = claim()
        connection.write("COMMIT")
        if not writes.WAKING.isdisjoint([change.status or change.was for change in applied]):
            self.wake_workers(connection)
        if len(applied) == len(changes):
            return Receipt([], claimed, watched)
        done = {change.id for change in applied}
        return Receipt([change.id for change in changes if change.id not in done], claimed, watched)

    def apply(
        self, connection: Connection, changes: Sequence[Change]
    ) -> tuple[Sequence[Change], bool]:
        """Apply changes. Return the ones applied, and whether a watched record finished."""
        ids = sorted([change.id for change in changes])
        rows = reads.by_id(
            connection, self, f"{self.id_text}, status, token, watched", ids, self.lock
        )
        guards = {row[:3]: row[3] for row in rows}
        valid = [change for change in changes if (change.id, change.was, change.claim) in guards]
        if deleted := [change.id for change in valid if change.delete]:
            writes.delete(connection, self, deleted)
        # Changes that take a unique key are applied last, so that they can take a key which
        # another change in this call releases.
        applied = [change for change in valid if change.delete or not change.key]
        self._write(connection, [change for change in applied if not change.delete])
        if len(applied) < len(valid):
            applied += self._take_keys(connection, [c for c in valid if c.key and not c.delete])
        for change in applied:
            if not change.delete and (change.status or change.was) in FINISHED:
                was_watched = guards[change.id, change.was, change.claim]
                if change.watched or (change.watched is None and was_watched):
                    return applied, True
        return applied, False

    def _take_keys(self, connection: Connection, changes: Sequence[Change]) -> list[Change]:
        """Apply and return the changes whose unique key no other record holds."""
        holders = reads.holders(connection, self, [change.key or "" for change in changes])
        granted = [c for c in changes if holders.setdefault(c.key or "", c.id) == c.id]
        self._write(connection, granted)
        return granted

    def _write(self, connection: Connection, changes: Sequence[Change]) -> None:
        for part in chunks_by_weight(changes, change_size, 100):
            if columns := changed_columns(part):
                self.update(connection, [change.id for change in part], columns)

    def next_ready(self, test: str = "1 = 1") -> str:
        """Return the clauses, from ``FROM`` on, that select a queue's next ready records.

        The parameters are the queue name twice, the parameters of ``test``, and the limit.
        """
        return (
            f"FROM {self.scan(CLAIM)} AND {self.key(CLAIM, 'queue')} = %s AND {self.unpaused('%s')}"
            f" AND {test} ORDER BY {self.order(CLAIM, 1)} LIMIT %s{self.lock_or_skip}"
        )

    def claim_hint(self, connection: Connection, queue: str) -> tuple[str, Sequence[object]]:
        """Return a condition, true of all the queue's ready records, that speeds up a claim."""
        return "1 = 1", ()

    def list_hint(self, priority: int, due_at: float) -> str:
        """Like :meth:`claim_hint`, for a claim from lists, given the queue's first ready record."""
        return "1 = 1"

    def claim(
        self, connection: Connection, queue: str, limit: int, token: str, now: float
    ) -> list[Record]:
        test, params = self.claim_hint(connection, queue)
        sql = f"SELECT {self.columns(True)} {self.next_ready(test)}"
        records = reads.to_records(self.read(connection, sql, (queue, queue, *params, limit)))
        for record in records:
            record.status, record.token, record.started_at = RUNNING, token, now
        self.assign(connection, SET_RUNNING, (token, now), [record.id for record in records])
        return records

    def _claim_shares(
        self, connection: Connection, shares: Shares, token: str, now: float
    ) -> list[Record]:
        queue, priority = shares.queue, shares.priority
        highest = self.read(
            connection,
            f"SELECT priority, due_at FROM {self.scan(CLAIM)} AND {self.key(CLAIM, 'queue')} = %s"
            f" AND {self.unpaused('%s')} ORDER BY {self.order(CLAIM, 1)} LIMIT 1",
            (queue, queue),
        )
        if not highest or highest[0][0] != priority:
            return []
        test = self.list_hint(*highest[0])
        found = reads.fronts(
            connection, self, shares.lists, bodies=True, test=test, lock=self.lock_or_skip
        )
        records = [r for r in found if (r.status, r.queue, r.priority) == (READY, queue, priority)]
        for record in records:
            record.status, record.token, record.started_at = RUNNING, token, now
        ids = [record.id for record in records]
        self.assign(connection, f"{SET_RUNNING}, waits_on = ''", (token, now), ids)
        return records

    def promote(self, connection: Connection, now: float, limit: int) -> None:
        connection.write(self.begin)
        rows = self.read(
            connection,
            f"SELECT {self.id_text} FROM {self.scan(DUE)} AND {self.key(DUE, 'due_at')} <= %s"
            f" ORDER BY {self.order(DUE)} LIMIT %s{self.lock_or_skip}",
            (now, limit),
        )
        self.assign(connection, "status = 'ready'", (), [id for (id,) in rows])
        connection.write("COMMIT")

    def assign(
        self, connection: Connection, values: str, params: Sequence[object], ids: Sequence[str]
    ) -> None:
        """Apply the same ``SET`` list to all the records with these ids."""
        for test, part in self.in_parts(ids):
            connection.write(
                f"UPDATE {self.jobs_by_id} SET {values} WHERE id {test}", (*params, *part)
            )


def transpose(changes: Sequence[Change]) -> dict[str, Sequence[Any]]:
    """Return every field's values, one for each change, under the name of the field's column."""
    return dict(zip(_CHANGE_FIELDS, zip(*map(astuple, changes), strict=True), strict=True))


def changed_columns(changes: Sequence[Change]) -> dict[str, Sequence[Any]]:
    """Like :func:`transpose`, but only for the columns that at least one change sets."""
    fields = transpose(changes)
    return {name: fields[name] for name in CHANGEABLE if fields[name].count(None) < len(changes)}


class ServerDialect(ExchangeDialect, Generic[C]):
    """The base class for PostgreSQL and MySQL, which are reached through a connection pool."""

    lock_or_skip = " FOR UPDATE SKIP LOCKED"
    pool: ServerPool[C]

    def __init__(
        self, engine: sa.Engine, namespace: str, make_connection: Callable[..., C]
    ) -> None:
        super().__init__(engine.url, namespace)
        self.engine = engine
        self.sql_dialect = engine.dialect
        self.pool = ServerPool(engine, make_connection)
        self._reached_by: WeakKeyDictionary[sa.Pool, bool] = WeakKeyDictionary()

    @abstractmethod
    def classify(self, error: Exception) -> ErrorKind:
        """Return the kind of an error that the driver or its socket raised."""

    def error_kind(self, error: Exception) -> ErrorKind | None:
        error = getattr(error, "orig", None) or error
        if isinstance(error, ServerTimeout):
            return ErrorKind.UNAVAILABLE
        if not isinstance(error, OSError | self.sql_dialect.loaded_dbapi.Error):
            return None
        if (kind := self.classify(error)) is ErrorKind.DISCONNECTED:
            self.pool.close()
        return kind

    def check_schema(self, connection: Connection) -> None:
        # The store's connections skip checkout listeners. If one of those leads to stored jobs,
        # going on would hide them, and might take another deployment's jobs instead.
        if not self.engine.pool.dispatch.checkout:
            return
        sql = "SELECT table_schema FROM information_schema.tables WHERE table_name = %s"
        others = {schema for (schema,) in connection.read(sql, (self.tables.jobs.name,))}
        others.discard(self.find_schema(connection))
        if others and (schema := self._schema_after_checkout()) in others:
            raise ConfigError(
                f"A checkout listener of the engine leads to Jerb's tables in {schema!r}, but"
                " Jerb's own connections run no checkout listeners. Choose that schema in a connect"
                " listener instead."
            )

    def _schema_after_checkout(self) -> str | None:
        pool = self.engine.pool.recreate()
        # A listener that cannot work without a request chooses no schema for the whole app.
        with suppress(Exception), closing(in_new_app_context(self.pool.app(), pool.connect)) as raw:
            raw.detach()
            return self.find_schema(Borrowed(self.sql_dialect, raw))
        return None

    def is_at(self, url: sa.URL) -> bool:
        return address(url) == address(self.url)

    def is_reached_by(self, engine: sa.Engine) -> bool:
        # Comparing engines is slow, and every commit that enqueues asks.
        if (answer := self._reached_by.get(engine.pool)) is None:
            answer = engine.pool is self.engine.pool or (
                self.is_at(engine.url) and connect_alike(engine, self.engine)
            )
            self._reached_by[engine.pool] = answer
        return answer
