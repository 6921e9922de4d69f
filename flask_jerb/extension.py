"""The ``Jerb`` extension object. Its methods pass the work on to the feature packages."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Unpack

from flask import Blueprint, Flask

from . import hooks, schedules
from .collection import attach, collections_of
from .config.options import CallOptions, read_tag
from .config.parsing import read_name
from .core import fleet
from .core.fleet import EmbeddedWorker, WorkerInfo
from .core.job import Job, read_through_outage
from .core.registry import Registry, define_remote
from .core.state import Apps, AppState
from .declaring import Declarations
from .enqueue.batch import Batch
from .enqueue.function import Enqueueable, JobCall
from .enqueue.pending import CallSpec, new_batch_header
from .errors import JerbError, to_seconds
from .management import actions, retention
from .monitoring import listing, queries
from .monitoring.queries import QueueInfo
from .monitoring.search import read_filter
from .records import FINISHED
from .schedules import ScheduleInfo, definitions
from .schedules.cron import Cron
from .schedules.timing import read_timing
from .stores import Store

if TYPE_CHECKING:
    from .integrations.resque import Resque


class Jerb(Declarations):
    """The extension, which defines, inspects and manages the jobs of one or more Flask apps.

    Create it once, decorate functions with :meth:`job`, and call :meth:`init_app` for each app.

    :param app: If given, :meth:`init_app` is called with this app.
    :param state: Any object, which is then available as :attr:`state`.
    :param session: A SQLAlchemy ``scoped_session``, or a function that returns the current session.
        Jobs wait for its commits. Flask-SQLAlchemy and Flask-SQLAlchemy-Lite need no argument.
    """

    def __init__(self, app: Flask | None = None, *, state: Any = None, session: Any = None) -> None:
        super().__init__(Apps(), Registry())
        #: The job functions by name, including those of the current app's collections.
        self.registry = self._functions
        self._user_state = state
        self._session = session
        hooks.protect_tables_from_alembic()
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask, *, state: Any = None, session: Any = None) -> None:
        """Register with an app, and check its settings. This connects to nothing.

        :param app: The Flask app.
        :param state: This app's :attr:`state`, in place of the one given to the constructor.
        :param session: This app's session, in place of the one given to the constructor.
        :raise ConfigError: A ``JERB_`` setting is wrong.
        """
        # The command line needs click's commands, which importing Flask-Jerb should not load.
        from .cli import jerb as commands

        earlier = app.extensions.get("jerb")
        # An app that is set up a second time keeps the versions that were declared for it.
        kept = dict(earlier.registry.declarations) if earlier and earlier in self._apps else {}
        app_state = AppState(app, self._registry, self._user_state if state is None else state)
        for collection in collections_of(app).values():
            attach(collection, app_state)
        app_state.registry.receive(kept)
        definitions.check_settings(app_state, all_jobs_known=False)
        self._apps.add(app_state)
        hooks.install(app_state, earlier, self._session if session is None else session)
        app.cli.add_command(commands)

    @property
    def state(self) -> Any:
        """The object given as ``state`` for the current app."""
        return self._apps.current().user_state

    @property
    def store(self) -> Store:
        """The current app's store."""
        return self._apps.current().store

    # Enqueueing

    def remote(self, name: str, /, **options: Unpack[CallOptions]) -> JobCall[..., Any]:
        """Return a stand-in for a job whose code is in another service that shares the store.

        It has ``delay``, ``delay_in``, ``delay_at`` and ``using``. The arguments cannot be checked
        against the job's parameters until a worker of that service reads them.

        :param name: The name that the other service has given the job.
        :param options: As for :meth:`JobFunction.using`. Give ``queue`` unless it is the default.
        """
        name = read_name(name, "A remote job's name")
        self._registry.add_remote(name)
        spec = CallSpec(define_remote(name))
        return JobCall(self._apps, spec.with_options(**options))

    def batch(self) -> Batch:
        """Start a :class:`Batch`, whose jobs are stored together when its ``with`` block ends."""
        return Batch(new_batch_header(self._apps.current()))

    # Inspecting

    def get(self, id: str) -> Job[Any] | None:
        """Return the job with this id, or ``None`` if there is none."""
        return read_through_outage(lambda: queries.get(self._apps.current(), id))

    def get_batch(self, id: str) -> Batch | None:
        """Return the batch with this id, or ``None`` if there is none."""
        return read_through_outage(lambda: queries.get_batch(self._apps.current(), id))

    def jobs(
        self,
        status: str | Iterable[str] | None = None,
        queue: str | None = None,
        name: str | None = None,
        limit: int | None = 100,
        *,
        tag: str | None = None,
        search: str | None = None,
        exception: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
    ) -> list[Job[Any]]:
        """Return the matching jobs, latest first.

        :param status: Only jobs with this status, or with one of these.
        :param queue: Only jobs in this queue.
        :param name: Only jobs with this name.
        :param limit: The most jobs to return, or ``None`` for all.
        :param tag: Only jobs with this tag. They are ordered by when they were enqueued.
        :param search: Only jobs with this text in their arguments, tags or error messages, in any
            letter case. Masked values never match.
        :param exception: Only jobs whose last error has a class of this name.
        :param since: Only jobs that finished, or are due, at or after this time or this long ago.
        :param until: Only jobs that finished, or are due, before this time or this long ago.
        """
        matching = read_filter(search=search, exception=exception, since=since, until=until)
        # Unlike a form's empty field, an empty tag or list of statuses does not mean all jobs.
        matching = matching._replace(
            query=queries.query(status, queue, name),
            tag=None if tag is None else read_tag(tag, "tag"),
        )
        return read_through_outage(lambda: listing.jobs(self._apps.current(), matching, limit))

    def stats(self) -> dict[str, int]:
        """Return the number of jobs in each status, such as ``stats()["failed"]``."""
        return read_through_outage(lambda: queries.stats(self._apps.current()))

    def queues(self) -> list[QueueInfo]:
        """Return a :class:`QueueInfo` for each queue."""
        return read_through_outage(lambda: queries.queues(self._apps.current()))

    def workers(self) -> list[WorkerInfo]:
        """Return a :class:`WorkerInfo` for each live worker process."""
        return read_through_outage(lambda: queries.workers(self._apps.current()))

    # Managing

    def pause(self, queue: str) -> None:
        """Stop all workers from starting this queue's jobs, until :meth:`resume` is called."""
        fleet.set_paused(self._apps.current(), queue, True)

    def resume(self, queue: str) -> None:
        """Let workers start the jobs of a paused queue again."""
        fleet.set_paused(self._apps.current(), queue, False)

    def run_now(self, id: str | Job[Any], *, from_step: str | None = None) -> bool:
        """Make a waiting job due, or run a finished one again. Return whether the job changed.

        :param from_step: Forget the first step with this name, and all later ones.
        :raise NotFound: The job has no such step.
        """
        action = functools.partial(actions.run_now, from_step=from_step)
        return actions.for_one(self._apps.current(), action, id)

    def emit(self, name: str, value: Any = None) -> None:
        """Emit an event, for the jobs that wait for it now or later.

        Only the first event with a given name counts, and later ones are ignored.
        If the app's database session has uncommitted writes, the event waits for their commit.

        :param name: The name that jobs give to :meth:`CurrentJob.wait_for`.
        :param value: What ``wait_for`` returns, up to 256 KiB.
        """
        from .steps.emitting import emit

        emit(self._apps.current(), name, value)

    def cancel(self, id: str | Job[Any] | Batch) -> bool:
        """Cancel a job, even a running one, or a batch. Return whether any job was cancelled."""
        if batch := queries.get_batch(self._apps.current(), id):
            return bool(batch.cancel())
        return actions.for_one(self._apps.current(), actions.cancel, id)

    def delete(self, id: str | Job[Any]) -> bool:
        """Remove a job, and stop it if it is running. Return whether the job existed."""
        return actions.for_one(self._apps.current(), actions.delete, id)

    def cleanup(self, older_than: float | timedelta, status: str | Iterable[str] = FINISHED) -> int:
        """Delete old finished jobs, and return how many were deleted.

        :param older_than: Only jobs that finished more than this many seconds ago.
        :param status: Only jobs with this status, or with one of these.
        """
        seconds, statuses = to_seconds(older_than, "cleanup"), queries.read_statuses(status)
        return sum(retention.cleanup(self._apps.current(), seconds, statuses))

    def clear(self) -> None:
        """Remove everything that Jerb has stored for the current app."""
        state = self._apps.current()
        state.refuse_if_locked("Jobs")
        # Without their markers, rows that were left in the outbox would be delivered again.
        state.flush_outbox()
        state.store.clear()

    # Schedules

    def schedule(
        self,
        name: str,
        cron: str | Cron | timedelta | float,
        job: Enqueueable[..., Any] | str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        timezone: str | tzinfo = "UTC",
        dialect: str | None = None,
        start: datetime | date | str | None = None,
        end: datetime | date | str | None = None,
        jitter: float | timedelta = 0,
        catch_up: int | None = 1,
    ) -> None:
        """Store a schedule, or replace the one of that name. Running workers pick it up.

        The parameters that are not listed here are as for :meth:`cron`.

        :param name: The name of the schedule.
        :param cron: A cron expression, a :class:`Cron`, or an interval as a timedelta or seconds.
        :param job: A job function, what its ``using()`` returned, or a job's name.
        """
        timing = read_timing(cron, timezone, dialect, start, end, jitter)
        schedules.save(self._apps.current(), name, timing, job, args, kwargs, catch_up)

    def unschedule(self, name: str) -> bool:
        """Remove a schedule that :meth:`schedule` stored. Return whether it existed."""
        return schedules.unschedule(self._apps.current(), name)

    def enable_schedule(self, name: str) -> None:
        """Let a disabled schedule fire again, from its next scheduled time."""
        schedules.set_enabled(self._apps.current(), name, True)

    def disable_schedule(self, name: str) -> None:
        """Stop all workers from firing this schedule, until :meth:`enable_schedule` is called."""
        schedules.set_enabled(self._apps.current(), name, False)

    def fire_now(self, name: str) -> Job[Any]:
        """Enqueue a schedule's job now, even if it is disabled. Its later runs are unchanged."""
        return schedules.fire_now(self._apps.current(), name)

    def schedules(self) -> list[ScheduleInfo]:
        """Return a :class:`ScheduleInfo` for each schedule, ordered by name."""
        return schedules.list_schedules(self._apps.current())

    def tick(self) -> list[Job[Any]]:
        """Enqueue the jobs of all schedules that are due, without a worker, and return them."""
        return schedules.tick(self._apps.current())

    # The methods below import their modules when called, so that other apps do not load them.

    def dashboard(
        self,
        *,
        authorize: Callable[[], Any] | None = None,
        read_only: bool = False,
        user: Callable[[], object] | None = None,
    ) -> Blueprint:
        """Create a blueprint with the dashboard and the JSON API.

        :param authorize: Called for each request. The request is admitted only if it returns
            ``True``.
        :param read_only: Refuse every request that would change something.
        :param user: Called for each action. It returns the name under which the action is logged.
        """
        from .dashboard import create_blueprint

        return create_blueprint(self._apps, authorize, read_only, user)

    @property
    def resque(self) -> Resque:
        """Sends jobs to the Resque server named in ``JERB_RESQUE``."""
        from .integrations.resque import client_for

        return client_for(self._apps.current())

    # Running

    def drain(self, *, advance: float | timedelta = 0, raise_errors: bool = True) -> int:
        """Run all due jobs in this process, and return the number of attempts. Meant for tests.

        :param advance: Also run the jobs that become due within this many seconds.
        :param raise_errors: Raise a job's exception here, as well as recording it.
        """
        from .worker.drain import drain

        return drain(self._apps.current(), to_seconds(advance, "advance"), raise_errors)

    def start(
        self, *, queues: Sequence[str] | None = None, concurrency: int | None = None
    ) -> EmbeddedWorker:
        """Start a worker inside this process, which gevent must have patched.

        :param queues: The queues to serve. By default, the settings decide.
        :param concurrency: How many jobs run at once. By default, the settings decide.
        """
        from .worker.startup import check_platform

        check_platform()
        monkey = sys.modules.get("gevent.monkey")
        if monkey is None or not all(map(monkey.is_module_patched, ("socket", "threading"))):
            raise JerbError(
                "jerb.start() needs a process that gevent has patched. Run `flask jerb worker`, or"
                " put `from gevent import monkey; monkey.patch_all()` on your script's first line."
            )
        from .worker.embedded import start

        return start(self._apps.current(), queues, concurrency)
