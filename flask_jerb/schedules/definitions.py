"""Declares schedules in the code and in ``JERB_SCHEDULES``, and looks schedules up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal, ParamSpec, TypeVar

from ..codec import CallCodec
from ..codec.text_arguments import read_settings
from ..config.options import CallOptions
from ..config.parsing import read_count, read_name
from ..config.settings import ScheduleSetting
from ..core import fleet
from ..core.redefinition import calling_place
from ..core.registry import DeclaredSchedule, Registry
from ..core.secrets import Call
from ..core.state import AppState
from ..enqueue.function import JobFunction, JobFunctions, register, registry_of, spec_of
from ..enqueue.pending import CallSpec, PendingJob, new_job
from ..errors import ConfigError, DecodeError, JerbError
from .stored_state import StoredSchedule, StoredState
from .timing import Timing, cached_cron, is_from_clock, read_timing, to_utc

P = ParamSpec("P")
R = TypeVar("R")
Source = Literal["code", "config", "stored"]


class Schedule:
    """Gives one interface to the schedules from the code, the settings and the store."""

    __slots__ = ("cell", "name", "source", "spec", "timing")

    def __init__(self, name: str, source: Source, spec: ScheduleSetting | StoredSchedule) -> None:
        self.name = name
        #: The name of the cell with the schedule's state. See ``services.py``.
        self.cell = name
        self.source: Source = source
        self.spec = spec
        self.timing = _timing_of(spec)

    @property
    def timing_key(self) -> str:
        return self.timing.key

    def slots(self, stored: StoredState, now: float) -> Timing:
        """Return the timing. An interval counts from when any process first saw it."""
        if self.timing.every is None:
            return self.timing
        return replace(self.timing, origin=stored.lines.get(self.timing_key, now))

    def is_for_others(self, state: AppState) -> bool:
        """Whether this process lacks the job of a stored schedule, and a live worker has it."""
        job = self.spec.job
        if self.source != "stored" or state.find_job(job) is not None:
            return False
        return any(job in worker.jobs for worker in fleet.live_workers(state.store, state.now()))

    def start(self, stored: StoredState, now: float) -> float:
        """Return the time after which slots may fire. A new expression has no missed slots."""
        key = self.timing_key
        first_seen, other_start = stored.lines.get(key, now), self.timing.start_in(stored.fired_by)
        if other_start and stored.fired_by != key and stored.last > first_seen:
            # A worker with another start is firing this interval too. Leaving a whole interval
            # after its latest slot keeps the job from running once for each start.
            return max(stored.cursor, stored.last + (self.timing.every or 0) - 0.001)
        return max(stored.cursor, first_seen)

    def with_shared_start(self, stored: StoredState) -> Schedule:
        """If each process computes the interval's start from its clock, use the first one seen."""
        if is_from_clock(self.timing.start):
            for start in map(self.timing.start_in, stored.lines):
                if is_from_clock(start):
                    shared = copy(self)
                    shared.timing = replace(self.timing, start=start)
                    return shared
        return self

    def call(self) -> Call:
        """Return the job's name and arguments for masking, without loading any model."""
        if isinstance(self.spec, StoredSchedule):
            return Call.stored(self.spec.job, self.spec.payload)
        return Call(self.spec.job, self.spec.args, self.spec.kwargs)

    def new_job(self, state: AppState, slot: float) -> PendingJob:
        """Create the job for one slot, without storing it. This needs an app context."""
        spec, definition = self.spec, state.require_job(self.spec.job)
        if isinstance(spec, StoredSchedule):
            args, kwargs = state.bind(definition).codec.decode(spec.payload)
            using = state.codec.loads(spec.using) if spec.using else {}
        elif self.source == "config":
            (args, kwargs), using = _typed_arguments(definition.function, spec), spec.using
        else:
            args, kwargs, using = spec.args, spec.kwargs, spec.using
        job = new_job(state, CallSpec(definition).with_options(**using), tuple(args), dict(kwargs))
        job.details.schedule, job.details.slot = self.cell, slot
        return job


def resolve(
    name: str, declared: Mapping[str, Schedule], stored: StoredState | None
) -> Schedule | None:
    """Return the schedule with this name. A declared schedule overrides a stored one.

    :param stored: The state in the schedule's cell, or ``None`` if the cell is damaged.
    """
    if name in declared:
        return declared[name].with_shared_start(stored) if stored else declared[name]
    if stored is None:
        raise DecodeError("The stored schedule is damaged. Schedule it again, or unschedule it.")
    return Schedule(name, "stored", stored.schedule) if stored.schedule else None


def _timing_of(spec: ScheduleSetting | StoredSchedule) -> Timing:
    cron = None if spec.every else cached_cron(spec.cron, spec.timezone, spec.dialect)
    if isinstance(spec, StoredSchedule):
        return Timing(cron, spec.every, spec.start, spec.end, spec.jitter, spec.timezone)
    zone, dialect = ("UTC", None) if cron else (spec.timezone, spec.dialect)
    return read_timing(cron or spec.every, zone, dialect, spec.start, spec.end, spec.jitter)


def cron_fields(timing: Timing) -> tuple[str, str, str | None]:
    """Return the expression, the time zone and the dialect. An interval has no expression."""
    cron = timing.cron
    return (cron.expression, cron.timezone, cron.dialect) if cron else ("", timing.timezone, None)


