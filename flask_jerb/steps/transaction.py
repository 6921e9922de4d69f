"""The app's session while a step runs, and committing its writes together with the step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, SessionTransaction

from ..compat import sqlalchemy
from ..core.current import RunningJob, claim_lost
from ..core.step_log import StepEntry
from ..core.transaction_hooks import Transactions
from ..enqueue.pending import PendingJob
from ..enqueue.transactions.buffer import KEY, TransactionBuffer, may_have_written
from ..enqueue.transactions.listeners import is_configured
from ..enqueue.transactions.session import has_writes
from ..errors import JobInterrupted, StepMisuse, StoreUnavailable
from ..stores import Entry
from ..stores.sql import idle_limit
from .receipts import ReceiptTable, receipts_of

#: The session's methods that a step replaces.
_METHODS = ("commit", "rollback", "begin", "close")
_SESSION_REPLACED = (
    "A step must not remove its session or put another in its place. Its writes could then not be"
    " committed together with its result."
)


class StepSession:
    """Serves the steps of one attempt, one after another."""

    def __init__(self, job: RunningJob, transactions: Transactions) -> None:
        self._job = job
        self._transactions = transactions
        self._receipts = receipts_of(job.state)
        #: What ``end_reads`` found. ``begin`` follows it at once, and saves a second lookup.
        self._current: Session | None = None
        #: This stays ``None`` during a step that never uses a session.
        self._inside: _InsideStep | None = None
        self._stop_watching: Callable[[], object] | None = None
        #: The connection on which the current step has written, and that database's receipts.
        self._writer: Connection | None = None
        self._table: ReceiptTable | None = None
        self._rejection: BaseException | None = None
        _listen()

    def receipt(self, generation: int, number: int) -> list[Entry]:
        """Return the entries of a step that an earlier run committed, and did not copy."""
        tables = self._receipts.tables_to_read()
        found = (table.find(self._job.id, generation, number) for table in tables)
        return next(filter(None, found), [])

    def end_reads(self, name: str) -> None:
        """Make sure that the next step sees current data, and commits only its own writes."""
        self._current = session = self._transactions.session()
        if session is None:
            return
        if has_writes(session) or _has_jobs(session):
            raise StepMisuse(
                f"The session has uncommitted writes before {name!r}. They would be repeated"
                " whenever the job resumes. Move them into a step."
            )
        if session.in_transaction():
            if is_configured(session):
                raise StepMisuse(
                    f"The session has a role, a setting or a table's lock before {name!r}, and"
                    " would lose it, since each step has a transaction of its own. Set it inside"
                    " the step, or in an after_begin listener. If it is no longer needed, roll"
                    " back first."
                )
            # The transaction of a test's fixture holds the test's rows, which must stay.
            if not (session.is_active and sqlalchemy.has_joined_a_transaction(session)):
                session.rollback()
        if session.identity_map:
            session.expire_all()

    def begin(self) -> None:
        self._writer = self._table = None
        if self._current is not None:
            self._enter(self._current)
            return
        # Many steps never use the database, and creating a session is slow. So the session is left
        # for the step to create, if Jerb can be told when that happens.
        self._stop_watching = self._transactions.on_new_session(self._enter)
        if self._stop_watching is None:
            self._enter(self._transactions.require_session())

    def would_defer(self, jobs: Sequence[PendingJob]) -> bool:
        """Whether these new jobs follow the session, so that its ``rollback()`` discards them."""
        return any(
            job.options.transactional is True or (session is not None and has_writes(session))
            for job in jobs
            for session in [job.session or self._transactions.session()]
        )

    def end(self, jobs: list[PendingJob]) -> list[PendingJob]:
        """Flush the step's writes, and return the jobs that their commit will not store.

        :param jobs: The jobs that the step enqueued before it wrote anything.
        """
        self._unwatch()
        inside, current = self._inside, self._transactions.session()
        if inside is None:
            if current is not None:
                raise StepMisuse(_SESSION_REPLACED)
            return jobs
        session = inside.session
        inside.flush()
        if inside.was_replaced(current):
            raise StepMisuse(_SESSION_REPLACED)
        if not session.in_transaction() and not _has_jobs(session):
            return jobs
        buffer = TransactionBuffer.of(session)
        self._writer = writer = _writer_of(buffer, inside.has_committed)
        atomic = writer is not None and self._receipts.holds_store(writer.engine)
        if writer is not None:
            # The buffer sends its jobs with the last connection that may have written.
            buffer.level.writes.clear()
            buffer.note_write(writer, True)
            if not atomic:
                self._table = self._receipts.table_of(writer.engine)
                atomic = self._table is not None and self._job.state.settings.outbox
        if atomic:
            if jobs:
                buffer.add(jobs, ())
            return []
        jobs = [*jobs, *buffer.level.jobs, *buffer.waiting_for_lock]
        buffer.level.jobs, buffer.waiting_for_lock = [], []
        return jobs

    def commit(self, step: StepEntry, entries: Sequence[Entry]) -> bool:
        """Commit the step's transaction. Return whether that has stored the entries too."""
        inside, writer, job = self._inside, self._writer, self._job
        if inside is None:
            return False
        inside.restore()
        stored = writer is not None and self._receipts.holds_store(writer.engine)
        if writer is not None and stored:
            if job.state.store.append_entries_within(writer, entries, {job.id: job.record.token}):
                raise claim_lost()
        elif writer is not None:
            if self._table is not None and not self._table.add(writer, step, entries):
                raise claim_lost()
            self._check_claim()
        if inside.session.in_transaction():
            try:
                inside.session.commit()
            except IntegrityError as error:
                # After a commit, the app's own listeners may raise this error too.
                if (buffer := inside.session.info.get(KEY)) is not None and not buffer.committed:
                    self._rejection = error
                raise
        self._inside = None
        self._lift_idle_limit()
        return stored

    def was_rejected(self, error: BaseException) -> bool:
        """Whether a deferred constraint refused the commit, which is the step's own failure."""
        return error is self._rejection

    def roll_back(self) -> None:
        self._unwatch()
        if (inside := self._inside) is not None:
            self._inside = None
            inside.restore()
            _roll_back(inside.session)
            self._lift_idle_limit()

    def _lift_idle_limit(self) -> None:
        if self._writer is not None:
            idle_limit.lift(self._writer)

    def _enter(self, session: Session) -> None:
        self._inside = _InsideStep(session)

    def _unwatch(self) -> None:
        if self._stop_watching is not None:
            self._stop_watching()
            self._stop_watching = None

    def _check_claim(self) -> None:
        job = self._job
        try:
            holds_claim = job.writer.append(job, (), idle_limit.SECONDS / 2)
        except StoreUnavailable as error:
            if not job.writer.waits_for_store:
                raise
            # The transaction cannot stay open through an outage, which is not the job's fault.
            raise JobInterrupted("The store is down, so the step will run again.") from error
        if not holds_claim:
            raise claim_lost()


