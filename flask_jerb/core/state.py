"""Jerb's state for one app: its settings, its store, its clock and its jobs.

``init_app`` puts an ``AppState`` in ``app.extensions["jerb"]``. Nearly every internal function
takes that object as its first argument.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from flask import Flask, has_app_context

from ..codec import CallCodec
from ..compat.flask import app_context
from ..config.options import Options
from ..config.settings import Settings, load_settings
from ..errors import ConfigError, JerbError
from ..stores import Store
from . import store_choice
from .registry import JobDefinition, Registry
from .step_hooks import Steps
from .transaction_hooks import Outbox, Transactions

if TYPE_CHECKING:
    from sqlalchemy import Engine

#: Seconds after which the clock is compared with the store's again.
_RESYNC = 60.0


class NoApp(JerbError, RuntimeError):
    """It is not clear which app a call is meant for."""


@dataclass(eq=False)
class BoundJob:
    """A job's definition as one app uses it."""

    name: str
    function: Callable[..., Any]
    #: ``JERB_DEFAULTS``, overridden by the decorator's options and then by ``JERB_JOBS``.
    options: Options
    codec: CallCodec


class AppState:
    def __init__(self, app: Flask, registry: Registry, user_state: Any) -> None:
        self.app = app
        #: The jobs of the app's ``Jerb``, and of the collections that were added to the app.
        self.registry = Registry()
        registry.add_app(self.registry)
        self.codec = self.registry.codec
        #: What the app passed as ``state=``.
        self.user_state = user_state
        #: True in a worker's child process, whose parent has already logged the start-up warnings.
        self.is_child = False
        #: Set by ``init_app``. Its argument says whether to go on if the app has no extension.
        self.track_transactions: Callable[[bool], Transactions | None] = lambda always: None
        #: Set by ``init_app``. It runs jobs until a condition holds, skipping up to some seconds.
        self.drain_until: Callable[[Callable[[], bool], float], None]
        #: Set by ``init_app``. It imports the package that implements durable steps.
        self.load_steps: Callable[[], Steps]
        #: Set by ``init_app`` if a worker has to bring in jobs from another system, such as Resque.
        self.make_bridge: Callable[..., Any] | None = None
        #: Entered with a job's id while ``wait()`` waits for it. A worker lends the caller's slot.
        self.while_waiting: Callable[[str], contextlib.AbstractContextManager[object]]
        self.while_waiting = contextlib.nullcontext
        self._transactions: Transactions | None = None
        self._lock = threading.RLock()
        self._settings, self._settings_version = load_settings(app.config), -1
        self._bound: dict[JobDefinition, BoundJob] = {}
        self._imported: set[str] = set()
        self._configured = store_choice.configured(app, self._settings)
        # The default store depends on TESTING, which a test may set at any time. So there is a
        # store for each value of that setting.
        self._stores: dict[bool, tuple[Store, Clock]] = {}
        # A configured store never changes. Once it is in use, this saves each job the look-up.
        self._fixed: tuple[Store, Clock] | None = None
        self._set_up: Store | None = None

    @property
    def settings(self) -> Settings:
        """The app's settings, with job and queue names in the letter case that the code uses."""
        if self._settings_version != (version := self.registry.version):
            queues = {job.name: job.options.queue for job in list(self.registry.by_name.values())}
            queues = dict.fromkeys(self.registry.remote_names, Options().queue) | queues
            self._settings, self._settings_version = self._settings.spelt_like(queues), version
        return self._settings

    @property
    def namespace(self) -> str:
        return (self._configured and self._configured.namespace) or self._settings.namespace

    # Jobs

    def bind(self, definition: JobDefinition) -> BoundJob:
        try:
            return self._bound[definition]
        except KeyError:
            name, function = definition.name, definition.function
            defaults = self.settings.defaults
            unset = {option: defaults[option] for option in defaults.keys() - definition.given}
            options = replace(definition.options, **unset)
            options = replace(options, **self.settings.jobs.get(name, {}))
            bound = BoundJob(name, function, options, CallCodec(self.codec, function))
            return self._bound.setdefault(definition, bound)

    def find_job(self, name: str) -> BoundJob | None:
        """The job with this name or alias, or ``None`` if this process does not know it."""
        definition = self.registry.by_name_or_alias.get(name)
        return None if definition is None else self._bound.get(definition) or self.bind(definition)

    def options_named(self, name: str) -> Options | None:
        known = self.find_job(name)
        return None if known is None else known.options

    def all_jobs(self) -> list[BoundJob]:
        return [self.bind(definition) for definition in list(self.registry.by_name.values())]

    def require_job(self, name: str) -> JobDefinition:
        """Look up a name that a person gave, importing ``JERB_IMPORTS`` if it is not known yet."""
        if name not in self.registry.by_name_or_alias:
            self.import_jobs()
        return self.registry.require(name)

    def import_jobs(self) -> None:
        """Import the modules in ``JERB_IMPORTS``."""
        for module in self._settings.imports:
            if module in self._imported:
                continue
            try:
                with contextlib.nullcontext() if has_app_context() else self.app.app_context():
                    importlib.import_module(module)
            except ModuleNotFoundError as error:
                raise ConfigError(f"JERB_IMPORTS: cannot import {module!r}: {error}") from error
            self._imported.add(module)

    # The app's database

    def transactions(self, always: bool = False) -> Transactions | None:
        """``None`` while the app has no session. Its extension may be set up after Jerb is.

        :param always: Start to follow transactions even if the app has no SQLAlchemy extension.
        """
        if self._transactions is None and (always or "sqlalchemy" in self.app.extensions):
            with self._lock:
                self._transactions = self._transactions or self.track_transactions(always)
        return self._transactions

    def engines(self) -> Mapping[str | None, Engine]:
        """The engines of the app's session. The default one has the key ``None``."""
        transactions = self.transactions()
        return {} if transactions is None else transactions.engines()

    def outbox(self) -> Outbox | None:
        transactions = self.transactions()
        return None if transactions is None else transactions.outbox()

    def flush_outbox(self) -> None:
        """Deliver the jobs that wait in the outbox, unless the caller's writes are in the way."""
        database = self.transactions()
        if database and database.outbox().tables() and not database.holds_sqlite_lock():
            with contextlib.nullcontext() if has_app_context() else self.app.app_context():
                database.outbox().flush()

    def is_configured_in(self, engine: Engine) -> bool:
        """Whether ``JERB_URL`` or ``JERB_STORE`` names this engine's database."""
        return self._configured is not None and self._configured.lives_in(engine)

    def is_locked_by_caller(self) -> bool:
        """Whether a write to the store would wait for the caller's own ``db.session``."""
        transactions = self.transactions()
        return transactions is not None and transactions.holds_store_lock()

    def refuse_if_locked(self, what: str) -> None:
        """Raise at once, rather than wait for the caller's own lock and then blame the store."""
        if self.is_locked_by_caller():
            raise JerbError(
                f"{what} cannot be changed now: db.session holds the write lock of the SQLite file"
                " that JERB_URL names. Commit first, or give the jobs a file of their own."
            )

    # The store

    @property
    def store(self) -> Store:
        """The app's store. The first use connects and creates the tables."""
        store = (self._fixed or self._store_and_clock())[0]
        if store is not self._set_up:
            transactions = self.transactions()
            if transactions is None or not transactions.open_store_behind_pooler():
                store.setup()
            self._set_up = store
        return store

    @property
    def unopened_store(self) -> Store:
        """The app's store, without connecting to it."""
        return self._store_and_clock()[0]

    @property
    def clock(self) -> Clock:
        return (self._fixed or self._store_and_clock())[1]

    def now(self) -> float:
        """The store's time. This may ask the store, and so raise ``StoreUnavailable``."""
        store, clock = self._store_and_clock()
        if store is not self._set_up:
            _ = self.store
        return clock.now()

    def now_for_new_job(self) -> tuple[float, float | None]:
        """The store's time. If the job may go through the outbox, the store is not asked.

        The second value is ``None``, or the clock's offset if the time is only a guess.
        """
        store, clock = self._fixed or self._store_and_clock()
        if store is self._set_up and (now := clock.now_if_known()) is not None:
            return now, None
        if (outbox := self.outbox()) and outbox.tables():
            return clock.estimate(), clock.offset
        return self.now(), None

    def _store_and_clock(self) -> tuple[Store, Clock]:
        testing = self._configured is None and bool(self.app.config["TESTING"])
        try:
            return self._stores[testing]
        except KeyError:
            if (store := self._configured) is None:
                store = store_choice.default(self.app, self._settings, self.engines, self.is_child)
            else:
                store_choice.share_security(store, self._settings, self.engines)
            store._serve(self.app)
            found = self._stores.setdefault(testing, (store, Clock(store)))
            self._fixed = None if self._configured is None else found
            return found


