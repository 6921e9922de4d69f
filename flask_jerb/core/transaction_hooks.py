"""What the lower layers know of the app's transactions. ``enqueue/transactions`` implements it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.orm import Mapper, Session

NO_SESSION = (
    "This needs a SQLAlchemy session, and Jerb knows none here. Use Flask-SQLAlchemy or"
    " Flask-SQLAlchemy-Lite, or pass one to Jerb(session=...) or using(session=...)."
)


class OutboxStatus(NamedTuple):
    #: How many committed transactions have jobs that wait in the outbox.
    backlog: int
    #: Seconds since the oldest of them was committed.
    age: float
    #: A sentence for each database in which the table is missing.
    problems: list[str]


class Outbox(Protocol):
    """The jobs that are committed in the app's database, on their way to a store elsewhere."""

    store_is_down: bool

    def tables(self) -> Sequence[Any]:
        """An ``OutboxTable`` for each of the app's databases that needs one."""

    def note_outage(self, error: Exception) -> None:
        """Stop waiting for the store in requests, until it answers again."""

    def flush(self) -> None:
        """Deliver everything now."""

    def maintain(self) -> None:
        """Deliver what other processes have left, and remove old markers."""

    def status(self, store_is_up: bool) -> OutboxStatus | None:
        """``None`` if no database needs an outbox."""


class Transactions(Protocol):
    """Follows the app's database transactions."""

    #: False if the app's only sessions are those that it gives to ``using()``.
    has_session: bool

    def defer(self, jobs: Sequence[Any], parents: Sequence[Any]) -> bool:
        """Keep these pending jobs until the transaction ends, if any of them has to wait for it."""

    def follow(self, member: Any) -> None:
        """Discard this member of an open batch if the writes before it are rolled back."""

    def open_store_behind_pooler(self) -> bool:
        """Check the store in the session's transaction if need be. Return whether that was done."""

    def holds_store_lock(self) -> bool:
        """Whether the current session holds the write lock of the store's SQLite file."""

    def holds_sqlite_lock(self) -> bool:
        """Whether the current session holds the write lock of any SQLite file."""

    def has_uncommitted_work(self) -> bool:
        """Whether the current session has writes, or jobs that wait for its commit."""

    def teardown_is_idle(self) -> bool:
        """Whether the app context's teardown would only look for a session that was never made."""

    def teardown_only_closes(self) -> bool:
        """Whether the app's only teardown functions are those of its SQLAlchemy extension."""

    def session(self) -> Session | None:
        """The current context's session, if it has used one."""

    def require_session(self) -> Session:
        """The current context's session, which is created if needed."""

    def on_new_session(self, callback: Callable[[Session], None]) -> Callable[[], object] | None:
        """Have the current context's session passed to ``callback`` as soon as it is created.

        Return a function that cancels this, or ``None`` if this kind of session cannot be watched.
        """

    def engines(self) -> Mapping[str | None, Engine]:
        """The app's engines. The default one has the key ``None``."""

    def outbox(self) -> Outbox:
        """The outbox for the app's current store."""

    def hidden(self, session: Session) -> contextlib.AbstractContextManager[None]:
        """Keep the current session from the app contexts that begin inside this block."""

    def adopt(self, given: object) -> Session:
        """Check what was given to ``using(session=...)``, and follow its transaction."""

    def can_load(self, mapper: Mapper[Any]) -> bool:
        """Whether a job could load this model through the app's session."""

    def find_mappers(self, matches: Callable[[Mapper[Any]], bool]) -> list[Mapper[Any]]:
        """The app's models for which ``matches`` is true."""
