"""``current_job``: the running job, as its own code sees it."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar, cast, overload

from werkzeug.local import LocalProxy

from ..compat.awaiting import for_caller
from ..config.options import Options
from ..details import Amounts
from ..errors import EncodeError, JerbError, JobInterrupted
from ..log import logger, printable
from ..masking.known import MAX_PIECE
from ..records import Record
from ..stores import Entry
from ..stores.base import DEADLINE
from . import job_lists
from .job import Job, JobOrBatch, data_of, read_through_outage, running
from .secrets import JobWithSecrets, peek_or_note
from .state import AppState
from .step_hooks import StepRun, open_step

P = ParamSpec("P")
R = TypeVar("R")

#: Progress is written at most once in this many seconds.
PROGRESS_INTERVAL = 0.25
MAX_MESSAGE = 500
MAX_CHECKPOINT = 1 << 20


class ProgressWriter(Protocol):
    """Writes a running job's progress, checkpoint and steps to the store."""

    #: Whether the job may wait out an outage. Under ``drain``, no timeout would end the wait.
    waits_for_store: bool

    def save(self, job: RunningJob, patience: float | None) -> bool:
        """Wait up to ``patience`` seconds for the write. Return False if the claim is lost."""

    def append(
        self, job: RunningJob, entries: Sequence[Entry], patience: float | None = None
    ) -> bool:
        """Write entries, and wait until they are durable. Return False if the claim is lost."""


class RunLog(Protocol):
    def unwritten(self) -> list[Entry]:
        """Return the lines that the store has not confirmed."""

    def mask_new_lines(self, job: RunningJob) -> None:
        """Mask again the lines logged since the last call, as a step may have revealed a secret."""


def claim_lost() -> JobInterrupted:
    return JobInterrupted("The job was cancelled, or another worker has taken it over.")


class RunningJob(JobWithSecrets):
    __slots__ = (
        "claimed_at",
        "clock",
        "edited",
        "effects",
        "log",
        "next_report_at",
        "parents",
        "steps",
        "writer",
    )

    def __init__(self, state: AppState, record: Record, writer: ProgressWriter) -> None:
        JobWithSecrets.__init__(self, state, record)
        self.clock = state.clock
        self.writer = writer
        #: If this process holds two claims on one job, this tells which is the newer.
        self.claimed_at = record.started_at
        #: Whether the details have changed, so that the outcome has to write them.
        self.edited = False
        self.next_report_at = 0.0
        #: The run's log lines, once it has logged something.
        self.log: RunLog | None = None
        #: The parents, once the job has asked for them.
        self.parents: list[Job[Any]] | None = None
        #: The attempt's steps, once the job has reached one, and what it has done before that.
        self.steps: StepRun | None = None
        self.effects: tuple[str, ...] = ()

    @property
    def waits_for_store(self) -> bool:
        # If the job's own transaction locks the store, waiting would never end.
        return self.writer.waits_for_store and not self.state.is_locked_by_caller()

    def handle(self) -> CurrentJob:
        return CurrentJob(self)

    def refresh(self) -> None:
        """Does nothing, because the running job is more up to date than the store."""

    def keep_meta(self) -> None:
        """Have the outcome save ``meta``. The work is done, so a bad value is only logged."""
        if self.loaded_meta is not None:
            try:
                self.edited |= self.encode_meta()
            except Exception as error:
                logger.error("The changes to the meta of %s are not saved: %s", self.name, error)

    def save(self, patience: float) -> None:
        """Write the details, waiting up to ``patience`` seconds for the store."""
        self.edited = True
        # If the job's own transaction locks the store, the write happens later: at the latest,
        # with the job's outcome.
        if not self.writer.save(self, 0 if self.state.is_locked_by_caller() else patience):
            raise claim_lost()

    def mask_progress(self) -> None:
        """Mask the progress message again, since a step or a checkpoint may reveal a secret in it.

        It is masked before it is stored, because a list of jobs cannot read the steps of each one.
        """
        if (text := self.details.progress_message) and (
            masked := self.masker().known_only(text)
        ) != text:
            self.details.progress_message, self.edited = masked[:MAX_MESSAGE], True
            self.writer.save(self, 0)

    def step_run(self) -> StepRun:
        if self.steps is None:
            self.steps = self.state.load_steps().start_run(self)
        return self.steps

    def note_effect(self, effect: str) -> None:
        if self.steps is not None:
            self.steps.warn_of(effect)
        elif effect not in self.effects:
            self.effects += (effect,)