class Apps:
    """The apps that a ``Jerb`` or a collection serves. It decides which one a call is meant for."""

    def __init__(self, owner: str = "this Jerb", setup: str = "jerb.init_app(app)") -> None:
        # Error messages name the object, and the calls that add an app to it.
        self._owner, self._setup = owner[0].upper() + owner[1:], setup
        # The set is weak because a test suite makes a new app for each test.
        self._states: WeakSet[AppState] = WeakSet()
        self.latest: AppState | None = None

    def __contains__(self, state: AppState) -> bool:
        return state in self._states

    def add(self, state: AppState) -> None:
        earlier = state.app.extensions.get("jerb")
        if earlier is not None and earlier not in self._states:
            raise JerbError(f"The app {state.app.name!r} has a Jerb already. Use that one.")
        self.include(state)
        state.app.extensions["jerb"] = state

    def include(self, state: AppState) -> None:
        """Serve this state's app. Call this before the state replaces an earlier one in the app."""
        if (earlier := state.app.extensions.get("jerb")) is not None:
            self._states.discard(earlier)
        self._states.add(state)
        self.latest = state

    def current(self) -> AppState:
        if (context := app_context()) is not None:
            state: AppState | None = context.app.extensions.get("jerb")
            if state is not None and state in self._states:
                return state
            raise NoApp(f"Call {self._setup} for the app {context.app.name!r} first.")
        if self.latest is None:
            raise NoApp(f"{self._owner} has no app yet. Call {self._setup} first.")
        if len(self._states) > 1:
            # An app has reference cycles, so one from an earlier test may not have been freed yet.
            gc.collect()
        if len(self._states) > 1:
            raise NoApp(f"{self._owner} serves several apps. Use `with app.app_context():`.")
        return self.latest


