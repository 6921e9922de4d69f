"""The decorators that ``Jerb`` and ``Jobs`` have in common."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, ParamSpec, TypeVar, Unpack, cast, overload

from .config.options import JobOptions
from .core.registry import Registry
from .core.state import Apps
from .enqueue.function import AsyncJobFunction, JobDecorator, JobFunction, JobFunctions, register
from .middleware import Middleware, Middlewares
from .schedules import definitions
from .schedules.cron import Cron
from .schedules.timing import Timing, read_interval, read_timing

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
M = TypeVar("M", bound=Middleware)


class Declarations:
    """The base of :class:`Jerb` and :class:`Jobs`. It declares jobs, schedules and types."""

    def __init__(self, apps: Apps, registry: Registry) -> None:
        self._apps = apps
        self._registry = registry
        self._functions = JobFunctions(apps, registry)
        self._middlewares = Middlewares(registry)

    @overload
    def job(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncJobFunction[P, R]: ...

    @overload
    def job(self, function: Callable[P, R], /) -> JobFunction[P, R]: ...

    @overload
    def job(
        self, *, name: str | None = None, aliases: Iterable[str] = (), **options: Unpack[JobOptions]
    ) -> JobDecorator: ...

    def job(self, function: Any = None, /, **options: Any) -> Any:  # type: ignore[misc]
        """Register a function as a job. Use this as a decorator, with or without options.

        :param name: The name under which the job is stored.
        :param aliases: Earlier names of the job, so that calls stored under them still run.
        :param options: The job's options, such as ``queue``, ``retries`` or ``timeout``.
        """
        if function is None:
            return lambda function: self.job(function, **options)
        return register(self._functions, function, **options)

    def middleware(self, function: M) -> M:
        """Wrap every job in a generator function. The first one defined is the outermost.

        A collection's middleware wraps only its own jobs, and runs inside the app's middleware.

        :param function: Takes the :class:`Job`, and yields once, where the job should run.
        """
        self._middlewares.add(function)
        return function

    def register_type(
        self, cls: type[T], dump: Callable[[T], Any], load: Callable[[Any], T]
    ) -> None:
        """Allow instances of a class as arguments and results of jobs.

        :param cls: The class.
        :param dump: Turns an instance into a value that Jerb can already store.
        :param load: Turns that value back into an instance.
        """
        self._registry.register_type(cls, dump, load)

    def cron(
        self,
        expression: str,
        /,
        *,
        timezone: str | tzinfo = "UTC",
        dialect: str | None = None,
        start: datetime | date | str | None = None,
        end: datetime | date | str | None = None,
        jitter: float | timedelta = 0,
        catch_up: int | None = 1,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        schedule_name: str | None = None,
        name: str | None = None,
        aliases: Iterable[str] = (),
        **options: Unpack[JobOptions],
    ) -> JobDecorator:
        """Register a function as a job with a schedule. Stack the decorator for several.

        :param expression: The cron expression.
        :param timezone: The time zone in which the expression is read.
        :param dialect: The cron dialect of the expression, as for :class:`Cron`.
        :param start: The schedule fires no earlier than this.
        :param end: The schedule fires no later than this. A date includes its whole day.
        :param jitter: Delay each job by a random time of up to this many seconds.
        :param catch_up: How many missed runs are made up for, or ``None`` for all.
        :param args: The job's positional arguments.
        :param kwargs: The job's keyword arguments.
        :param schedule_name: The name of the schedule.
        :param options: As for :meth:`job`, like ``name`` and ``aliases``.
        """
        cron = Cron(expression, timezone, dialect)
        timing = read_timing(cron, start=start, end=end, jitter=jitter)
        return self._scheduled(
            timing, catch_up, args, kwargs, schedule_name, name, aliases, options
        )

    def every(
        self,
        interval: float | timedelta | str,
        /,
        *,
        timezone: str | tzinfo = "UTC",
        start: datetime | date | str | None = None,
        end: datetime | date | str | None = None,
        jitter: float | timedelta = 0,
        catch_up: int | None = 1,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        schedule_name: str | None = None,
        name: str | None = None,
        aliases: Iterable[str] = (),
        **options: Unpack[JobOptions],
    ) -> JobDecorator:
        """Register a function as a job that is enqueued at a fixed interval.

        The first run is at ``start``, or else one interval after a worker first sees the schedule.
        Restarts do not move the later runs. The other parameters are as for :meth:`cron`.

        :param interval: Seconds, a timedelta, or text such as ``"63m"``.
        :param timezone: The time zone in which ``start`` and ``end`` are read, and the runs are
            shown. The interval is elapsed time, which daylight saving time does not change.
        """
        # A dialect is passed on, because the error for an unknown job option would mislead.
        dialect = cast("dict[str, Any]", options).pop("dialect", None)
        timing = read_timing(read_interval(interval), timezone, dialect, start, end, jitter)
        return self._scheduled(
            timing, catch_up, args, kwargs, schedule_name, name, aliases, options
        )

    def _scheduled(
        self,
        timing: Timing,
        catch_up: int | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        schedule_name: str | None,
        name: str | None,
        aliases: Iterable[str],
        options: Mapping[str, Any],
    ) -> JobDecorator:
        naming = {key: value for key, value in (("name", name), ("aliases", aliases)) if value}
        return lambda function: definitions.decorate(  # type: ignore[return-value]
            self._registry,
            self._functions,
            function,
            timing,
            schedule_name=schedule_name,
            args=args,
            kwargs=kwargs,
            catch_up=catch_up,
            options={**naming, **options},
        )
