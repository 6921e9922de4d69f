"""The actions that users take on jobs: run now, cancel and delete. Each takes many ids.

Given ``seen``, an action changes only the jobs that are still in those versions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from .. import signals, unique
from ..core import cancelled_runs, edges, outcomes, step_log
from ..core.job import Job, JobData
from ..core.state import AppState
from ..details import parse_details, read_details, write_details
from ..ids import new_token, read_id
from ..records import (
    CANCELLED,
    DELAYED,
    HELD,
    READY,
    RUNNING,
    SUCCEEDED,
    Change,
    Record,
    guarded,
    is_job,
)
from ..stores import Store, cells
from ..stores.helpers import load, resolve, update, write
from ..workflows import dependencies, failure_handlers, removed_members
from . import removable
from .versions import Seen, is_as_seen, version_of

Action = Callable[[AppState, Sequence[str]], int]


def run_now(
    state: AppState, ids: Sequence[str], from_step: str | None = None, *, seen: Seen = None
) -> int:
    """Make the jobs due now, including finished ones, and return how many were changed.

    :param from_step: Forget the step with this name first, and all later ones.
    """
    done, held = 0, []
    for records in _jobs(state, ids, seen):
        released, expected = set(), seen
        if unsettled := [record for record in records if record.status == HELD]:
            # Without these edges, retention could remove parents whose results the job needs.
            edges.add_to_parents(state.store, unsettled)
            # A unique job must have its key before it runs, or it could overlap an equal job.
            # If another job holds the key, the id now refers to that job.
            unique.take_keys(state, unsettled)
            released = {record.id for record in unsettled if record.status == READY}
            records = [job for page in _jobs(state, [r.id for r in records]) for job in page]
            if seen is not None:
                # Taking its key has changed the version of a job that goes on waiting.
                waiting = {r.id: version_of(r) for r in unsettled if r.status != READY}
                expected = {**seen, **waiting}
        decide = partial(_rerun, state, state.now(), from_step, expected)
        changed = update(state.store, records, decide)
        held += [record.id for record in changed if record.status == HELD]
        done += len(released | {record.id for record in changed})
    # Held jobs are settled last, so that a child sees that its parents are being run again too.
    dependencies.settle_ids(state, held)
    _wake_survivors(state, held)
    return done


def _wake_survivors(state: AppState, ids: Sequence[str]) -> None:
    """If a job was merged into an equal one, that one runs now, even if it waits for a retry."""
    found, now = resolve(state.store, ids, bodies=False), state.now()
    survivors = {job.id: job for id, job in found.items() if job.id != id}

    def decide(job: Record) -> Change | None:
        return outcomes.woken(job, now) if job.status in DELAYED else None

    update(state.store, list(survivors.values()), decide, bodies=False)


def _rerun(
    state: AppState, now: float, from_step: str | None, seen: Seen, record: Record
) -> Change | None:
    if not is_as_seen(record, seen):
        return None
    change = outcomes.rerun(record, now)
    if from_step is None or record.status == RUNNING:
        return change
    first = step_log.number_of(state.store, record, read_details(record), from_step)
    change = change or guarded(record, token=new_token())
    details = parse_details(change.details) if change.details else read_details(record)
    outcomes.forget_steps(details, first, now)
    change.details = write_details(details)
    return change


def cancel(state: AppState, ids: Sequence[str], *, seen: Seen = None) -> int:
    """Cancel the jobs, except for those that have succeeded, and return how many were cancelled."""
    done = 0
    for records in _jobs(state, ids, seen):
        for record in _cancel(state, records, "Cancelled on request", seen):
            signals.job_cancelled.notify(state.app, job=Job(JobData(state, record)))
            done += 1
    dependencies.wake(state)
    return done


def delete(state: AppState, ids: Sequence[str], *, seen: Seen = None) -> int:
    """Delete the jobs, whatever their status, and return how many were deleted."""
    store, done = state.store, 0
    for records in _jobs(state, ids, seen):
        left = [record.id for record in records]
        while records:
            # A job is cancelled before it is removed, so that a crash between the steps cannot
            # leave its children waiting for ever.
            cancelled = _cancel(state, records, "Deleted on request", seen)
            dependencies.wake(state)
            ended = [r for r in store.get(left, bodies=False) if r.status in (SUCCEEDED, CANCELLED)]
            if seen is not None:
                expected = {**seen, **{record.id: version_of(record) for record in cancelled}}
                done += remove(store, [record for record in ended if is_as_seen(record, expected)])
                break
            done += remove(store, ended)
            records = [record for record in store.get(left) if is_job(record)]
    return done


def for_one(state: AppState, action: Action, given: object) -> bool:
    """Apply an action to one id that a user gave, and return whether a job was changed."""
    id = read_id(given)
    return id is not None and action(state, [id]) > 0


def remove(store: Store, records: Sequence[Record]) -> int:
    """Remove finished records and their edges, and return how many records were removed."""
    their_edges = edges.read(store, (record.id for record in records))
    removed_members.note_removal(store, records, their_edges)
    refused = write(store, [guarded(record, delete=True) for record in records])
    gone = {record.id for record in records} - refused
    edges.remove_all(store, their_edges, gone)
    return len(gone)


def _cancel(state: AppState, records: Sequence[Record], reason: str, seen: Seen) -> list[Record]:
    now = state.now()

    def decide(record: Record) -> Change | None:
        if not is_as_seen(record, seen):
            return None
        cancelled_runs.add(state, record)
        over = record.status in (SUCCEEDED, CANCELLED)
        return None if over or not is_job(record) else outcomes.cancelled(record, now, reason)

    return update(state.store, records, decide)


def _jobs(state: AppState, ids: Sequence[str], seen: Seen = None) -> Iterator[list[Record]]:
    """Yield pages of jobs for the caller to change, and then tell retention if that concerns it."""
    state.refuse_if_locked("Jobs")
    found = resolve(state.store, ids, bodies=False)
    for page in load(state.store, list({found[id].id: None for id in ids if id in found})):
        jobs = [record for record in page if is_job(record) and is_as_seen(record, seen)]
        now = state.clock.estimate()
        measured = any(removable.may_be_measured(job, now) for job in jobs)
        if any(map(failure_handlers.is_marked, jobs)):
            # Changing a failed job removes its mark, so its handler has to be enqueued first.
            failure_handlers.enqueue_marked(state)
        yield jobs
        if measured:
            cells.put(state.store, *cells.RETENTION_OUTDATED, "yes")
