"""The writes that are the same on every database."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Final

from ...chunking import chunks_by_weight
from ...records import DELAYED, READY, Record
from .. import weights
from ..base import PAUSED, Outlook, Swap
from . import queries
from .dialect import Dialect
from .links import Link

#: A record that reaches one of these is news to a waiting worker.
WAKING: Final = frozenset((READY, *DELAYED))
#: Up to this many swaps take no more statements one by one than together.
_FEW_SWAPS = 3


def insert(link: Link, db: Dialect, records: Sequence[Record]) -> dict[str, str]:
    if len(records) == 1:
        taken = _insert_part(link, db, records)
    else:
        taken = {}
        link.write(db.begin)
        # Writers that take keys in the same order cannot deadlock on them.
        for part in chunks_by_weight(sorted(records, key=attrgetter("key")), weights.of_record):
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
        while not (done := _swap_all(link, db, swaps)):
            link.write("ROLLBACK")
            link.write(db.begin)
        link.write("COMMIT")
    if any(swap.group == PAUSED and swap.new is None and done[swap] for swap in swaps):
        db.announce(link)
    return [done[swap] for swap in swaps]


def _swap_all(link: Link, db: Dialect, swaps: Sequence[Swap]) -> dict[Swap, bool]:
    """Empty if another writer has created one of the cells meanwhile."""
    done: dict[Swap, bool] = {}
    # Writers that lock cells in the same order cannot deadlock.
    for _, group in groupby(sorted(swaps), attrgetter("group")):
        for part in chunks_by_weight([*group], weights.of_swap, 250):
            if len(part) <= _FEW_SWAPS or any(swap.old == swap.new for swap in part):
                done |= {swap: _swap(link, db, swap) for swap in part}
            elif together := _swap_together(link, db, part):
                done |= together
            else:
                return {}
    return done


def _swap_together(link: Link, db: Dialect, swaps: Sequence[Swap]) -> dict[Swap, bool]:
    """Change cells of one group in three statements."""

    def among(some: Sequence[Swap]) -> tuple[str, Sequence[object]]:
        test, names = db.one_of([swap.name for swap in some])
        return f"FROM {db.cells} WHERE cell_group = %s AND name {test}", (some[0].group, *names)

    cells, params = among(swaps)
    rows = link.read(f"SELECT name, value {cells} ORDER BY name{db.for_update}", params)
    values: dict[str, str] = dict(rows)
    done = {swap: values.get(swap.name) == swap.old for swap in swaps}
    changing = [swap for swap in swaps if done[swap]]
    if present := [swap for swap in changing if swap.old is not None]:
        cells, params = among(present)
        link.write(f"DELETE {cells}", params)
    if new := [swap for swap in changing if swap.new is not None]:
        return done if _insert_cells(link, db, new) else {}
    return done


def _insert_cells(link: Link, db: Dialect, swaps: Sequence[Swap]) -> bool:
    rows = ",".join(["(%s, %s, %s)"] * len(swaps))
    sql = db.insert_if_absent.format(f"{db.cells} (cell_group, name, value)", rows)
    return link.write(sql, [v for s in swaps for v in (s.group, s.name, s.new)]) == len(swaps)


def _swap(link: Link, db: Dialect, swap: Swap) -> bool:
    group, name, old, new = swap
    cell = "cell_group = %s AND name = %s"
    if old == new:
        rows = link.read(f"SELECT value FROM {db.cells} WHERE {cell}", (group, name))
        return (rows[0][0] if rows else None) == old
    if old is None:
        return _insert_cells(link, db, [swap])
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
    for test, params in db.in_parts(ids):
        link.write(f"DELETE FROM {db.jobs} WHERE id {test}", params)