class CurrentJob(Job[Any]):
    """The type of :data:`current_job`: a :class:`Job` that can also report on itself."""

    __slots__ = ()
    _data: RunningJob

    def report_progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Set :attr:`Job.progress`. This is cheap enough for a tight loop.

        :param done: How much of the work is done, in any unit.
        :param total: How much there is in all, if that is known.
        :param message: What the job is doing. The job's secrets are masked in it, and only the
            first 500 characters are kept.
        """
        job = self._data
        job.encode_meta()
        text = "" if message is None else job.masker().known_only(str(message)[:MAX_PIECE])
        job.details.progress_message = printable(text[:MAX_MESSAGE])[:MAX_MESSAGE]
        job.details.progress = Amounts(_amount(done), None if total is None else _amount(total))
        job.edited = True
        if time.monotonic() < job.next_report_at:
            job.writer.save(job, 0)
        else:
            # A short wait lets the write happen even if the job never yields to other greenlets.
            job.save(0.05)
            job.next_report_at = time.monotonic() + PROGRESS_INTERVAL

    def save_checkpoint(self, value: Any) -> None:
        """Store a value from which the next run of this job can resume.

        :param value: Anything that could be an argument, up to 1 MiB.
        """
        job = self._data
        text = job.state.codec.dumps(value, "the checkpoint")
        if len(text) > MAX_CHECKPOINT:
            raise EncodeError("The checkpoint takes over 1 MiB. Save a position, not the data.")
        job.encode_meta()
        # The job may quote either checkpoint after it has been replaced, so the masker has to see
        # both now. A text without quotes holds only numbers.
        if '"' in text or '"' in job.details.checkpoint:
            job.masker().learn(peek_or_note(text))
            job.mask_progress()
        job.details.checkpoint = text
        job.save(DEADLINE)

    @property
    def is_last_attempt(self) -> bool:
        """Whether the job has no retries left, so that an exception now fails it for good."""
        job = self._data
        options = job.state.options_named(job.name) or Options()
        failed_attempts = job.details.spent - job.details.spent_at_step
        return failed_attempts >= job.details.options.get("retries", options.retries)

    @property
    def parents(self) -> list[Job[Any]]:
        """The jobs in ``after``, then those in ``after_finished``, in the order given."""
        job = self._data
        if job.parents is None:
            job.parents = read_through_outage(lambda: job_lists.parents(job.state, job.details))
            for parent in job.parents:
                job.add_secrets_of(data_of(parent))
        return job.parents

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a function and store its result, or return the result that an earlier run stored.

        The session's writes, and the jobs and events that the function enqueues, are committed
        together with the result. If the function is ``async``, await this call.

        :param name: Identifies the step, together with how often the run has used the name.
        :param function: Its arguments follow. Its return annotation says how to store the result.
        """
        result: R = for_caller(self._data.step_run().step(name, function, args, kwargs))
        return result

    @property
    def step_key(self) -> str | None:
        """An idempotency key that is the same in each run of the current step, or ``None``."""
        return _step_key()

    def sleep(self, name: str, duration: float | timedelta | datetime) -> None:
        """Leave the worker, and go on later. The job's function then runs again from the top.

        :param name: Identifies the sleep, as for :meth:`step`.
        :param duration: Seconds, or the time to wake up, which must have a time zone.
        """
        self._data.step_run().sleep(name, duration)
        return cast(None, for_caller(None))

    @overload
    def wait_for(self, what: Job[R], /, timeout: float | timedelta | None = None) -> R: ...  # type: ignore[overload-overlap]

    @overload
    def wait_for(self, what: str, /, timeout: float | timedelta | None = None) -> Any: ...

    @overload
    def wait_for(
        self, what: Iterable[Job[R]], /, timeout: float | timedelta | None = None
    ) -> list[R]: ...

    @overload
    def wait_for(
        self, what: JobOrBatch | Iterable[JobOrBatch], /, timeout: float | timedelta | None = None
    ) -> list[Any]: ...

    def wait_for(self, what: Any, /, timeout: float | timedelta | None = None) -> Any:
        """Leave the worker until an event is emitted or jobs succeed. Return the value or results.

        :param what: The name of an event, a job, a batch, or a list of jobs and batches.
        :param timeout: How many seconds to wait. By default there is no limit.
        :raise JobFailed: One of the jobs failed for good or was cancelled.
        :raise TimeoutError: The time is up.
        """
        return for_caller(self._data.step_run().wait_for(what, timeout))


def _step_key() -> str | None:
    step = open_step.get()
    return None if step is None else step.key


def _amount(value: float) -> int | float:
    if type(value) is int:
        return value
    number = operator.index(value) if hasattr(value, "__index__") else float(value)
    if not math.isfinite(number):
        raise EncodeError(f"report_progress takes finite numbers, not {value!r}.")
    return number


class _NoJob:
    """Lets a function that reports progress or saves checkpoints work in a plain call too."""

    checkpoint = slot = None
    attempt = 1
    is_last_attempt = True
    parents = ()

    def report_progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None: ...

    def save_checkpoint(self, value: Any) -> None: ...

    @property
    def meta(self) -> dict[str, Any]:
        return {}

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(*args, **kwargs)

    @property
    def step_key(self) -> str | None:
        # A step may be the plain call of a job function, in which there is no current job.
        return _step_key()

    def sleep(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise JerbError(
            "current_job.sleep and wait_for suspend a job, so they do not work in a plain call."
            " Enqueue the job with delay(). In a test, then call jerb.drain(advance=...)."
        )

    wait_for = sleep

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "<no job>"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"current_job has no {name} outside a job. Check `if current_job:`.")


class _CurrentJobProxy(LocalProxy[Any]):
    """Forwards everything to the :class:`CurrentJob` that is running."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        # A job may use the proxy thousands of times, and Werkzeug's general lookup is slow.
        if name[:1] != "_" and (job := running.get()) is not None:
            return getattr(job.handle(), name)
        return super().__getattribute__(name)


_no_job = _NoJob()
#: The job that is running. Outside a job it is false.
current_job = cast(
    CurrentJob, _CurrentJobProxy(lambda: job.handle() if (job := running.get()) else _no_job)
)
