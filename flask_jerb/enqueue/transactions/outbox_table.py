"""Reading and writing the outbox's rows in one of the app's databases."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath

import msgspec
from sqlalchemy import Connection, Engine

from ...chunking import chunks
from ...core.state import AppState
from ...ids import new_id
from ...records import LabelledRecord, Record
from .app_tables import AppTable, digest

#: The most bytes in one part of a row.
_PART = 1 << 20
#: A page of rows holds about this many bytes at most.
_PAGE_BYTES = 8 << 20
_PAGE_ROWS = 500
_SAFE = re.compile(r"[0-9a-f:-]*")
_decoder = msgspec.json.Decoder(list[LabelledRecord])


def decode(data: bytes) -> list[Record]:
    """Records without labels become plain again, which keeps them on the stores' fast paths."""
    astuple = msgspec.structs.astuple
    return [r if r.labels else Record(*astuple(r)[:-1]) for r in _decoder.decode(data)]


class OutboxTable(AppTable):
    """A row holds the jobs of one transaction, and its id is also its marker in the store.

    Every value is a number or hexadecimal, and is written into the statement. This works alike on
    every driver and character set, and lets PostgreSQL take two statements at once.
    """

    kind = "outbox"

    def __init__(self, engine: Engine, state: AppState) -> None:
        super().__init__(engine, state)
        #: Starts the id of each row, to tell this database's markers from those of other apps. The
        #: host is left out, because processes may reach it by different names.
        self.prefix = digest(PurePath(engine.url.database or "").name)[:8] + ":"

    def add(
        self, connection: Connection, store: str, now: float, records: Sequence[Record]
    ) -> str | Exception:
        """Write a row in the app's transaction. Return its id, or the error that refused it."""
        id = self.prefix + new_id(now).replace("-", "") + self.origin
        data = msgspec.json.encode(records)
        binary = "decode('{}', 'hex')" if self.backend == "postgresql" else "X'{}'"
        for part, start in enumerate(range(0, len(data), _PART)):
            values = f"'{id}', {part}, '{store}', {now!r}, "
            values += binary.format(data[start : start + _PART].hex())
            sql = (
                f"INSERT INTO {self.name} (id, part, store, created_at, records) VALUES ({values})"
            )
            if error := self.write_within(connection, sql):
                if part:
                    raise error  # Half a row must not be committed.
                return error
        return id

    def page(
        self,
        stores: Collection[str],
        demoted: Collection[str],
        after: str,
        skip: tuple[float, float],
    ) -> dict[str, bytes]:
        """The oldest rows whose ids come after ``after``, except those written during ``skip``."""
        where = f"{self._deliverable(stores, demoted)} AND id > {sql_list([after])}"
        where += f" AND NOT (created_at > {skip[0]!r} AND created_at < {skip[1]!r})"
        ids: dict[str, None] = {}
        total = 0
        for id, size in self.select(
            "id, length(records)", f"{where} ORDER BY id LIMIT {_PAGE_ROWS}"
        ):
            if total < _PAGE_BYTES:
                ids[id], total = None, total + size
        parts: dict[str, list[bytes]] = {}
        if ids:
            for id, data in self.select(
                "id, records", f"id IN ({sql_list(ids)}) ORDER BY id, part"
            ):
                parts.setdefault(id, []).append(bytes(data))
        return {id: b"".join(data) for id, data in parts.items()}

    def ids(self, limit: int) -> list[str]:
        return [id for (id,) in self.select("id", f"part = 0 LIMIT {limit:d}")]

    def count(self, stores: Collection[str], demoted: Collection[str]) -> tuple[int, float | None]:
        """How many rows there are, and when the oldest was written."""
        where = f"part = 0 AND {self._deliverable(stores, demoted)}"
        count, oldest = next(iter(self.select("count(*), min(created_at)", where)), (0, None))
        return count, oldest

    def remove(self, ids: Sequence[str]) -> bool:
        """Return ``False`` if rows are left for later. Their markers prevent a second delivery."""
        return all(self.delete(f"id IN ({sql_list(chunk)})") for chunk in chunks(ids))

    def _deliverable(self, stores: Collection[str], demoted: Collection[str]) -> str:
        """The condition for the rows of these stores, except on a replica.

        A replica may still show a row long after the row and its marker have been removed, and the
        jobs would then run twice.
        """
        return f"store IN ({sql_list(stores)}) AND {self.not_a_copy('id', demoted)}"


def sql_list(values: Iterable[str]) -> str:
    """Ids and digests as SQL. Anything else was not written by Jerb, and matches no row."""
    return ", ".join(f"'{value}'" if _SAFE.fullmatch(value) else "NULL" for value in values)
