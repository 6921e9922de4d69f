"""Looking up the parents, children and batch members of jobs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..chunking import chunks
from ..details import Details, read_details
from ..errors import Fail
from ..records import BATCH, FINISHED, MERGED, UNFINISHED, Record
from ..stores import Query, Store, Swap
from .reading import pages, resolve

# A cell in the group "needs:<parent>" is named for a child of that job or batch.
_NEEDS = "needs:"


def link(store: Store, pairs: Iterable[tuple[str, str]]) -> None:
    """Note each ``(parent, child)``, for retention and for cancelling."""
    for chunk in chunks([Swap(_NEEDS + parent, child, None, "1") for parent, child in set(pairs)]):
        store.swap_cells(chunk)


def unlink(store: Store, pairs: Iterable[tuple[str, str]]) -> None:
    for chunk in chunks([Swap(_NEEDS + parent, child, "1", None) for parent, child in set(pairs)]):
        store.swap_cells(chunk)


def links(store: Store, parents: Iterable[str]) -> list[tuple[str, str]]:
    """``(parent, child)`` for every child of these jobs and batches."""
    groups = [_NEEDS + parent for parent in set(parents) if parent]
    cells = (cell for chunk in chunks(groups) for cell in store.read_cells(chunk))
    return [(cell.group.removeprefix(_NEEDS), cell.name) for cell in cells]


def member_ids(
    store: Store, batch: str, statuses: Sequence[str] = (*UNFINISHED, *FINISHED, MERGED)
) -> list[str]:
    """In the order in which they were added."""
    found = pages(store, Query(statuses, batch=batch))
    return sorted({record.id for page in found for record in page})


def parent_records(store: Store, details: Details) -> list[Record]:
    """A job's parents in order, with each batch replaced by its members."""
    return [
        *_expand(store, details.after, needed=True),
        *_expand(store, details.after_finished, needed=False),
    ]


def _expand(store: Store, named: Sequence[str], *, needed: bool) -> list[Record]:
    found = resolve(store, named)
    ids, expected = [], 0
    for id in named:
        is_batch = id in found and found[id].status == BATCH
        ids += member_ids(store, id) if is_batch else [id]
        expected += read_details(found[id]).total if is_batch else 1
    found |= resolve(store, [id for id in ids if id not in found])
    records = [found[id] for id in ids if id in found]
    if needed and len(records) < expected:
        raise Fail(
            f"{expected - len(records):,} of the {expected:,} jobs that this one runs after have"
            " been removed, and their results with them. Run them again, or raise JERB_KEEP."
        )
    return records
