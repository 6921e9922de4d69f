"""Lists, stores, removes, enables and disables schedules, and fires them by hand."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from .. import signals
from ..codec import peek_call
from ..config.parsing import nearest, read_count, read_name, show
from ..core.job import Job
from ..core.state import AppState
from ..enqueue import submit
from ..enqueue.function import Enqueueable, spec_of
from ..enqueue.pending import CallSpec
from ..errors import ConfigError, EncodeError, JerbError, NotFound
from ..stores import cells
from . import manual_runs, services, stored_state
from .definitions import Schedule, Source, cron_fields, declared, normalise_arguments, resolve
from .firing import job_id_for
from .manual_runs import ManualRun
from .stored_state import StoredSchedule, StoredState
from .timing import Timing, to_utc

_MAX_ARGUMENT_BYTES = 64 * 1024
_SOURCES = {"code": "by @jerb.cron or @jerb.every", "config": "in JERB_SCHEDULES"}
_describe = lru_cache(maxsize=4096)(Timing.describe)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleInfo:
    """A snapshot of one schedule, as :meth:`Jerb.schedules` returns it.

    If a stored schedule cannot be read, only :attr:`name` and :attr:`error` are filled in.
    """

    #: The schedule's name.
    name: str
    #: ``"code"`` for a decorator, ``"config"`` for ``JERB_SCHEDULES``, or ``"stored"`` for
    #: :meth:`Jerb.schedule`.
    source: Source = "stored"
    #: The cron expression, which is empty for an interval.
    cron: str = ""
    #: The interval, or ``None`` for a cron expression.
    every: timedelta | None = None
    #: The first time at which the schedule may fire, in UTC.
    start: datetime | None = None
    #: The last time at which the schedule may fire, in UTC.
    end: datetime | None = None
    #: The longest random delay of each job.
    jitter: timedelta = timedelta()
    #: The name of the time zone in which the schedule's times are read and shown.
    timezone: str = ""
    #: The name of the job that the schedule enqueues.
    job: str = ""
    #: The job's positional arguments. Models in a stored schedule are shown as placeholders, and
    #: are not loaded from the database.
    args: tuple[Any, ...] = ()
    #: The job's keyword arguments.
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: Whether the schedule fires. See :meth:`Jerb.disable_schedule`.
    enabled: bool = True
    #: How many missed times are fired after an outage, or ``None`` for all of them.
    catch_up: int | None = 1
    #: The latest scheduled time for which a job was enqueued, in UTC.
    last_at: datetime | None = None
    #: The id of the job that was enqueued for :attr:`last_at`. It may have been removed since.
    last_job_id: str | None = None
    #: The next scheduled time in UTC, or ``None`` if the schedule is disabled or has ended.
    next_at: datetime | None = None
    #: Whether the schedule has no scheduled time left before its :attr:`end`.
    ended: bool = False
    #: When the schedule was last fired by hand, in UTC.
    fired_at: datetime | None = None
    #: The id of the job that was enqueued then.
    fired_job_id: str | None = None
    #: Changes whenever the schedule is fired by hand. The JSON API uses it to fire only once.
    version: str = ManualRun().version
    #: Why the schedule cannot fire, or ``None`` if nothing is wrong.
    error: str | None = None
    _timing: Timing | None = field(default=None, repr=False)

    @property
    def description(self) -> str:
        """The timing in English, such as ``"At 09:00, Monday through Friday"``."""
        return _describe(self._timing) if self._timing else ""


def list_schedules(state: AppState) -> list[ScheduleInfo]:
    """Return all declared and stored schedules, sorted by name."""
    known, now = _declared_with_cells(state), state.now()
    texts = services.read_states(state.store, known)
    infos, runs = [], manual_runs.read_all(state.store)
    for name in sorted({*known, *texts}):
        stored = stored_state.parse(texts.get(name))
        try:
            if schedule := resolve(name, known, stored):
                run = runs.get(schedule.cell, ManualRun())
                infos.append(_info(state, schedule, stored or StoredState(), run, now))
        except (JerbError, ValueError, OverflowError) as error:
            infos.append(ScheduleInfo(name=name, error=str(error)))
    return infos


def errors(state: AppState, jobs_of_workers: Container[str]) -> dict[str, str]:
    """Return why each enabled schedule that cannot fire cannot, by name.

    This is for the health check. Unlike :func:`list_schedules`, it computes no times, and imports
    ``JERB_IMPORTS`` only if a schedule looks wrong without them.
    """
    known, found = _declared_with_cells(state, load=False), {}
    texts = services.read_states(state.store, known)
    imported = False
    for name in sorted({*known, *texts}):
        stored = stored_state.parse(texts.get(name))
        if stored and not stored.enabled:
            continue
        try:
            if stored and stored.error and not imported:
                known, imported = declared(state), True
            if (schedule := resolve(name, known, stored)) is None:
                continue
            # Reading the timing raises if its expression or its time zone is not understood.
            schedule.timing.key  # noqa: B018
            if stored and stored.error:
                found[name] = stored.error
            elif schedule.spec.job not in jobs_of_workers:
                state.require_job(schedule.spec.job)
        except (JerbError, ValueError, OverflowError) as error:
            found[name] = str(error)
    return found


def save(
    state: AppState,
    name: str,
    timing: Timing,
    job: Enqueueable[..., Any] | str,
    args: Any,
    kwargs: Any,
    catch_up: object,
) -> None:
    """Store a schedule.

    If it replaces another, it stays enabled or disabled. If its slots are unchanged, it also keeps
    its rhythm, and the slots that it has yet to catch up on.
    """
    name = read_name(name, "A schedule's name")
    # The app may still be loading, so import its job modules only if the job is given by name.
    if other := declared(state, load=isinstance(job, str)).get(name):
        raise ConfigError(
            f"The schedule {name!r} is declared {_SOURCES[other.source]}. Choose another name."
        )
    if isinstance(job, str):
        target = CallSpec(state.require_job(job.strip()))
    elif isinstance(job, Enqueueable):
        target = spec_of(job)
    else:
        raise ConfigError(f"A schedule needs a @jerb.job function or its name, not {show(job)}.")
    count = read_count(catch_up, f"The schedule {name!r}: catch_up")
    payload, using = _encode(state, target, *normalise_arguments(args, kwargs))
    cron, zone, dialect = cron_fields(timing)
    definition = replace(
        StoredSchedule(cron, target.definition.name, payload, zone, dialect, count, using),
        every=timing.every,
        start=timing.start,
        end=timing.end,
        jitter=timing.jitter,
    )
    plain, extended = (definition, None) if timing.is_plain_cron else (None, definition)

    def change(text: str | None) -> StoredState:
        stored = stored_state.parse(text) or StoredState()
        if stored.schedule and replace(stored.schedule, unknown="") == definition:
            return stored
        first_seen = {timing.key: stored.lines.get(timing.key) or state.now()}
        return replace(stored, definition=plain, extended=extended, lines=first_seen, error="")

    _edit(state, name, change)


def unschedule(state: AppState, name: str) -> bool:
    """Remove a stored schedule, and return whether there was one."""
    name = read_name(name, "A schedule's name")
    other = declared(state).get(name)

    def change(text: str | None) -> StoredState | None:
        stored = stored_state.parse(text)
        if other is None:
            # Keep a cell that has no definition. It belongs to a schedule that another version
            # of the app declares in its code, as happens during a deploy.
            return stored if text and stored and stored.schedule is None else None
        if stored is None or stored.schedule is None:
            raise ConfigError(
                f"The schedule {name!r} is declared {_SOURCES[other.source]}. Remove it there, or"
                " disable it with disable_schedule."
            )
        return replace(stored, definition=None, extended=None)

    removed = _edit(state, name, change)
    if removed and other is None:
        manual_runs.forget(state.store, name)
    return removed


def set_enabled(state: AppState, name: str, enabled: bool) -> bool:
    """Enable or disable a schedule, and return whether that changed anything.

    Slots that pass while it is disabled never fire.
    """
    name = _read_name(name)

    def change(text: str | None) -> StoredState | None:
        _find(state, name, text)
        stored = stored_state.parse(text) or StoredState()
        if stored.enabled == enabled:
            return None if text is None else stored
        return replace(stored, enabled=enabled, cursor=max(stored.cursor, state.now()), owed=0.0)

    state.refuse_if_locked(f"The schedule {name!r}")
    return stored_state.edit(state.store, name, _cell_of(state, name), change)


def fire_now(state: AppState, name: str, version: str | None = None) -> Job[Any]:
    """Enqueue the schedule's job once more, even while it is disabled.

    :param version: Raise ``AlreadyFired`` unless this is still the schedule's version.
    """
    name = _read_name(name)
    schedule = _find(state, name, cells.read(state.store, cells.SCHEDULES, name))
    state.refuse_if_locked("Jobs")
    schedule.cell = _cell_of(state, name)
    with state.app.app_context():
        job = schedule.new_job(state, now := state.now())
        manual_runs.begin(state.store, schedule.cell, version)
        # Nothing commits this context's session, so even a transactional job is stored at once.
        submit.store_one(state, job)
        if not job.duplicate:
            manual_runs.record(state.store, schedule.cell, now, job.id)
        signals.schedule_fired.notify(state.app, name=name, job=job.handle())
    return job.handle()


def _edit(state: AppState, name: str, change: Callable[[str | None], StoredState | None]) -> bool:
    state.refuse_if_locked(f"The schedule {name!r}")
    return stored_state.edit(state.store, name, name, change)


def _declared_with_cells(state: AppState, *, load: bool = True) -> dict[str, Schedule]:
    known = declared(state, load=load)
    services.assign_cells(state, known, record=False)
    return known


def _cell_of(state: AppState, name: str) -> str:
    """Return the cell that holds this service's state of the schedule, assigning one if needed."""
    if (schedule := declared(state).get(name)) is None:
        return name
    services.assign_cells(state, {name: schedule}, record=True)
    return schedule.cell


