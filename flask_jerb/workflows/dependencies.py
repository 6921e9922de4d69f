"""Dependencies between jobs: blocking a child until its parents let it run.

A child is stored as ``held``. :func:`settle` then makes it ready, cancels it, or blocks it on one
parent at a time. That parent is marked as ``watched``, so that :func:`wake` settles its children
again when it finishes.

Every step is a guarded write, and unfinished work is visible in the store as a held child or as a
finished parent that is still watched. So any process can complete the work of one that died.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import signals, unique
from ..chunking import chunks
from ..config.parsing import MAX_INT
from ..core import edges, outcomes
from ..core.job import Job, JobData
from ..core.state import AppState
from ..details import read_details
from ..ids import is_id
from ..records import (
    BLOCKED,
    CANCELLED,
    FAILED,
    FINISHED,
    HELD,
    MERGED,
    UNFINISHED,
    Change,
    Record,
    apply,
    claim_order,
    guarded,
)
from ..stores import Query, Store
from ..stores.helpers import PAGE, load, pages, resolve, split_by_size, write
from . import events, failure_handlers, suspension
from .parents import Parent, parents_of


class _Decision(NamedTuple):
    """What to do with a child. It can run unless one of the first three fields is set."""

    waits_on: Record | None = None
    cancel: bool = False
    #: The child is a next run, and the job that enqueued it has finished.
    take_key: bool = False
    reason: str = ""


def advance(state: AppState) -> bool:
    """Settle all held jobs and wake all children that can go on. Return whether there were any."""
    found = failure_handlers.enqueue_marked(state)
    found |= events.publish_leftovers(state)
    for page in pages(state.store, Query([HELD], oldest_first=True)):
        settle_ids(state, [record.id for record in page])
        found = True
    return wake(state) or found


def settle_ids(state: AppState, ids: Sequence[str]) -> None:
    """Read the jobs a page at a time, and :func:`settle` those that are still held."""
    for page in load(state.store, ids):
        settle(state, [record for record in page if record.status == HELD])


def settle(state: AppState, held: Sequence[Record]) -> None:
    """Check the unique keys and the parents of held jobs, and give each job its next status."""
    for chunk in chunks(held):
        if suspended := [record for record in chunk if record.waits_on == outcomes.SUSPENDING]:
            suspension.settle(state, suspended)
            chunk = [record for record in chunk if record.waits_on != outcomes.SUSPENDING]
        _apply_decisions(state, unique.take_keys(state, chunk))


def wake(state: AppState) -> bool:
    """Settle the children of every watched job that has finished. Return whether there was one.

    Parents that finish during the call take turns with the earlier ones, one page of children at a
    time, so that a large workflow does not delay the others.
    """
    store, found = state.store, False
    in_progress: list[tuple[list[Record], Iterator[bool]]] = []
    query = Query([*FINISHED, MERGED], watched=True, oldest_first=True)
    while True:
        begun = {parent.id for parents, _ in in_progress for parent in parents}
        finished = store.find(query, PAGE + len(begun), bodies=False)
        if new := [parent for parent in finished if parent.id not in begun]:
            in_progress.append((new, _wake_children(state, new)))
        if not in_progress:
            return found
        found = True
        in_progress = [(parents, steps) for parents, steps in in_progress if next(steps, False)]


def _wake_children(state: AppState, parents: Sequence[Record]) -> Iterator[bool]:
    """Settle the parents' children, and yield between pages so that other parents get a turn."""
    store = state.store
    if any(map(failure_handlers.is_marked, parents)):
        failure_handlers.enqueue_marked(state)
    suspension.wake_waiters_of(state, parents)
    waiting = store.waiting({parent.id: MAX_INT for parent in parents})
    parent_of = {child.id: child.waits_on for child in waiting}
    del waiting
    # A cancellation also reaches the children that are waiting on another parent.
    cancelled = [id for p in parents if p.status == CANCELLED for id in (p.id, p.batch)]
    parent_of.update((child, parent) for parent, child in edges.children_of(store, cancelled))
    siblings = Counter(parent_of.values())
    # Children with few siblings go first, so that they do not wait behind a large fan-out.
    ids = sorted(parent_of, key=lambda id: (siblings[parent_of[id]], id))
    for number, part in enumerate(split_by_size(store, ids)):
        if number:
            yield True
        settle(state, [child for child in store.get(part) if child.status in (HELD, BLOCKED)])
    write(store, [guarded(parent, watched=False) for parent in parents])


