"""Telling the batch members that were removed unsuccessful from those that succeeded first.

A batch's header names a member as leaving before it is removed, and the member counts as lost
once it is gone. So no crash in between can make it pass for a success.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..chunking import chunks
from ..details import Details, read_details, write_details
from ..ids import new_token
from ..records import CANCELLED, FAILED, MERGED, SUCCEEDED, Change, Record, guarded
from ..stores import Store, Swap
from .reading import resolve, update

# A cell in the group "twin:<id>" is named for a member that the job absorbed, and holds its batch.
_TWIN = "twin:"


def count(store: Store, batch: str) -> int:
    """How many members are lost. Ask after counting the others, so that none slips between."""
    return sum(_settled(store, header).dropped for header in store.get([batch]))


def note_twins(store: Store, merges: Iterable[tuple[Record, str]]) -> None:
    """Call before each record is merged into the job with that id."""
    swaps = [Swap(_TWIN + twin, call.id, None, call.batch) for call, twin in merges if call.batch]
    for chunk in chunks(swaps):
        store.swap_cells(chunk)


def announce(store: Store, records: Sequence[Record]) -> None:
    """Call before these finished records are removed."""
    _forget_twins(store, [r.id for r in records if r.batch and r.status == MERGED])
    unsuccessful = [record for record in records if record.status in (FAILED, CANCELLED)]
    # One of these may have been announced, and then been retried.
    succeeded = {record.id for record in records if record.status == SUCCEEDED}
    leaving: dict[str, set[str]] = defaultdict(set)
    for record in unsuccessful:
        leaving[record.batch].add(record.id)
    for chunk in chunks([_TWIN + record.id for record in unsuccessful]):
        for cell in store.read_cells(chunk):
            leaving[cell.value].add(cell.name)

    def decide(header: Record) -> Change | None:
        named = set(read_details(header).leaving)
        if leaving[header.id] <= named and not succeeded & named:
            return None
        details = _settled(store, header)
        # Those that another process has removed meanwhile are its to count.
        present = resolve(store, list(leaving[header.id]), bodies=False)
        details.leaving = sorted({*details.leaving, *present} - succeeded)
        return guarded(header, details=write_details(details), token=new_token())

    if batches := {*leaving, *(record.batch for record in records)} - {""}:
        update(store, store.get(list(batches)), decide)


def _settled(store: Store, header: Record) -> Details:
    details = read_details(header)
    present = resolve(store, details.leaving, bodies=False)
    details.dropped += len(details.leaving) - len(present)
    details.leaving = list(present)
    return details


def _forget_twins(store: Store, members: Sequence[str]) -> None:
    for found in map(store.get, chunks(members)):
        swaps = [Swap(_TWIN + read_details(m).survivor, m.id, m.batch, None) for m in found]
        store.swap_cells(swaps)
