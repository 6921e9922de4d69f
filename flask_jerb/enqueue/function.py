"""The object that ``@jerb.job`` returns, with ``delay()`` and ``using()``."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    cast,
    overload,
)
from uuid import UUID

from flask import has_app_context
from werkzeug.local import LocalProxy

from ..config.options import CallOptions
from ..config.parsing import read_datetime
from ..core.job import Job, JobData, JobOrBatch, data_of, running
from ..core.methods import class_body, refusal, refuse_method
from ..core.registry import JobDefinition, Registry
from ..core.state import Apps, NoApp
from ..errors import ConfigError, NotFound, to_seconds
from ..ids import read_id
from ..log import quote
from ..records import Record
from ..workflows.failure_handlers import Handler, define_handler
from .pending import CallSpec, new_job
from .submit import submit

if TYPE_CHECKING:
    from sqlalchemy.orm import Session, scoped_session

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H", bound=Handler)
#: What ``using(after=...)`` takes: a job, a batch or an id, or any number of them.
Parents: TypeAlias = JobOrBatch | str | UUID | Iterable[JobOrBatch | str | UUID]

MAX_PARENTS = 200_000


class Enqueueable(Generic[P, R]):
    """The methods that :class:`JobFunction` and :class:`JobCall` have in common."""

    def __init__(self, apps: Apps, spec: CallSpec) -> None:
        self._apps = apps
        self._spec = spec

    @property
    def name(self) -> str:
        """The name under which the job is registered and stored."""
        return self._spec.definition.name

    def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Enqueue a call with these arguments, to run as soon as a worker is free.

        If the app's database session has uncommitted writes, the job waits for their commit.
        """
        return self._enqueue(args, kwargs, 0.0, None)

    def delay_in(self, wait: float | timedelta, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Like :meth:`delay`, but the job runs later.

        :param wait: Seconds from now until the job is due.
        """
        return self._enqueue(args, kwargs, to_seconds(wait, "delay_in"), None)

    def delay_at(self, when: datetime, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Like :meth:`delay`, but the job runs at a given time.

        :param when: The time at which the job is due. It must have a time zone.
        """
        due_at = read_datetime(when, "The time for delay_at").timestamp()
        return self._enqueue(args, kwargs, 0.0, due_at)

    def using(
        self,
        *,
        unique_key: str | int | UUID | None = None,
        meta: Mapping[str, Any] | None = None,
        after: Parents | None = None,
        after_finished: Parents | None = None,
        session: Session | scoped_session[Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> JobCall[P, R]:
        """Return the same job with other options. The job function itself is not changed.

        :param unique_key: Calls with an equal key are duplicates, whatever their arguments.
        :param meta: Values to store in :attr:`Job.meta`.
        :param after: Jobs or batches that must succeed before this job starts.
        :param after_finished: Jobs or batches that must finish first, with any outcome.
        :param session: The SQLAlchemy session whose commit to wait for, in place of the app's.
        :param options: Options such as ``queue`` or ``priority``, in place of the decorator's.
        """
        spec = self._spec.with_options(unique_key, meta, **options)
        if session is not None:
            spec.session = session
        if after is not None:
            spec.after = self._read_parents(after)
        if after_finished is not None:
            spec.after_finished = self._read_parents(after_finished)
        spec.parents = (*spec.after, *spec.after_finished)
        return JobCall(self._apps, spec)

    def _enqueue(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], delay: float, at: float | None
    ) -> Job[R]:
        state = self._apps.current()
        job = new_job(state, self._spec, args, kwargs, delay=delay, at=at)
        submit(state, [job], self._spec.parents)
        return Job(job)

    def _read_parents(self, given: Any) -> list[JobData]:
        several = isinstance(given, Iterable) and not isinstance(given, str | JobOrBatch)
        parents = [self._read_parent(parent) for parent in (given if several else [given])]
        if len(parents) > MAX_PARENTS:
            raise ConfigError(f"A job can name {MAX_PARENTS:,} parents. Put them in a batch.")
        return parents

    def _read_parent(self, given: Any) -> JobData:
        # `current_job` is a proxy, which would point to another job if the call is made later.
        if isinstance(given, LocalProxy):
            given = given._get_current_object()
        if isinstance(given, JobOrBatch):
            return data_of(given)
        if not isinstance(given, str | UUID):
            raise ConfigError(
                f"A parent is a job, as delay() returns it, a batch or an id; not {quote(given)}."
            )
        if (id := read_id(given)) is None:
            raise NotFound(f"The parent {quote(given)} is not the id of a job or a batch.")
        return JobData(self._apps.current(), Record(id, "", "", "", 0, 0.0, 0.0))


class JobCall(Enqueueable[P, R]):
    """A job function with the options that :meth:`~JobFunction.using` gave it."""

    def __repr__(self) -> str:
        return f"<JobCall {self.name}>"


class JobFunction(Enqueueable[P, R]):
    """A function that :meth:`Jerb.job` has decorated.

    Call it to run the function here and now. Call :meth:`delay` to have a worker run it.
    """

    def __init__(self, apps: Apps, registry: Registry, definition: JobDefinition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        super().__init__(apps, CallSpec(definition))
        self._registry = registry

    def __set_name__(self, owner: type, name: str) -> None:
        # Python does not call this for a job that `@staticmethod` has wrapped.
        if owner.__qualname__ == self._spec.definition.class_body.get("__qualname__"):
            raise refusal(f"{owner.__qualname__}.{name}", "a job")

    def on_failure(self, handler: H, /) -> H:
        """Register a function to call when this job has failed for good. Use this as a decorator.

        The function runs at least once, also after a timeout or a crash. It runs as a job of its
        own, whose name is this job's name followed by ``.on_failure``.

        :param handler: Takes the failed :class:`Job` and a copy of its last exception.
        """
        refuse_method(handler, "a failure handler")
        definition = define_handler(self._registry, self._spec.definition, handler)
        definition.decorated = JobFunction(self._apps, self._registry, definition)
        return handler

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # Inside a plain call there is no current job. Otherwise this function could overwrite the
        # checkpoint of the job that called it.
        outer = running.set(None)
        try:
            result = self._spec.definition.function(*args, **kwargs)
        finally:
            running.reset(outer)
        return cast(R, _await_outside_job(result) if inspect.iscoroutine(result) else result)

    def __repr__(self) -> str:
        return f"<JobFunction {self.name}>"


class AsyncJobFunction(JobFunction[P, R]):
    """A :class:`JobFunction` made from an ``async def``. A plain call has to be awaited.

    :meth:`delay` is not awaited, and its job's result is the value that the function returns.
    """

    def __init__(self, apps: Apps, registry: Registry, definition: JobDefinition) -> None:
        super().__init__(apps, registry, definition)
        # With these, ``inspect.iscoroutinefunction`` and Flask's ``ensure_sync`` recognise it.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(self, name, getattr(definition.function, name, None))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:  # type: ignore[override]
        return cast("Coroutine[Any, Any, R]", super().__call__(*args, **kwargs))


class JobDecorator(Protocol):
    """The type of a decorator that has been given its options, such as ``jerb.job(retries=0)``."""

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> AsyncJobFunction[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> JobFunction[P, R]: ...


async def _await_outside_job(coroutine: Coroutine[Any, Any, R]) -> R:
    outer = running.set(None)
    try:
        return await coroutine
    finally:
        running.reset(outer)


def spec_of(job: Enqueueable[..., Any]) -> CallSpec:
    """The data behind a job function that the app's code has passed to Jerb."""
    return job._spec


def registry_of(job: JobFunction[..., Any]) -> Registry:
    """The registry of the ``Jerb`` or the collection that has defined a job."""
    return job._registry


class JobFunctions(Mapping[str, JobFunction[..., Any]]):
    """``jerb.registry``: the job functions by name. A look-up also accepts an alias."""

    def __init__(self, apps: Apps, registry: Registry) -> None:
        self._apps = apps
        self._registry = registry

    def __getitem__(self, name: str) -> JobFunction[..., Any]:
        # Each app may have its own function for a job that an app factory defines.
        registry = self._visible() if has_app_context() else self._registry
        definition = registry.by_name_or_alias.get(name)
        if definition is None:
            with contextlib.suppress(NoApp):
                definition = self._apps.current().require_job(name)
        definition = definition or self._registry.require(name)
        return cast("JobFunction[..., Any]", definition.decorated)

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible().by_name)

    def __len__(self) -> int:
        return len(self._visible().by_name)

    def _visible(self) -> Registry:
        with contextlib.suppress(NoApp):
            return self._apps.current().registry
        return self._registry


def register(
    functions: JobFunctions, function: Callable[P, R], /, **options: Any
) -> JobFunction[P, R]:
    """Do the work of ``@jerb.job``."""
    refuse_method(function, "a job")
    body = class_body(function)
    if isinstance(function, staticmethod):
        function = function.__func__
    elif isinstance(function, JobFunction):
        body = spec_of(function).definition.class_body
    if isinstance(function, JobFunction):
        function = spec_of(function).definition.function
    definition = functions._registry.define(function, **options)
    kind = AsyncJobFunction if inspect.iscoroutinefunction(function) else JobFunction
    job: JobFunction[P, R] = kind(functions._apps, functions._registry, definition)
    definition.decorated, definition.class_body = job, body
    return job
