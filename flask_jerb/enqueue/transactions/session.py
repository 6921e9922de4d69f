"""Decides whether a new job is stored at once, or waits for ``db.session.commit()``."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakMethod

from flask import Flask, has_app_context
from sqlalchemy import Engine, event
from sqlalchemy.orm import Mapper, Session, registry

from ...compat import sqlalchemy
from ...compat.flask import (
    app_context,
    request_reuses_app_context,
    run_last_after_requests,
    wrap_teardown,
)
from ...core.job import JobData, running
from ...core.state import AppState
from ...core.transaction_hooks import NO_SESSION
from ...errors import ConfigError, JerbError, StoreUnavailable
from ...log import logger
from ...stores import Store
from ...stores.sql.behind_pooler import open_through
from ..pending import PendingJob, Stage, unstored
from ..submit import correct_times
from . import listeners, sources, teardown
from .buffer import KEY, TransactionBuffer, may_have_written
from .outbox import Outbox


class SessionTracker:
    """Follows the SQLAlchemy sessions of one app."""

    def __init__(self, app: Flask, source: sources.SessionSource) -> None:
        self.app = app
        self._source = source
        self.has_session = type(source) is not sources.SessionSource
        #: The registries of the models that this process has passed to jobs.
        self._registries: set[registry] = set()
        self._watched: set[Engine] = set()
        self._set_up_at_drop = -1
        self._outbox: tuple[Store, Outbox] | None = None
        listeners.listen()
        self._teardown = wrap_teardown(app, self._end_context)
        # Asking a function for its session needs an app context, and the app is unfinished.
        if self.has_session and (source.needs_context_for_engines() or not self.engines()):
            listeners.on_begin[self] = SessionTracker._find_engines
        if type(source) is not sources.Function and (session := self.session()) is not None:
            listeners.adopt(session)

    @property
    def state(self) -> AppState:
        state: AppState = self.app.extensions["jerb"]
        return state

    def session(self) -> Session | None:
        return self._source.existing()

    def require_session(self) -> Session:
        if (session := self._source.current()) is None:
            raise ConfigError(NO_SESSION)
        return session

    def on_new_session(self, callback: Callable[[Session], None]) -> Callable[[], object] | None:
        return self._source.on_new_session(callback)

    def engines(self) -> sources.Engines:
        engines = self._source.engines()
        for engine in engines.values():
            if engine not in self._watched:
                self._watched.add(engine)
                if engine.dialect.name == "sqlite" and self.state.is_configured_in(engine):
                    event.listen(engine, "checkout", _weakly(self._set_up_store))
                event.listen(engine, "engine_disposed", _weakly(self._forget))
        return engines

    def outbox(self) -> Outbox:
        # The store changes if a test sets TESTING, or if `init_app` is called again.
        store = self.state.unopened_store
        if self._outbox is None or self._outbox[0] is not store:
            self._outbox = store, Outbox(self.state, store)
        return self._outbox[1]

    def hidden(self, session: Session) -> contextlib.AbstractContextManager[None]:
        return self._source.hidden(session)

    def adopt(self, given: object) -> Session:
        session = sources.unwrap(given)
        listeners.adopt(session)
        return session

    def can_load(self, mapper: Mapper[Any]) -> bool:
        self._registries.add(mapper.registry)
        return self.has_session and self._source.model_registry() in (None, mapper.registry)

    def find_mappers(self, matches: Callable[[Mapper[Any]], bool]) -> list[Mapper[Any]]:
        def among(registries: Iterable[registry]) -> list[Mapper[Any]]:
            return [mapper for each in registries for mapper in each.mappers if matches(mapper)]

        if (only := self._source.model_registry()) is not None:
            return among([only])
        # A test suite may define the same model many times, so the ones in use come first.
        return among(list(self._registries)) or among(sqlalchemy.all_registries())

    def defer(self, jobs: Sequence[PendingJob], parents: Sequence[JobData]) -> bool:
        """Buffer all of the jobs if any must wait for the transaction. Return whether they wait."""
        buffers = [p.buffer for p in unstored(parents)] if parents else ()
        buffer = next((b for b in buffers if isinstance(b, TransactionBuffer)), None)
        buffer = buffer or self._buffer_for(jobs)
        if buffer is not None:
            buffer.add(jobs, parents)
            if has_app_context():
                self._watch_requests()
                teardown.remember(jobs)
            return True
        if (buffer := self._buffer_holding_lock(jobs[-1].session)) is None:
            correct_times(self.state, jobs)
            return False
        if False in _transactional_options(jobs):
            raise JerbError(
                f"The job {jobs[-1].name} cannot be stored at once: db.session holds the write lock"
                " of the SQLite file that JERB_URL names. Commit first, leave out"
                " transactional=False, or give the jobs a file of their own."
            )
        for job in jobs:
            job.wait_in(
                buffer, Stage.IN_TRANSACTION, "it waits for db.session to unlock their SQLite file"
            )
        buffer.waiting_for_lock += jobs
        return True

    def follow(self, member: PendingJob) -> None:
        """Discard a member of an open batch if the writes made before it are rolled back."""
        if buffer := self._buffer_for([member]):
            buffer.level.members.append(member)

    def open_store_behind_pooler(self) -> bool:
        session, store = self.session(), self.state.unopened_store
        for connection in sqlalchemy.connections(session) if session else ():
            usable = connection.dialect.name == "postgresql" and not connection.invalidated
            if usable and store.lives_in(connection.engine):
                # After an error, the store's own setup does the same work and reports it.
                with contextlib.suppress(connection.dialect.loaded_dbapi.Error):
                    return open_through(store, connection, self.state.clock.sync)
        return False

    def holds_store_lock(self) -> bool:
        """Whether the current session holds the write lock of the store's SQLite file."""
        return self._buffer_holding_lock() is not None

    def holds_sqlite_lock(self) -> bool:
        session = self.session()
        buffer: TransactionBuffer | None = session.info.get(KEY) if session is not None else None
        return buffer is not None and any(c.dialect.name == "sqlite" for c in buffer.writers)

    def has_uncommitted_work(self) -> bool:
        """Whether the current session has writes, or jobs that wait for its commit."""
        if (session := self.session()) is None:
            return False
        buffer: TransactionBuffer | None = session.info.get(KEY)
        waiting = buffer is not None and buffer.has_jobs()
        return waiting or has_writes(session) or self.holds_store_lock()

    def teardown_is_idle(self) -> bool:
        app, source = self.app, self._source
        return (
            type(source) is sources.FlaskSQLAlchemy
            and len(app.teardown_appcontext_funcs) == 1
            and app.do_teardown_appcontext is self._teardown
            and source.existing() is None
            and not teardown.by_context
        )

    def teardown_only_closes(self) -> bool:
        return len(self.app.teardown_appcontext_funcs) == self._source.teardown_functions

    def _buffer_for(self, jobs: Sequence[PendingJob]) -> TransactionBuffer | None:
        if len(jobs) == 1:
            return self._buffer_in(jobs[0].session, jobs)
        waiting = [
            buffer
            for given in {job.session for job in jobs if job.call}
            if (buffer := self._buffer_in(given, [job for job in jobs if job.session is given]))
        ]
        if len(set(waiting)) > 1:
            raise JerbError("The jobs of one batch cannot wait for the commits of two sessions.")
        return waiting[0] if waiting else None

    def _buffer_in(
        self, given: Session | None, jobs: Sequence[PendingJob]
    ) -> TransactionBuffer | None:
        options, session = _transactional_options(jobs), given or self.session()
        if True in options:
            if session is None and not self.has_session:
                raise ConfigError(NO_SESSION)
            if (session := session or self._source.current()) is None:
                return None
        elif session is None or "auto" not in options or not has_writes(session):
            return None
        if (transaction := session.get_transaction()) is None:
            sqlalchemy.notice_idle_rollback(session)
        elif not transaction.is_active:
            # The transaction has just been committed or rolled back.
            return None
        return TransactionBuffer.of(session)

    def _buffer_holding_lock(self, given: Session | None = None) -> TransactionBuffer | None:
        session = given or self.session()
        buffer: TransactionBuffer | None = session.info.get(KEY) if session is not None else None
        for connection in buffer.writers if buffer else ():
            if (
                connection.dialect.name == "sqlite"
                and not connection.invalidated
                and self.state.is_configured_in(connection.engine)
                and may_have_written(connection)
            ):
                return buffer
        return None

    def _watch_requests(self) -> None:
        """Check for uncommitted jobs after each request, if requests reuse an outer app context.

        The hook is added on demand, so that other apps do not pay for it.
        """
        if request_reuses_app_context():
            run_last_after_requests(self.app, self._end_request)

    def _find_engines(self) -> None:
        """Learn the engines of a session that was given to Jerb, before its first statement."""
        context = app_context()
        if context is not None and context.app.extensions is self.app.extensions:
            listeners.on_begin.pop(self, None)
            for engine in self.engines().values():
                if engine.dialect.name == "sqlite" and self.state.is_configured_in(engine):
                    self._set_up_store()

    def _forget(self, engine: Engine) -> None:
        if self._outbox is not None:
            self._outbox[1].forget(engine)

    def _set_up_store(self, *event: Any) -> None:
        """Create the store's tables when the app first connects to their SQLite file.

        Later, the app's own transaction may hold the write lock that creating them needs.
        """
        if self._set_up_at_drop != listeners.drops:
            self._set_up_at_drop = listeners.drops
            with contextlib.suppress(StoreUnavailable):
                self.state.unopened_store.setup()

    def _end_context(self, tear_down: Callable[[], None], error: BaseException | None) -> None:
        """Run the app's teardown functions, which may still commit, and deal with what is left."""
        job, session, unsaved = running.get(), None, None
        try:
            try:
                # An app context that the job itself has pushed may share the job's session.
                if job is not None and getattr(app_context(), "jerb_job", None) is job:
                    session = self.session()
                if session is not None and error is None and has_writes(session):
                    unsaved = TransactionBuffer.of(session)
            finally:
                tear_down()
            if job is not None and unsaved is not None and not unsaved.committed:
                _warn_of_writes(job)
        finally:
            if session is not None:
                self._source.end_job(session)
            if teardown.by_context:
                teardown.end_context(self.state, error)

    def _end_request(self, error: BaseException | None) -> None:
        if teardown.by_context and request_reuses_app_context():
            teardown.end_request(self.state, error)


def _warn_of_writes(job: JobData) -> None:
    logger.warning(
        "%s %s left writes uncommitted, and they are rolled back. Call db.session.commit() in the"
        " job.",
        job.name,
        job.id,
    )


def has_writes(session: Session) -> bool:
    buffer: TransactionBuffer | None = session.info.get(KEY)
    if buffer is not None and buffer.committed:
        return False
    return sqlalchemy.has_changes(session) or (buffer is not None and buffer.has_writes())


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    """Wrap a method as an engine listener that holds no strong reference to the app.

    Flask-SQLAlchemy keeps an engine for as long as its app lives, so the app would never be freed.
    """
    reference = WeakMethod(method)
    return lambda *event: alive(*event) if (alive := reference()) else None


def _transactional_options(jobs: Sequence[PendingJob]) -> set[bool | str]:
    return {job.options.transactional for job in jobs if job.call}