def _read_name(name: object) -> str:
    try:
        return read_name(name, "")
    except ConfigError:
        raise NotFound(f"No schedule is named {show(name)}.") from None


def _find(state: AppState, name: str, text: str | None) -> Schedule:
    known = declared(state)
    if schedule := resolve(name, known, stored_state.parse(text)):
        return schedule
    hint = nearest(name, known, otherwise="`flask jerb schedules` lists them.")
    raise NotFound(f"No schedule is named {name!r}. {hint}")


def _encode(
    state: AppState, target: CallSpec, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, str]:
    """Return the encoded arguments of the job, and the encoded arguments of ``using``."""
    if target.parents:
        raise ConfigError("A schedule's job cannot wait for others. Remove `after`.")
    call = state.bind(target.definition).codec.encode(args, kwargs)
    call.resolve()
    given = dict(target.overrides)
    if given.get("debounce"):
        given["debounce"] = asdict(given["debounce"])
    if target.unique_key is not None:
        given["unique_key"] = target.unique_key
    if target.meta:
        given["meta"] = target.meta
    using = state.codec.dumps(given, "the options of using()") if given else ""
    if len(call.payload) + len(using) > _MAX_ARGUMENT_BYTES:
        raise EncodeError("A schedule's arguments take over 64 KiB. Pass an id to look them up by.")
    return call.payload, using


