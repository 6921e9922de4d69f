"""The writes that are the same on every database."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from ...records import DELAYED, READY, Change, Record
from ..base import PAUSED, Outlook, Swap
from . import queries
from .dialect import Dialect
from .links import Link, chunks, chunks_by_weight, marks

#: A record that reaches one of these is news to a waiting worker.
WAKING: Final = frozenset((READY, *DELAYED))


def record_weight(record: Record) -> int:
    return len(record.payload) + len(record.details) + len(record.result) + 300


def change_weight(change: Change) -> int:
    return len(change.result or "") + len(change.details or "")


def insert(link: Link, db: Dialect, records: Sequence[Record]) -> dict[str, str]:
    if len(records) == 1:
        taken = _insert_part(link, db, records)
    else:
        taken = {}
        link.write(db.begin)
        # Writers that take keys in the same order cannot deadlock on them.
        for part in chunks_by_weight(sorted(records, key=attrgetter("key")), 1000, record_weight):
            taken |= _insert_part(link, db, part)
        link.write("COMMIT")
    if not db.inserts_announce and any(record.status in WAKING for record in records):
        db.announce(link)
    return taken


def _insert_part(link: Link, db: Dialect, records: Sequence[Record]) -> dict[str, str]:
    taken: dict[str, str] = {}
    while records and not db.insert(link, records):
        keyed = {record.id: record for record in records if record.key}
        for (id,) in queries.by_id(link, db, db.id_text, list(keyed)):
            del keyed[id]
        holders = queries.holders(link, db, [record.key for record in keyed.values()])
        taken |= {id: holders[record.key] for id, record in keyed.items() if record.key in holders}
        # A holder may have let go of its key since the insert.
        records = [record for id, record in keyed.items() if id not in taken]
    return taken


def promote(link: Link, db: Dialect, now: float, limit: int) -> Outlook:
    next_due = queries.next_due(link, db)
    if limit > 0 and next_due is not None and next_due <= now:
        db.promote(link, now, limit)
        next_due = queries.next_due(link, db)
    return Outlook(db.open_queues(link), next_due)


def swap_cells(link: Link, db: Dialect, swaps: Sequence[Swap]) -> list[bool]:
    if len(swaps) == 1:
        done = {swaps[0]: _swap(link, db, swaps[0])}
    else:
        link.write(db.begin)
        done = {swap: _swap(link, db, swap) for swap in sorted(swaps)}
        link.write("COMMIT")
    if any(swap.group == PAUSED and swap.new is None and done[swap] for swap in swaps):
        db.announce(link)
    return [done[swap] for swap in swaps]


def _swap(link: Link, db: Dialect, swap: Swap) -> bool:
    group, name, old, new = swap
    cell = "cell_group = %s AND name = %s"
    if old == new:
        rows = link.read(f"SELECT value FROM {db.cells} WHERE {cell}", (group, name))
        return (rows[0][0] if rows else None) == old
    if old is None:
        sql = db.insert_if_absent.format(f"{db.cells} (cell_group, name, value)", "(%s, %s, %s)")
        return link.write(sql, (group, name, new)) == 1
    if new is None:
        return link.write(f"DELETE FROM {db.cells} WHERE {cell} AND value = %s", swap[:3]) == 1
    sql = f"UPDATE {db.cells} SET value = %s WHERE {cell} AND value = %s"
    return link.write(sql, (new, group, name, old)) == 1


def clear(link: Link, db: Dialect) -> None:
    # In parts, so that no statement outlasts the deadline.
    some = f"SELECT {db.id_text} FROM {db.jobs} LIMIT 5000"
    while rows := link.read(some):
        link.write(db.begin)
        delete(link, db, [id for (id,) in rows])
        link.write("COMMIT")
    link.write(f"DELETE FROM {db.cells}")


def delete(link: Link, db: Dialect, ids: Sequence[str]) -> None:
    for part in chunks(ids):
        link.write(f"DELETE FROM {db.jobs} WHERE id IN ({marks(len(part))})", part)
