"""``sleep`` and ``wait_for``.

The first time that a job has to wait, it records an unfinished entry with the deadline, so that
replays do not move the deadline. The outcome later replaces that entry. This one write, which the
claim guards, decides between an event and a timeout.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NoReturn, Protocol

from msgspec.structs import replace

from ..config.parsing import read_datetime
from ..core import outcomes
from ..core.current import RunningJob
from ..core.job import read_through_outage
from ..core.secrets import masker_for
from ..core.step_log import EVENT, JOBS, SLEEP, StepEntry
from ..details import Waiting
from ..errors import JobFailed, to_seconds
from ..log import abbreviate
from ..records import Change
from ..stores import Label
from ..workflows import events, suspension
from . import job_results
from .history import History
from .names import read_name


class _Run(Protocol):
    job: RunningJob
    history: History

    def reach(self, kind: str, name: str) -> tuple[int, StepEntry | None]: ...
    def replay(self, stored: StepEntry) -> Any: ...
    def end_transaction(self, name: str) -> None: ...
    def record(self, entry: StepEntry) -> None: ...
    def note_failure(self, entry: StepEntry, error: BaseException) -> None: ...
    def suspend(self, outcome: Change) -> NoReturn: ...
    def or_abort(self, work: Callable[..., Any], *args: Any) -> Any: ...


def sleep(run: _Run, name: str, duration: Any) -> None:
    name, state = read_name(name, "sleep"), run.job.state
    entry = _entry(run, SLEEP, name, _deadline(run, duration, "sleep"))
    if entry.finished_at:
        return
    if _is_due(run, entry):
        return _finish(run, entry)
    label = suspension.workflow_label(run.job.id)
    run.or_abort(read_through_outage, lambda: state.store.add_labels([label]))
    _suspend(run, entry, Waiting(sleep=name), f"Sleeps in {abbreviate(repr(name), 120)}")


def wait_for(run: _Run, what: Any, timeout: Any) -> Any:
    until = None if timeout is None else _deadline(run, timeout, "wait_for(timeout=...)")
    if isinstance(what, str):
        return _wait_for_event(run, read_name(what, "wait_for"), until)
    return _wait_for_jobs(run, job_results.read_awaited(what, run.job.record), until)


def _wait_for_event(run: _Run, name: str, until: float | None) -> Any:
    entry, store = _entry(run, EVENT, name, until), run.job.state.store
    if entry.finished_at:
        return run.replay(entry)
    # The time is read first, so that an event which came before the deadline is never missed.
    is_due = _is_due(run, entry)
    if event := run.or_abort(read_through_outage, lambda: events.read(store, name)):
        entry.result = event.value
        _finish(run, entry)
        return run.replay(entry)
    description = f"the event {name!r}"
    if is_due:
        label = Label(suspension.EVENT_LABEL + suspension.event_key(name), run.job.id, 0.0)
        run.or_abort(read_through_outage, lambda: store.remove_labels([label]))
        _time_out(run, entry, description)
    _suspend(run, entry, Waiting(event=name), f"Waits for {description}")


def _wait_for_jobs(run: _Run, awaited: job_results.Awaited, until: float | None) -> Any:
    entry, state = _entry(run, JOBS, awaited.name, until), run.job.state

    def look() -> tuple[str, Any] | JobFailed | None:
        try:
            return job_results.collect(state, awaited)
        except JobFailed as error:
            return error

    if not entry.finished_at:
        is_due = _is_due(run, entry)
        found = run.or_abort(read_through_outage, look)
        if isinstance(found, JobFailed):
            run.note_failure(entry, found)
            raise found
        if found is None:
            if is_due:
                _time_out(run, entry, awaited.description)
            _suspend(run, entry, Waiting(jobs=awaited.ids), f"Waits for {awaited.description}")
        entry.result, entry.job_names = found
        _finish(run, entry)
    return run.replay(entry) if entry.error else run.or_abort(job_results.decode, state, entry)


def _deadline(run: _Run, given: Any, what: str) -> float:
    if not isinstance(given, datetime):
        return run.job.state.clock.estimate() + to_seconds(given, what)
    return read_datetime(given, f"The time for {what}").timestamp()


def _entry(run: _Run, kind: str, name: str, until: float | None) -> StepEntry:
    """Return the stored entry if it is finished, or else one that the caller may change."""
    occurrence, stored = run.reach(kind, name)
    if stored is not None and stored.finished_at:
        return stored
    run.end_transaction(name)
    if stored is not None:
        return replace(stored)
    return replace(run.history.new(kind, name, occurrence), until=until)


def _is_due(run: _Run, entry: StepEntry) -> bool:
    return entry.until is not None and entry.until <= run.job.state.clock.estimate()


def _finish(run: _Run, entry: StepEntry) -> None:
    entry.finished_at = run.job.state.clock.estimate()
    run.record(entry)


def _time_out(run: _Run, entry: StepEntry, description: str) -> NoReturn:
    error = TimeoutError(f"The wait for {description} has timed out.")
    run.note_failure(entry, error)
    raise error


def _suspend(run: _Run, entry: StepEntry, waiting: Waiting, reason: str) -> NoReturn:
    job = run.job
    if entry.number == len(run.history.steps):
        run.record(entry)
    reason = masker_for(job.state, job).excerpt(reason, 200)
    if entry.until is not None:
        when = datetime.fromtimestamp(min(entry.until, 253_402_300_799), UTC)
        reason = f"{abbreviate(reason, 200)} until {when:%Y-%m-%d %H:%M:%S} UTC"
    waiting.until = entry.until
    job.details.waiting, job.edited = waiting, True
    run.suspend(outcomes.suspended(job.record, waiting, reason, job.state.clock.estimate()))