class Clock:
    """The store's time, computed from the local clock so that a reading needs no round trip."""

    def __init__(self, store: Store) -> None:
        self._store = store
        #: Seconds by which the store's clock is ahead of this machine's.
        self.offset = 0.0
        self._synced_at = self._asked_at = -_RESYNC
        self._wall_at_zero = 0.0
        #: Seconds that ``drain(advance=...)`` has skipped.
        self.skipped = 0.0

    def now(self) -> float:
        """This may ask the store, and so raise ``StoreUnavailable``."""
        if (now := self.now_if_known()) is not None:
            return now
        self.sync()
        return self.estimate()

    def now_if_known(self) -> float | None:
        """The time, or ``None`` if only the store can tell: at first, and after the clock jumps."""
        # The wall clock jumps against the monotonic one when it is set, or the machine has slept.
        # This is also true before the first comparison.
        monotonic = time.monotonic()
        if abs(time.time() - monotonic - self._wall_at_zero) > 1:
            return None
        if monotonic - self._synced_at > _RESYNC and monotonic - self._asked_at > _RESYNC:
            # The caller does not wait for a routine comparison. It may hold the last connection of
            # a pooler, and the store could then not answer until the caller has finished.
            self._asked_at = monotonic
            with contextlib.suppress(RuntimeError):  # Python starts no thread while shutting down.
                threading.Thread(target=self._sync_if_possible, daemon=True).start()
        return self.estimate()

    def estimate(self) -> float:
        """The time without asking the store, for code that must go on during an outage."""
        return time.time() + self.offset + self.skipped

    def refresh(self) -> None:
        """Compare with the store's clock again, unless that was done within the last second."""
        if time.monotonic() - self._synced_at > 1 or self.now_if_known() is None:
            self.sync()

    def is_ahead(self, timestamp: float, margin: float) -> bool:
        """Whether a time that should have passed is more than ``margin`` seconds in the future.

        Such a time was recorded while the store's clock ran ahead, and the clock has been set
        back since. The store is asked first, in case it is our own estimate that is behind.
        """
        if timestamp <= self.estimate() + margin:
            return False
        self.refresh()
        return timestamp > self.estimate() + margin

    def _sync_if_possible(self) -> None:
        with contextlib.suppress(JerbError):
            self.sync()

    def sync(self, read_time: Callable[[], float] | None = None) -> None:
        """Compare with the store's clock, which ``read_time`` reads if it is given."""
        for _ in range(3):
            before = time.time()
            store_time = (read_time or self._store.now)()
            after = time.time()
            # A store time that falls within the round trip is taken to mean that the clocks agree.
            self.offset = store_time - min(max(store_time, before - 0.001), after)
            # A slow round trip gives a poor estimate, so try again unless the store is very slow.
            if after - before < 0.05 or after - before > 1:
                break
        self._synced_at = time.monotonic()
        self._wall_at_zero = time.time() - self._synced_at
