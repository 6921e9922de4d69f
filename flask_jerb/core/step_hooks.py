"""What the lower layers know of durable steps. The ``steps`` package implements these protocols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn, Protocol

from ..errors import StepMisuse
from ..records import Change


@dataclass(frozen=True, slots=True)
class Step:
    """A finished step, sleep or wait, as listed in :attr:`Job.steps`.

    :param name: The name of the step, the sleep or the event, or the id of the awaited job.
    :param kind: ``"step"``, ``"sleep"``, ``"event"`` or ``"jobs"``.
    :param result: What the step returned. An object that only the annotation of the step's function
        could rebuild, such as a dataclass, is replaced by one that has the same attributes.
    :param error: If the step raised and the job went on, the exception's class and message.
    :param started_at: When the step began, in UTC.
    :param finished_at: When it ended.
    """

    name: str
    kind: str
    result: Any
    error: str | None
    started_at: datetime
    finished_at: datetime


class Suspended(BaseException):
    """Raised in a job to leave its function, because the job has to sleep or to wait."""


class StepRun(Protocol):
    """The steps of one attempt."""

    #: The attempt's outcome or error, once the job's own code can no longer change it.
    ending: Change | BaseException | None

    def step(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any: ...

    def sleep(self, name: str, duration: Any) -> None: ...

    def wait_for(self, what: Any, timeout: Any) -> Any: ...

    def abort(self, error: BaseException) -> None:
        """End the attempt with this error, and let no further step run."""

    def warn_of(self, effect: str) -> None:
        """Warn that the job did something outside its steps, which each replay will repeat."""

    def close(self, *, raised: bool) -> Change | BaseException | None:
        """Call this when the job's function has ended. Return ``ending``."""


class EndedRun:
    """Stands in for a ``StepRun`` once the job's function has ended.

    A run refers to its job. If the job went on referring to the run, only the garbage collector
    could free the two.
    """

    def __init__(self, run: StepRun) -> None:
        self.ending = run.ending

    def step(self, name: object, *args: object) -> NoReturn:
        raise StepMisuse(f"{name!r:.200} cannot run, because the job's function has ended.")

    sleep = wait_for = step

    def abort(self, error: BaseException) -> None:
        """Does nothing, because no step can run any more."""

    def warn_of(self, effect: str) -> None:
        """Does nothing, because what follows the job's function is not replayed."""

    def close(self, *, raised: bool) -> Change | BaseException | None:
        return self.ending


class OpenStep(Protocol):
    """A step whose function is running."""

    @property
    def key(self) -> str: ...

    def collect(self, jobs: Sequence[Any], parents: Sequence[Any]) -> bool:
        """Keep these pending jobs until the step ends, and return whether they were kept."""


class Steps(Protocol):
    """The ``steps`` package, which is imported when it is first needed."""

    def start_run(self, job: Any) -> StepRun: ...

    def list_steps(self, job: Any) -> list[Step]: ...


#: The step that is running in this context.
open_step: ContextVar[OpenStep | None] = ContextVar("flask_jerb.step", default=None)
