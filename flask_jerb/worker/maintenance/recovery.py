"""Recovers the running jobs of worker processes that have exited or whose leases have expired."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from ...core import outcomes
from ...core.fleet import read_workers, rewind_leases
from ...core.job import running
from ...core.outages import ErrorSuppressor
from ...core.state import AppState
from ...details import read_details
from ...errors import JerbError
from ...ids import owner_of
from ...log import logger
from ...records import FAILED, READY, RETRYING, RUNNING, Change, Record
from ...stores import Query, Swap
from ...stores.helpers import load, load_each, pages, write
from ...workflows import failure_handlers
from .. import reporting
from ..attempt import Attempt, DeadlineObserver
from ..children.journal import Outcome, Outcomes
from ..followups import FollowUps
from ..logs import recording
from ..progress import DirectWriter
from ..stopping import StopReason

_RUNS_AGAIN = "%s %s will run again: its process %s."


class ProcessExit(NamedTuple):
    """How a worker process ended."""

    worker_id: str
    #: A description of the crash, such as "was ended by SIGKILL". It is empty if there was no
    #: crash.
    crash: str = ""
    #: The ids of the jobs that ran past their timeouts, for which the process was killed.
    overdue: Sequence[str] = ()
    #: The outcomes in the process's journal, keyed by job id and claim token.
    outcomes: Outcomes = MappingProxyType({})
    #: Outcomes that the supervisor wrote for the process, and that are not yet logged or signalled.
    unreported: Sequence[tuple[Record, Change]] = ()


class RecoveredOutcome(NamedTuple):
    """The outcome of a job whose process is gone."""

    change: Change
    #: Logs and signals the outcome. Call it once the store has accepted the change.
    report: Callable[[], None]


#: Takes a function that reports an outcome, and calls that function now or later.
Reporter = Callable[[Callable[[], None]], None]


def recover_after_exit(
    state: AppState, ended: ProcessExit, report_with: Reporter = operator.call
) -> None:
    """Write an outcome for every job that a worker process held when it ended."""

    def held(record: Record) -> bool:
        return owner_of(record.token) == ended.worker_id

    # A job that is suspected of an earlier crash runs in an isolated process. If the worker process
    # also held other jobs, the suspected job is therefore not blamed for this crash.
    jobs = (record for records in _running_jobs(state, held) for record in records)
    others_to_blame = bool(ended.crash) and not all(map(_is_suspect, jobs))

    def decide(record: Record) -> RecoveredOutcome:
        if outcome := ended.outcomes.get((record.id, record.token)):
            return _finished(state, record, _complete_log(state, outcome))
        if record.id in ended.overdue:
            return timed_out(state, record)
        if ended.crash and not (others_to_blame and _is_suspect(record)):
            return crashed(state, record, ended.crash)
        log = partial(logger.info, _RUNS_AGAIN, record.name, record.id, "has ended")
        return RecoveredOutcome(outcomes.handed_back(record), log)

    _hand_back(state, held, decide, report_with)
    if ended.unreported:
        _after_outcomes(state, ended.unreported)
        for record, change in ended.unreported:
            report_with(_finished(state, record, change).report)


def held_by(state: AppState, worker_id: str, among: Sequence[str] | None = None) -> list[Record]:
    """Return the running jobs of one worker process, without their bodies.

    :param among: Read only the jobs with these ids, instead of all running jobs.
    """
    store = state.store
    found = pages(store, Query([RUNNING])) if among is None else [store.get(among, bodies=False)]
    running_jobs = (record for page in found for record in page if record.status == RUNNING)
    return [record for record in running_jobs if owner_of(record.token) == worker_id]


def write_outcomes(
    state: AppState, ids: Sequence[str], journal: Outcomes
) -> list[tuple[Record, Change]]:
    """Write these jobs' outcomes for a blocked process, and return those that were accepted."""
    accepted = []
    for page in load(state.store, ids):
        records = [r for r in page if (r.id, r.token) in journal]
        pairs = [(r, _complete_log(state, journal[r.id, r.token])) for r in records]
        refused = write(state.store, [change for _, change in pairs])
        accepted += [(record, change) for record, change in pairs if record.id not in refused]
    return accepted


def timeouts(state: AppState, ids: Sequence[str]) -> dict[str, float]:
    """Return the timeout of each of these jobs, by job id."""
    records = load_each(state.store, ids)
    return {record.id: _attempt(state, record).options.timeout for record in records}


def recover_expired_leases(state: AppState, *, thorough: bool, prefix: str = "") -> None:
    """Recover the jobs of workers whose leases have expired.

    :param thorough: Also look for running jobs whose worker is not listed in the store at all.
    :param prefix: Only consider workers whose ids start with this text.
    """
    store, now, lease = state.store, state.now(), state.settings.lease
    workers = read_workers(store)
    rewind_leases(store, state.clock, workers)
    expired = [
        c for c, worker in workers.items() if not worker.alive(now) and c.name.startswith(prefix)
    ]
    # The swap fails for a worker that has just renewed its lease.
    removed = store.swap_cells([Swap(*cell, None) for cell in expired]) if expired else []
    dead = {cell.name for cell, done in zip(expired, removed, strict=True) if done}
    known = {cell.name for cell in workers}

    def started_before(record: Record, cutoff: float) -> bool:
        # A start time far in the future was recorded before the clock was set back.
        return record.started_at < cutoff or state.clock.is_ahead(record.started_at, lease)

    def abandoned(record: Record) -> bool:
        owner = owner_of(record.token)
        if owner in known:
            return owner in dead and started_before(record, now)
        return owner.startswith(prefix) and started_before(record, now - lease)

    if dead or thorough:
        _hand_back(state, abandoned, lambda record: crashed(state, record, "went silent"))