def _typed_arguments(
    function: Callable[..., Any], setting: ScheduleSetting, *, load_rows: bool = True
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of a schedule in ``JERB_SCHEDULES``, in their annotated types."""
    return read_settings(
        function,
        setting.args,
        setting.kwargs,
        kwargs_are_text=setting.kwargs_are_text,
        load_rows=load_rows,
    )


def normalise_arguments(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return a tuple and a dict. As in the settings, an ``args`` that is no list is one value."""
    if not isinstance(kwargs, Mapping | None):
        raise ConfigError(f"A schedule's kwargs must be a dict, not a {type(kwargs).__name__}.")
    if not isinstance(args, list | tuple):
        args = () if args is None else (args,)
    return tuple(args), dict(kwargs or {})


def decorate(
    registry: Registry,
    functions: JobFunctions,
    function: Callable[P, R],
    timing: Timing,
    *,
    schedule_name: str | None,
    args: Any,
    kwargs: Any,
    catch_up: object,
    options: dict[str, Any],
) -> JobFunction[P, R]:
    """Implement ``cron`` and ``every``: make the function a job if needed, and add a schedule."""
    if isinstance(function, JobFunction):
        job, using = function, options
        if fixed := sorted(using.keys() - {*CallOptions.__annotations__, "meta", "unique_key"}):
            raise ConfigError(
                f"The job {job.name} is defined already, and a schedule cannot give it"
                f" {fixed[0]!r}. A job's options go in the decorator nearest to its function."
            )
        job.using(**using)
    else:
        job, using = register(functions, function, **options), {}
    # An app may put a schedule on a collection's job. All schedules of a job are kept together.
    definition, home = spec_of(job).definition, registry_of(job)
    args, kwargs = normalise_arguments(args, kwargs)
    CallCodec(registry.codec, definition.function).encode(args, kwargs)
    count = read_count(catch_up, f"The schedule of {job.name}: catch_up")
    cron, zone, dialect = cron_fields(timing)
    setting = replace(
        ScheduleSetting(cron, job.name, args, kwargs, zone, count, dialect, using),
        every=timing.every,
        start=timing.start and to_utc(timing.start),
        end=timing.end and to_utc(timing.end),
        jitter=timing.jitter,
    )
    new = DeclaredSchedule(setting, definition.function, calling_place(), home.app_count)
    if schedule_name is not None:
        schedule_name = read_name(
            registry.prefix + read_name(schedule_name, "schedule_name"), "schedule_name"
        )
    if name := _choose_name(new, schedule_name, registry.schedules() | home.schedules()):
        home.add_schedule(name, new)
    return job


def _choose_name(
    new: DeclaredSchedule, given: str | None, known: Mapping[str, DeclaredSchedule]
) -> str | None:
    """Return the name for a schedule, or ``None`` if the job has this very schedule already.

    :raise ConfigError: Another schedule has the name.
    """
    job = new.setting.job
    own = {name: old for name, old in known.items() if old.setting.job == job}
    equal = [name for name, old in own.items() if old.setting == new.setting]
    # A line that runs again for another app declares a new version of its schedule.
    repeated = [
        name
        for name, old in own.items()
        if old.place == new.place and old.app_count < new.app_count
    ]
    if given:
        name = given
    # But a line that also ran before the first app may be in a helper, which one app calls before
    # and after `init_app`. Its schedules are all kept, since replacing one would silently lose it.
    elif repeated and all(own[name].app_count for name in repeated):
        # A line in a loop has several. Replace an equal one first, so as not to have that twice.
        name = next((name for name in repeated if name in equal), repeated[0])
    elif equal:
        return None
    else:
        name = f"{job}:{len(own) + 1}" if job in own else job
    if name in known and name not in (*repeated, *equal):
        raise ConfigError(
            f"Schedules of {known[name].setting.job} and {job} are both named {name!r}."
            " Give one of them another: @jerb.cron(..., schedule_name=...)."
        )
    return name


def declared(state: AppState, *, load: bool = True) -> dict[str, Schedule]:
    """Return the schedules in the code and the settings, by name. The settings take precedence.

    :param load: Whether to import the modules in ``JERB_IMPORTS`` first.
    """
    if load:
        state.import_jobs()
    found = {}
    for name, schedule in state.registry.schedules().items():
        found[name] = Schedule(name, "code", schedule.setting)
    for name, setting in state.settings.schedules.items():
        found[name] = Schedule(name, "config", setting)
    return found


def check_settings(state: AppState, *, all_jobs_known: bool) -> None:
    """Raise a ``ConfigError`` if a schedule in ``JERB_SCHEDULES`` is invalid.

    :param all_jobs_known: Whether all jobs have been imported, so that an unknown one is an error.
    """
    for name, setting in state.settings.schedules.items():
        try:
            _timing_of(setting)
            if all_jobs_known or setting.job in state.registry.by_name_or_alias:
                job = state.bind(state.require_job(setting.job))
                # This runs in init_app, which must not connect to the app's database.
                job.codec.encode(*_typed_arguments(job.function, setting, load_rows=False))
        except (JerbError, TypeError) as error:
            raise ConfigError(f"JERB_SCHEDULES[{name!r}]: {error}") from None