class _InsideStep:
    """Replaces the session's methods, so that code which commits can be called from a step."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.has_committed = False
        self._savepoint: SessionTransaction | None = None
        own = vars(session)
        #: A test fixture may have replaced some of the methods already.
        self._replaced: dict[str, Any] | None = (
            {} if own.keys().isdisjoint(_METHODS) else {n: own[n] for n in _METHODS if n in own}
        )
        own["commit"], own["rollback"] = self.commit, self.rollback
        own["begin"], own["close"] = self.begin, self.close

    def restore(self) -> None:
        if self._replaced is not None:
            own = vars(self.session)
            for name in _METHODS:
                own.pop(name, None)
            own.update(self._replaced)
            self._replaced = None

    def was_replaced(self, current: Session | None) -> bool:
        return current is not self.session and (current is not None or has_writes(self.session))

    def flush(self) -> None:
        while (savepoint := self.session.get_nested_transaction()) is not None:
            savepoint.commit()
        self._savepoint = None
        self.session.flush()
        if (root := self.session.get_transaction()) is not None and not root.is_active:
            # A flush has failed, and the step did not roll back. This raises SQLAlchemy's error.
            root.commit()

    def commit(self) -> None:
        self.flush()
        self.has_committed = True
        if self.session.in_transaction() or _has_jobs(self.session):
            # SQLAlchemy sends the SAVEPOINT only if another statement follows.
            self._savepoint = self.begin(nested=True)

    def rollback(self) -> None:
        if (own := self._savepoint) is None:
            _roll_back(self.session)
            return
        while (savepoint := self.session.get_nested_transaction()) is not None:
            savepoint.rollback()
            if savepoint is own:
                break
        self._savepoint = self.begin(nested=True)

    def begin(self, nested: bool = False) -> Any:
        return type(self.session).begin(self.session, nested=True) if nested else _Block(self)

    def close(self) -> None:
        self.rollback()
        self.session.expunge_all()


class _Block:
    """What ``session.begin()`` returns inside a step."""

    def __init__(self, inside: _InsideStep) -> None:
        self.session, self.commit, self.rollback = inside.session, inside.commit, inside.rollback

    def __enter__(self) -> _Block:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self.commit()
        except BaseException:
            self.rollback()
            raise
        if error is not None:
            self.rollback()


def _has_jobs(session: Session) -> bool:
    buffer: TransactionBuffer | None = session.info.get(KEY)
    return buffer is not None and buffer.has_jobs()


def _roll_back(session: Session) -> None:
    # Without a transaction, rollback() sends no event, and the session's jobs would be kept.
    if not session.in_transaction() and _has_jobs(session):
        type(session).begin(session)
    type(session).rollback(session)


def _writer_of(buffer: TransactionBuffer, has_committed: bool) -> Connection | None:
    """Return the one connection on which the step has written, if there is one."""
    writes, session = buffer.level.writes, buffer.session
    writers = [c for c, certain in list(writes.items()) if certain or may_have_written(c)]
    if len(writers) > 1:
        raise StepMisuse(
            "A step wrote to two databases, which cannot commit together. Use a step for each."
        )
    if not writers:
        used = [c for c in sqlalchemy.connections(session) if c in buffer.writers or has_committed]
        # A step that calls commit() may have written in a way that Jerb cannot see, such as through
        # a raw cursor. And after a savepoint's rollback, SQLite still holds its write lock.
        writers = [c for c in used if sqlalchemy.is_transacting_on(session, c)]
    return writers[0] if len(writers) == 1 else None


@functools.cache
def _listen() -> None:
    event.listen(Session, "after_begin", _watch_savepoints)


def _watch_savepoints(session: Session, transaction: Any, connection: Connection) -> None:
    if connection.dialect.name == "sqlite" and "close" in vars(session) and not transaction.nested:
        event.listen(connection, "savepoint", _begin_before_savepoint)


def _begin_before_savepoint(connection: Connection, name: str | None) -> None:
    """sqlite3 begins a transaction only for a write. Without one, RELEASE would commit the step."""
    if not getattr(connection.connection.dbapi_connection, "in_transaction", True):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
