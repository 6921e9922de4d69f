"""The steps of one attempt: replaying those that are finished, and running the others."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from ..core import outcomes
from ..core.current import RunningJob
from ..core.job import read_through_outage
from ..core.secrets import masker_for
from ..core.state import AppState
from ..core.step_hooks import Suspended, open_step
from ..core.step_log import REPEATED, STEP, StepEntry
from ..errors import ConfigError, Fail, JobInterrupted, StepMisuse
from ..log import logger
from ..records import Change
from . import caught_errors, rollout, waits
from .history import History
from .names import read_name
from .running_step import RunningStep
from .values import Values

if TYPE_CHECKING:
    from .transaction import StepSession

_warned: WeakKeyDictionary[AppState, set[tuple[str, str]]] = WeakKeyDictionary()


class StepChanged(Fail):
    """A step whose name is repeated got other arguments on replay than when it ran."""


def start_run(job: RunningJob) -> Run:
    read_through_outage(lambda: job.state.store.require_additions("durable steps"))
    return Run(job)


class Run:
    def __init__(self, job: RunningJob) -> None:
        self.job = job
        self.history = History(job)
        self.values = Values(job.state)
        self.ending: Change | BaseException | None = None
        self._session = _session_of(job)
        self._loaded = False
        #: How often this run has reached each kind and name.
        self._occurrences: dict[tuple[str, str], int] = {}
        #: The names whose first step was replayed with other arguments than it had run with.
        self._changed: set[str] = set()
        self._open: RunningStep | None = None
        #: A failure that is recorded only if the job catches it and goes on.
        self._failure: tuple[StepEntry, BaseException] | None = None

    def step(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = read_name(name, "step")
        if not callable(function):
            raise ConfigError(
                f"step({name!r}, ...) takes a function, then its arguments, not {function!r:.80}."
            )
        occurrence, stored = self.reach(STEP, name)
        fingerprints = {}
        if args or kwargs:
            self.job.add_secret_arguments(function, args, kwargs)
            fingerprints = self.values.fingerprints(function, args, kwargs)
        if fingerprints or self._changed:
            self._check_arguments(name, occurrence, fingerprints, stored)
        if stored is not None:
            if stored.awaitable or _is_async(function):
                return self._replay_async(stored, function)
            return self.replay(stored, function)
        self.end_transaction(name)
        if occurrence == 1 and fingerprints and not self._is_repeated(name):
            # If this step does not finish, the next run must still know that the name repeats.
            self.record(self.history.new(REPEATED, name, 0))
        entry = self.history.new(STEP, name, occurrence)
        entry.fingerprints = fingerprints
        step = self._open = RunningStep(self.job, entry, function, self._session)
        token = open_step.set(step)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            self._fail(step, error)
            raise
        finally:
            open_step.reset(token)
        if result is not None and inspect.isawaitable(result):
            entry.awaitable = not _is_async(function)
            return self._await(step, result)
        return self._finish(step, result)

    def sleep(self, name: str, duration: Any) -> None:
        waits.sleep(self, name, duration)

    def wait_for(self, what: Any, timeout: Any) -> Any:
        return waits.wait_for(self, what, timeout)

    def abort(self, error: BaseException) -> None:
        if self.ending is None:
            self.ending = error

    def warn_of(self, effect: str) -> None:
        if self._open is not None:
            return
        job = self.job
        warned = _warned.setdefault(job.state, set())
        if (job.name, effect) not in warned:
            warned.add((job.name, effect))
            logger.warning(
                "%s has steps, and made %s outside them. That repeats whenever the job resumes or"
                " retries. Move it into a step.",
                job.name,
                effect,
            )

    def close(self, *, raised: bool) -> Change | BaseException | None:
        if (step := self._open) is not None:
            if not raised:
                self.abort(StepMisuse(f"The async step {step.entry.name!r} was never awaited."))
            self._fail(step, StepMisuse())
        if self._failure is not None and raised:
            self.job.details.failed_step, self.job.edited = self._failure[0].name, True
        self._failure = None
        return self.ending

    # These methods serve steps, sleeps and waits alike.

    def reach(self, kind: str, name: str) -> tuple[int, StepEntry | None]:
        """Count an occurrence of the name. Return its number, and its entry if it has one."""
        if self.ending is not None:
            self._unwind()
        if self._open is not None:
            raise StepMisuse(
                f"{name!r} cannot start inside the step {self._open.entry.name!r}. Call steps,"
                " sleep and wait_for from the job itself, and await async steps one at a time."
            )
        if not self._loaded:
            self.end_transaction(name)
            self.or_abort(self._load)
        if self._failure is not None:
            self.end_transaction(name)
            (entry, error), self._failure = self._failure, None
            masker = masker_for(self.job.state, self.job)
            entry.error = self.or_abort(caught_errors.store, error, self.values, masker)
            self.record(entry)
        occurrence = self._occurrences.get((kind, name), 0)
        self._occurrences[kind, name] = occurrence + 1
        return occurrence, self.history.by_identity.get((kind, name, occurrence))

    def replay(self, stored: StepEntry, function: Callable[..., Any] | None = None) -> Any:
        if stored.error is not None:
            raise self.or_abort(caught_errors.rebuild, stored.error, self.values)
        return self.or_abort(self.values.decode, stored.result, function) if stored.result else None

    def end_transaction(self, name: str) -> None:
        if self._session is not None:
            self._session.end_reads(name)

    def record(self, entry: StepEntry) -> None:
        self.or_abort(self.history.record, entry)

    def note_failure(self, entry: StepEntry, error: BaseException) -> None:
        entry.result, entry.returned, entry.undelivered = "", [], 0
        entry.finished_at = self.job.state.clock.estimate()
        self._failure = entry, error

    def suspend(self, outcome: Change) -> NoReturn:
        self.ending = outcome
        self._unwind()

    def or_abort(self, work: Callable[..., Any], *args: Any) -> Any:
        """Call ``work``. If it raises, end the attempt in a way that the job cannot catch.

        Such an error does not come from the step, and a replay would not raise it again. A job that
        handled it could, for example, refund a payment that has in fact been recorded.
        """
        try:
            return work(*args)
        except Exception as error:
            self.abort(error)
            self._unwind()
        except BaseException as error:
            self.abort(error)
            raise

    def _unwind(self) -> NoReturn:
        if isinstance(self.ending, Change):
            raise Suspended(self.ending.reason)
        if isinstance(self.ending, Exception):
            raise JobInterrupted("A step could not go on, so this attempt ends.") from self.ending
        assert self.ending is not None
        raise self.ending

    def _load(self) -> None:
        job = self.job
        self.history.load(self._session)
        if not self.history.steps and read_through_outage(lambda: rollout.must_wait(job.state)):
            self.suspend(outcomes.postponed(job.record, job.state.clock.estimate(), rollout.REASON))
        self.history.mark_job()
        self._loaded = True
        for effect in job.effects:
            self.warn_of(effect)

    # The rest is about steps that call a function.

    def _is_repeated(self, name: str) -> bool:
        return (REPEATED, name, 0) in self.history.by_identity

    def _check_arguments(
        self, name: str, occurrence: int, now: dict[str, str], stored: StepEntry | None
    ) -> None:
        # An argument may be storable in only one run, such as a model that has been deleted since.
        if stored and any(now.get(place, old) != old for place, old in stored.fingerprints.items()):
            self._changed.add(name)
        if name in self._changed and (occurrence or self._is_repeated(name)):
            self.abort(
                StepChanged(
                    f"The step {name!r} is called several times, and its arguments differ from"
                    " those of an earlier run, so a stored result may belong to another call. Give"
                    f' each call a name of its own, such as f"{name}:{{id}}".'
                )
            )
            self._unwind()

    async def _replay_async(self, stored: StepEntry, function: Callable[..., Any]) -> Any:
        return self.replay(stored, function)

    async def _await(self, step: RunningStep, awaitable: Awaitable[Any]) -> Any:
        token = open_step.set(step)
        try:
            result = await awaitable
        except BaseException as error:
            self._fail(step, error)
            raise
        finally:
            open_step.reset(token)
        return self._finish(step, result)

    def _finish(self, step: RunningStep, result: Any) -> Any:
        try:
            if self.ending is not None:
                # The step's function caught the exception that was meant to stop it.
                self._unwind()
            step.prepare(result, self.history, self.values)
        except BaseException as error:
            self._fail(step, error)
            raise
        try:
            step.commit(self.history)
        except BaseException as error:
            if self._session is None or not self._session.was_rejected(error):
                self.abort(error)
            self._fail(step, error)
            if self.ending is None:
                raise
            self._unwind()
        self._open = None
        return self.replay(step.entry, step.function)

    def _fail(self, step: RunningStep, error: BaseException) -> None:
        self._open = None
        asyncio = sys.modules.get("asyncio")
        if asyncio is not None and isinstance(error, asyncio.CancelledError):
            # Unless the job is being stopped, this comes from the job's own `asyncio.timeout`.
            error = TimeoutError(f"The step {step.entry.name!r} was cancelled.")
        elif isinstance(error, JobInterrupted | KeyboardInterrupt | SystemExit):
            self.abort(error)
        self.or_abort(step.roll_back)
        if self.ending is None:
            self.note_failure(step.entry, error)


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function)


def _session_of(job: RunningJob) -> StepSession | None:
    transactions = job.state.transactions()
    if transactions is None or not transactions.has_session:
        return None
    # Imported here, so that an app without a database does not load SQLAlchemy's ORM.
    from .transaction import StepSession

    return StepSession(job, transactions)