def may_be_abandoned(state: AppState, own_id: str, since: float) -> bool:
    """Return whether any running job belongs to a worker without a recent heartbeat.

    :param own_id: The calling worker, whose heartbeats are ignored.
    :param since: The monotonic time after which a heartbeat counts as recent.
    """
    since = state.now() - (time.monotonic() - since)
    renewed = (w for w in read_workers(state.store).values() if w.seen > since)
    alive = {w.id for w in renewed if not state.clock.is_ahead(w.seen, w.lease)} - {own_id}
    found = pages(state.store, Query([RUNNING]))
    return any(owner_of(record.token) not in alive for page in found for record in page)


def crashed(
    state: AppState, record: Record, cause: str, *, alone: bool = False
) -> RecoveredOutcome:
    """Return the outcome of a job whose process crashed.

    :param cause: What happened to the process, for the log and the stored reason.
    :param alone: Whether the job had the process to itself, and so caused the crash.
    """
    record = _reload(state, record) if alone else record
    change = outcomes.crashed(record, state.clock.estimate(), cause, alone=alone)
    if change.status == FAILED:
        error = outcomes.JobCrashed(change.reason)
        failure_handlers.mark(state, record, change)
        return RecoveredOutcome(change, partial(_report, _attempt(state, record), change, error))
    return RecoveredOutcome(
        change, partial(logger.warning, _RUNS_AGAIN, record.name, record.id, cause)
    )


def timed_out(state: AppState, record: Record) -> RecoveredOutcome:
    """Return the outcome of a job whose process was killed because the job timed out."""
    attempt = _attempt(state, _reload(state, record))
    error, now = attempt.stop_error(StopReason.TIMEOUT), state.clock.estimate()
    change = outcomes.raised(attempt.record, attempt.job.details, attempt.options, error, now)
    failure_handlers.mark(state, record, change)
    return RecoveredOutcome(change, partial(_report, attempt, change, error))


def _complete_log(state: AppState, outcome: Outcome) -> Change:
    """Write a finished job's last log lines, and return the change that records its outcome.

    The lines go first, because the store takes none once the job has an outcome.
    """
    recording.write_for_other_process(state, outcome.log, outcome.change.claim)
    return outcome.change


def _finished(state: AppState, record: Record, change: Change) -> RecoveredOutcome:
    """Wrap the outcome of a job that finished before its process ended.

    The job's exception, if any, was lost with the process, so a ``JerbError`` replaces it.
    """
    raised = change.status in (FAILED, RETRYING, READY) and change.reason and change.details
    error = JerbError(change.reason) if raised else None
    return RecoveredOutcome(change, partial(_report, _attempt(state, record), change, error))


def _hand_back(
    state: AppState,
    wanted: Callable[[Record], bool],
    decide: Callable[[Record], RecoveredOutcome],
    report_with: Reporter = operator.call,
) -> None:
    store = state.store
    for records in _running_jobs(state, wanted):
        decided = [(record, decide(record)) for record in records]
        refused = write(store, [outcome.change for _, outcome in decided])
        accepted = [(record, outcome) for record, outcome in decided if record.id not in refused]
        for _, outcome in accepted:
            report_with(outcome.report)
        _after_outcomes(state, [(record, outcome.change) for record, outcome in accepted])


def _after_outcomes(state: AppState, accepted: Sequence[tuple[Record, Change]]) -> None:
    follow_ups = FollowUps(state)
    follow_ups.after_outcomes(accepted)
    follow_ups.history.flush()


def _running_jobs(state: AppState, wanted: Callable[[Record], bool]) -> Iterator[list[Record]]:
    """Yield the running jobs that ``wanted`` selects, with their bodies, a page at a time."""
    store = state.store
    ids = [r.id for page in pages(store, Query([RUNNING])) for r in page if wanted(r)]
    for page in load(store, ids):
        yield [record for record in page if record.status == RUNNING and wanted(record)]


def _is_suspect(record: Record) -> bool:
    return outcomes.is_suspect(read_details(record))


def _reload(state: AppState, record: Record) -> Record:
    """Read the job again, so that its outcome keeps the checkpoints that the process saved."""
    outages = ErrorSuppressor(quiet=True)
    while outages.worth_retrying:
        with outages:
            found = (r for r in state.store.get([record.id]) if r.status == RUNNING)
            return next((r for r in found if r.token == record.token), record)
        time.sleep(outages.pause)
    return record


def _attempt(state: AppState, record: Record) -> Attempt:
    return Attempt(state, record, DirectWriter(), DeadlineObserver())


def _report(attempt: Attempt, change: Change, error: BaseException | None) -> None:
    def in_app() -> None:
        running.set(attempt.job)
        with reporting.app_context(attempt.state.app):
            if report := reporting.prepare(attempt.job, change, error):
                report.log(accepted=True)
                report.signal()

    try:
        Context().run(in_app)
    except Exception:
        logger.exception("The outcome of the job %s could not be reported", attempt.record.name)
