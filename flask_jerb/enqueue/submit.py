"""Writing new jobs to the store: at once, with a batch, or with the app's transaction."""

from __future__ import annotations

from collections.abc import Sequence

from .. import signals, unique
from ..core import debounce, outcomes
from ..core.job import JobData, running
from ..core.state import AppState
from ..core.step_hooks import open_step
from ..core.transaction_hooks import NO_SESSION
from ..errors import ConfigError, StoreUnavailable
from ..log import logger
from ..records import BATCH, BLOCKED, EMITTED, FAILED, HELD, READY, SCHEDULED, Record
from ..stores.helpers import resolve
from ..workflows import dependencies, events
from .pending import PendingJob, Stage, unstored


def submit(state: AppState, jobs: Sequence[PendingJob], parents: Sequence[JobData] = ()) -> None:
    """Store the jobs together, or leave them to the batch or transaction that they wait for."""
    if defer(state, jobs, parents):
        return
    if len(jobs) == 1 and jobs[0].call is not None:
        store_one(state, jobs[0])
    else:
        store_all(state, jobs)


def defer(state: AppState, jobs: Sequence[PendingJob], parents: Sequence[JobData] = ()) -> bool:
    """Leave the jobs to a batch, a step or a transaction. Return whether one of those took them."""
    for parent in unstored(parents) if parents else ():
        if parent.stage is Stage.IN_BATCH and parent.buffer is not None:
            parent.buffer.add(jobs, parents)
            return True
    if (step := open_step.get()) is not None:
        if step.collect(jobs, parents):
            return True
    elif (caller := running.get()) is not None:
        caller.note_effect("an enqueue")
    transactions = state.transactions()
    if transactions is None:
        for job in jobs:
            if job.options.transactional is True:
                raise ConfigError(f"The job {job.name} has transactional=True. {NO_SESSION}")
        return False
    return transactions.defer(jobs, parents)


def correct_times(state: AppState, jobs: Sequence[PendingJob]) -> None:
    """Ask the store for its time, if any of the jobs was made with a guess at it."""
    for job in jobs:
        if job.guess is not None:
            state.now()
            (offset, at), record, job.guess = job.guess, job.record, None
            shift = state.clock.offset - offset
            wait = job.options.debounce.seconds if job.options.debounce else 0.0
            if wait and job.details.debounce:
                debounce.correct_clock(job.details.debounce, shift)
            if record.details:
                # The record has been completed for the outbox, so its details are written again.
                if job.details.renewed_at:
                    job.details.renewed_at += shift
                record = job.final_record()
            if at is None:
                record.due_at += shift
                record.at += shift
            elif record.status in (READY, SCHEDULED):
                now = state.clock.estimate()
                record.due_at = record.at = max(now, at) + wait
                record.status = SCHEDULED if record.at > now else READY


def store_one(state: AppState, job: PendingJob) -> None:
    """Store a job whose id nobody has seen yet.

    If the call turns out to be a duplicate, the job simply takes the existing job's id.
    """
    record = job.final_record()
    if record.details and outcomes.has_parents(job.details):
        return store_all(state, [job])
    if record.details and job.details.unique_key:
        record.key = job.details.unique_key
        if existing := unique.insert_or_merge(state, record):
            job.set_record(existing)
    else:
        state.store.insert([record])
    job.mark_stored()
    if signals.job_enqueued.receivers and not job.duplicate:
        signals.job_enqueued.notify(state.app, job=job.handle())


def store_all(state: AppState, jobs: Sequence[PendingJob]) -> None:
    """Store all of the jobs or none."""
    state.store.insert(records_for(jobs))
    mark_stored(state, jobs)


def records_for(jobs: Sequence[PendingJob]) -> list[Record]:
    """Records that can be inserted without touching any other job. Call this at their commit.

    A job with a unique key or with parents is inserted as ``held``. :func:`after_insert` then gives
    it its key and looks at its parents.
    """
    for job in jobs:
        # Even without ``expires`` of its own, a unique call may be merged into a job that expires,
        # and a remote job may get the option from its decorator in the other service.
        is_remote = job.record.name in job.state.registry.remote_names
        if job.options.expires is not None or job.options.unique or is_remote:
            job.note_commit()
        if (record := job.final_record()).details and record.status != FAILED:
            details = job.details
            if details.unique_key or outcomes.has_parents(details):
                record.status, record.waits_on = HELD, ""
    return [job.record for job in jobs]


def mark_stored(state: AppState, jobs: Sequence[PendingJob]) -> None:
    """Call this once the records from :func:`records_for` are committed."""
    for job in jobs:
        job.mark_stored()
    after_insert(state, jobs)


def after_insert(state: AppState, jobs: Sequence[JobData]) -> None:
    """Release the jobs that were inserted as ``held``, and send ``job_enqueued``."""
    if emitted := [job.record for job in jobs if job.record.name == EMITTED]:
        jobs = [job for job in jobs if job.record.name != EMITTED]
        try:
            events.publish(state, [record for record in emitted if record.status == BLOCKED])
        except StoreUnavailable as error:
            logger.warning("The events are stored, and a worker will publish them: %s", error)
    if held := [job for job in jobs if job.record.status == HELD]:
        try:
            dependencies.settle(state, [job.record for job in held])
            found = resolve(state.store, [job.id for job in held])
        except StoreUnavailable as error:
            logger.warning("The jobs are stored, and a worker will release them: %s", error)
        else:
            for job in held:
                job.set_record(found.get(job.id, job.record))
    if signals.job_enqueued.receivers:
        for job in jobs:
            if not job.duplicate and job.record.status not in (BATCH, FAILED):
                signals.job_enqueued.notify(state.app, job=job.handle())