def _apply_decisions(state: AppState, children: Sequence[Record]) -> None:
    """Release, cancel or block each child. Start again for those that another process changed."""
    store = state.store
    while children:
        now = state.now()
        decisions = _check_parents(store, children)
        decisions |= _check_next_runs(store, [c for c in children if not decisions[c.id].cancel])
        changes = {
            c.id: change for c in children if (change := _change_for(c, decisions[c.id], now))
        }
        again = write(store, list(changes.values()))
        for child in children:
            if child.id in changes and child.id not in again:
                apply(changes[child.id], child)
                if child.status == CANCELLED:
                    signals.job_cancelled.notify(state.app, job=Job(JobData(state, child)))
        # A child's ``waits_on`` is written before its parent is marked as watched, so that the
        # process that handles the finished parent always finds the child.
        waits = [
            (child, parent)
            for child in children
            if child.status == HELD and child.id not in again
            if (parent := decisions[child.id].waits_on)
        ]
        changed_parents = write(
            store, list({p.id: guarded(p, watched=True) for _, p in waits}.values())
        )
        again |= {child.id for child, parent in waits if parent.id in changed_parents}
        blocks = [outcomes.blocked_on_parent(c) for c, _ in waits if c.id not in again]
        again |= write(store, blocks)
        again |= {id for id, decision in decisions.items() if decision.take_key}
        waiting = [c for c in store.get(list(again)) if c.status in (HELD, BLOCKED)]
        children = unique.take_keys(state, waiting)


def _change_for(child: Record, decision: _Decision, now: float) -> Change | None:
    if decision.cancel:
        return outcomes.cancelled(child, now, decision.reason)
    if decision.take_key:
        return outcomes.followed(child, now)
    if decision.waits_on is None:
        return outcomes.released(child, now)
    if child.waits_on != decision.waits_on.id:
        return outcomes.held_for_parent(child, decision.waits_on.id, decision.reason)
    return guarded(child, reason=decision.reason) if child.reason != decision.reason else None


def _check_parents(store: Store, children: Sequence[Record]) -> dict[str, _Decision]:
    # Children with the same parents are grouped, so that those parents are checked only once.
    siblings: dict[tuple[tuple[str, bool], ...], list[Record]] = {}
    for child in children:
        details = read_details(child)
        needs = [(id, True) for id in details.after]
        needs += [(id, False) for id in details.after_finished]
        # A job that waits for a limit or a rate has already got past its parents.
        at_gate = child.waits_on and not is_id(child.waits_on)
        siblings.setdefault(() if at_gate else tuple(needs), []).append(child)
    # The edges are stored before the parents are read, so that a process that cancels or removes a
    # parent after the read finds its children.
    pairs: list[tuple[str, str]] = []
    for named, group in siblings.items():
        pairs += [(id, child.id) for child in group if not child.waits_on for id, _ in named]
    edges.add(store, pairs)
    found = resolve(store, [id for named in siblings for id, _ in named], bodies=False)
    decisions: dict[str, _Decision] = {}
    pairs = []
    for named, group in siblings.items():
        parents = [parent for need in named for parent in parents_of(store, found, *need)]
        first_run = _decide(parents)
        # A job that has run before can run again although its parents have been removed since.
        later_run = _decide(parent for parent in parents if parent.record is not None)
        decisions.update({c.id: later_run if c.started_at else first_run for c in group})
        survivors = [p.record.id for p in parents if p.record and p.record.id != p.id]
        pairs += [(id, child.id) for child in group for id in survivors]
    edges.add(store, pairs)
    return decisions


def _check_next_runs(store: Store, children: Sequence[Record]) -> dict[str, _Decision]:
    """A next run first waits for the job that enqueued it, whatever that job's outcome will be."""
    follows = {child.id: id for child in children if (id := read_details(child).follows)}
    found = resolve(store, list(follows.values()), bodies=False)
    decisions = dict.fromkeys(follows, _Decision(take_key=True))
    for child, id in follows.items():
        if (job := found.get(id)) and job.status in UNFINISHED:
            decisions[child] = _Decision(job, reason=f"Waits for its previous run {job.id}")
    return decisions


def _decide(parents: Iterable[Parent]) -> _Decision:
    unfinished: list[Record] = []
    failed = None
    for id, record, must_succeed in parents:
        if record is not None and record.status in UNFINISHED:
            unfinished.append(record)
        elif not must_succeed:
            continue
        elif record is None or record.status == CANCELLED:
            what = "deleted" if record is None else "cancelled"
            return _Decision(cancel=True, reason=f"Its parent {id} was {what}")
        elif record.status == FAILED:
            failed = record
    if unfinished:
        # The child waits on the parent that is likely to finish last, so that a child with many
        # parents is woken only a few times.
        last = max(unfinished, key=claim_order)
        return _Decision(last, reason=f"Waits for its parent {last.id}")
    if failed is not None:
        return _Decision(failed, reason=f"Its parent {failed.id} failed; retry that job to go on")
    return _Decision()