def _info(
    state: AppState, schedule: Schedule, stored: StoredState, run: ManualRun, now: float
) -> ScheduleInfo:
    spec = schedule.spec
    args, kwargs = (
        peek_call(spec.payload) if isinstance(spec, StoredSchedule) else (spec.args, spec.kwargs)
    )
    cursor = stored_state.rewound(stored, state.clock).cursor
    timing = schedule.timing
    cron, zone, _ = cron_fields(timing)
    slot = schedule.slots(stored, now).next_after(max(cursor, now))
    unknown = spec.job not in state.registry.by_name_or_alias and not schedule.is_for_others(state)
    return ScheduleInfo(
        name=schedule.name,
        source=schedule.source,
        cron=cron,
        every=timedelta(seconds=timing.every) if timing.every else None,
        start=to_utc(timing.start) if timing.start else None,
        end=to_utc(timing.end) if timing.end else None,
        jitter=timedelta(seconds=timing.jitter),
        timezone=zone,
        job=spec.job,
        args=tuple(args),
        kwargs=dict(kwargs),
        enabled=stored.enabled,
        catch_up=spec.catch_up,
        last_at=to_utc(stored.last) if stored.last else None,
        last_job_id=job_id_for(schedule.cell, stored.last) if stored.last else None,
        next_at=to_utc(slot) if slot and stored.enabled else None,
        ended=not slot,
        fired_at=to_utc(run.at) if run.at else None,
        fired_job_id=run.job or None,
        version=run.version,
        error=stored.error or (f"No job is named {spec.job!r}." if unknown else None),
        _timing=timing,
    )
