"""Jobs that still wait for a commit when their request, job or command ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from click.exceptions import Exit
from flask import Flask, after_this_request, has_request_context, request

from ...compat.click import command_error
from ...compat.flask import app_context, raise_ungrouped
from ...core.job import JobData, running
from ...core.state import AppState
from ...errors import NeverCommitted, StoreUnavailable
from ...log import logger
from ..pending import PendingJob, Stage
from .buffer import TransactionBuffer, names, store

_ENVIRON_KEY = "flask_jerb.waiting"
_REASON = (
    "The job did not run because it waited for db.session.commit(), and its {} ended with"
    " neither a commit nor a rollback"
)


class WaitingJobs:
    """The jobs of one request or app context that were made to wait for a commit."""

    def __init__(self) -> None:
        self.jobs: list[PendingJob] = []
        self.status: int | None = None
        self._prune_at = 1000

    def add(self, jobs: Sequence[PendingJob]) -> None:
        self.jobs += jobs
        # Forget stored jobs now and then, since a command may commit millions in one context.
        if len(self.jobs) > self._prune_at:
            self.jobs = self.still_waiting()
            self._prune_at = 2 * len(self.jobs) + 1000

    def still_waiting(self) -> list[PendingJob]:
        return [job for job in self.jobs if job.stage is Stage.IN_TRANSACTION]

    def note_response(self, response: Any) -> Any:
        self.status = response.status_code
        return response


by_context: WeakKeyDictionary[object, WaitingJobs] = WeakKeyDictionary()
#: For each running job, the error that ``drain()`` should raise. A job's teardown cannot raise.
unraised: WeakKeyDictionary[JobData, NeverCommitted] = WeakKeyDictionary()


def remember(jobs: Sequence[PendingJob]) -> None:
    context = app_context()
    if (waiting := by_context.get(context)) is None:
        waiting = by_context[context] = WaitingJobs()
        if context is not None and _raises(context.app):
            raise_ungrouped(context, NeverCommitted)
    waiting.add(jobs)
    if has_request_context():
        environ = request.environ
        if (own := environ.get(_ENVIRON_KEY)) is None:
            own = environ[_ENVIRON_KEY] = WaitingJobs()
            after_this_request(own.note_response)
            after_this_request(waiting.note_response)
        own.add(jobs)


def end_context(state: AppState, error: BaseException | None) -> None:
    if (waiting := by_context.pop(app_context(), None)) and waiting.still_waiting():
        _end(state, waiting, command_error() if error is None else error)


def end_request(state: AppState, error: BaseException | None) -> None:
    """End a request that reused an outer app context, as requests in many test suites do."""
    waiting = request.environ.pop(_ENVIRON_KEY, None)
    # A bare test_request_context() gives no response, and its caller may yet commit.
    if waiting is not None and (waiting.status or error):
        if outer := by_context.get(app_context()):
            outer.status = None
        _end(state, waiting, error)


def _end(state: AppState, waiting: WaitingJobs, error: BaseException | None) -> None:
    if not (jobs := waiting.still_waiting()):
        return
    ended_well = _is_clean_exit(error) and (waiting.status or 0) < 400
    if ended_well and state.is_locked_by_caller():
        # The jobs can be stored once the app context has closed its session.
        return
    for buffer in {job.buffer for job in jobs if isinstance(job.buffer, TransactionBuffer)}:
        buffer.withdraw(jobs)
    scope = "job" if running.get() else "request" if waiting.status else "command or app context"
    if ended_well:
        _store_as_failed(state, jobs, scope)
    else:
        for job in jobs:
            job.discard(f"its {scope} ended with an error")


def _store_as_failed(state: AppState, jobs: Sequence[PendingJob], scope: str) -> None:
    for job in jobs:
        job.fail(_REASON.format(scope))
    outcome = "They are stored as failed"
    try:
        store(state, jobs)
    except StoreUnavailable as error:
        outcome = f"They could not even be stored as failed ({error})"
    never_committed = NeverCommitted(
        f"A {scope} ended with neither db.session.commit() nor a rollback, while these jobs waited"
        f" for its commit: {names(jobs)}. {outcome}. Commit the session, or enqueue with"
        " transactional=False."
    )
    if _raises(state.app):
        if (current := running.get()) is None:
            raise never_committed
        unraised[current] = never_committed
    logger.error("%s", never_committed)


def _raises(app: Flask) -> bool:
    """Whether a forgotten commit raises an error in this app, instead of logging one."""
    return app.debug or app.testing


def _is_clean_exit(error: BaseException | None) -> bool:
    if running.get() is None and isinstance(error, SystemExit | Exit):
        return not (error.code if isinstance(error, SystemExit) else error.exit_code)
    return error is None
