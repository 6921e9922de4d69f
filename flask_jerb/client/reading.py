"""Reading and changing many records, in pages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ..chunking import chunks
from ..details import read_details
from ..records import MERGED, Change, Record, apply
from ..stores import Query, Store

PAGE = 1000
#: With bodies a record can take megabytes.
FULL_PAGE = 200


def pages(store: Store, query: Query, *, bodies: bool = False) -> Iterator[list[Record]]:
    size = FULL_PAGE if bodies else PAGE
    while page := store.find(query, size, bodies=bodies):
        query = query._replace(cursor=(page[-1].at, page[-1].id))
        yield page
        if len(page) < size:
            return


def resolve(store: Store, ids: Sequence[str], *, bodies: bool = True) -> dict[str, Record]:
    """The record that each id stands for: its own, or that of the twin that absorbed it."""
    found = {
        record.id: record
        for chunk in chunks(list(dict.fromkeys(ids)))
        for record in store.get(chunk, bodies=bodies)
    }
    if merged := [id for id, record in found.items() if record.status == MERGED]:
        links = {link.id: read_details(link).survivor for link in store.get(merged)}
        survivors = resolve(store, [id for id in links.values() if id], bodies=bodies)
        for id in merged:
            del found[id]
            if survivor := survivors.get(links.get(id, "")):
                found[id] = survivor
    return found


def write(store: Store, changes: Sequence[Change]) -> set[str]:
    """Apply the changes, and return the ids of those that were refused."""
    return {id for chunk in chunks(changes) for id in store.exchange(chunk, {}, "", 0.0).refused}


def update(
    store: Store,
    records: Sequence[Record],
    decide: Callable[[Record], Change | None],
    *,
    bodies: bool = True,
) -> list[Record]:
    """Write ``decide``'s change to each record, deciding afresh when another write came first.

    Return the records that were changed, as they now are.
    """
    changed = []
    while decided := [(record, change) for record in records if (change := decide(record))]:
        refused = write(store, [change for _, change in decided])
        for record, change in decided:
            if record.id not in refused:
                apply(change, record)
                changed.append(record)
        records = store.get(list(refused), bodies=bodies) if refused else []
    return changed
