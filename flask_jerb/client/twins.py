"""Uniqueness: giving a stored job its key, or merging it into the twin that holds that key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..details import Details, read_details, write_details
from ..policy import outcomes
from ..records import HELD, MERGED, Record, apply, guarded
from ..stores import Store
from .reading import update, write


def take_keys(store: Store, records: Sequence[Record], now: float) -> list[Record]:
    """Give held jobs their keys. Return those that are still held, for their parents' sake."""
    still_held = []
    while records:
        changes, keys = [], {}
        for record in records:
            details = read_details(record)
            if outcomes.wants_key(record, details):
                keys[record.id] = details.key
                changes.append(change := guarded(record, key=details.key))
                if not outcomes.has_parents(record, details):
                    change.status = outcomes.waiting_status(record.due_at, now)
            else:
                still_held.append(record)
        refused = write(store, changes)
        by_id = {record.id: record for record in records}
        for change in changes:
            if change.id not in refused:
                apply(change, by_id[change.id])
                if change.status is None:
                    still_held.append(by_id[change.id])
        if not refused:
            break
        _merge(store, {id: (by_id[id], keys[id]) for id in refused}, now)
        records = [record for record in store.get(list(refused)) if record.status == HELD]
    return still_held


def bring_forward(store: Store, due: Mapping[str, float], now: float) -> dict[str, Record]:
    """Make each of these jobs due no later than its given time, and return them by id."""
    twins = {twin.id: twin for twin in store.get(list(due))}
    moved = update(
        store, list(twins.values()), lambda twin: outcomes.brought_forward(twin, due[twin.id], now)
    )
    return twins | {twin.id: twin for twin in moved}


def _merge(store: Store, refused: Mapping[str, tuple[Record, str]], now: float) -> None:
    holders = store.holders(list({key for _, key in refused.values()}))
    due: dict[str, float] = {}
    changes = []
    for record, key in refused.values():
        if (twin := holders.get(key, record.id)) != record.id:
            due[twin] = min(due.get(twin, record.due_at), record.due_at)
            pointer = write_details(Details(survivor=twin))
            changes.append(guarded(record, status=MERGED, at=now, details=pointer))
    # In this order, a crash between the two loses nothing.
    bring_forward(store, due, now)
    write(store, changes)
