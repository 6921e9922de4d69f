"""Removing finished jobs that nothing needs any more."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..errors import ConfigError
from ..records import BATCH, FAILED, FINISHED, MERGED, STATUSES, SUCCEEDED, UNFINISHED, Record
from ..stores import Query, Store
from . import actions, counting, family, gates
from .reading import pages, resolve

if TYPE_CHECKING:
    from .runtime import Runtime

#: However many jobs succeed, each is kept for this many seconds.
MIN_KEEP = 60.0
#: A failed child may be retried, and then needs its parents again.
_NEEDY = (*UNFINISHED, FAILED)


def prune(runtime: Runtime) -> Iterator[int]:
    """Apply ``JERB_KEEP`` and ``JERB_KEEP_COUNT``, and yield how many jobs each step removed."""
    settings, now = runtime.settings, runtime.now()
    for status, seconds in settings.keep.items():
        if seconds is not None:
            yield from remove_older(runtime.store, status, now - seconds)
    if settings.keep_count is not None:
        kept = sum(c.total for c in counting.recount(runtime) if c.status == SUCCEEDED)
        excess = kept - settings.keep_count
        yield from remove_older(runtime.store, SUCCEEDED, now - MIN_KEEP, excess)
    gates.tidy(runtime)
    shortest = min((s for s in settings.keep.values() if s is not None), default=None)
    if shortest is not None:
        yield from remove_pointers(runtime.store, now - shortest)


def cleanup(runtime: Runtime, older_than: float, statuses: Sequence[str]) -> Iterator[int]:
    if older_than < 0:
        raise ConfigError(f"older_than must be 0 or more seconds, not {older_than:g}.")
    if unfinished := [status for status in statuses if status not in FINISHED]:
        raise ConfigError(f"cleanup removes finished jobs; status cannot be {unfinished[0]!r}.")
    runtime.refuse_if_locked("Jobs")
    before = runtime.now() - older_than
    for status in statuses:
        yield from remove_older(runtime.store, status, before)
    yield from remove_pointers(runtime.store, before)
    counting.forget(runtime)


def remove_older(
    store: Store, status: str, before: float, most: float = float("inf")
) -> Iterator[int]:
    if most <= 0:
        return
    for old in _older(store, status, before):
        free = _unneeded(store, old)
        removed = actions.remove(store, free[: int(min(most, len(free)))])
        yield removed
        if (most := most - removed) <= 0:
            return


def remove_pointers(store: Store, before: float) -> Iterator[int]:
    """Remove merged ids and batch headers whose jobs are gone. They count as no jobs."""
    for old in _older(store, MERGED, before):
        alive = resolve(store, [record.id for record in old], bodies=False)
        actions.remove(store, _unneeded(store, [r for r in old if r.id not in alive]))
        yield 0
    for old in _older(store, BATCH, before):
        empty = [r for r in old if not store.find(Query(STATUSES, batch=r.id), 1, bodies=False)]
        actions.remove(store, _unneeded(store, empty))
        yield 0


def _older(store: Store, status: str, before: float) -> Iterator[list[Record]]:
    # One record tells an idle worker that there is nothing to do.
    first = store.find(query := Query([status], oldest_first=True), 1, bodies=False)
    if first and first[0].at <= before:
        for page in pages(store, query):
            yield [record for record in page if record.at <= before]
            if page[-1].at > before:
                return


def _unneeded(store: Store, records: Sequence[Record]) -> list[Record]:
    batches = {record.batch for record in records if record.batch}
    needed = {id for id in batches if store.find(Query(UNFINISHED, batch=id), 1, bodies=False)}
    links = family.links(store, [*(record.id for record in records), *(batches - needed)])
    children = resolve(store, [child for _, child in links], bodies=False)
    live = {id for id, child in children.items() if child.status in _NEEDY}
    needed.update(parent for parent, child in links if child in live)
    family.unlink(store, [(parent, child) for parent, child in links if child not in children])
    return [r for r in records if not r.watched and r.id not in needed and r.batch not in needed]
