"""Periodic chores that every worker does, such as recovery, pruning and firing schedules."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain

from ...core import outages
from ...core.outages import ErrorSuppressor, keep_running
from ...core.state import AppState
from ...management import retention
from ...schedules.scheduler import Scheduler
from ...stores import cells
from ...stores.base import DEADLINE
from ...workflows import dependencies, events
from . import recovery
from .heartbeat import Heartbeat

#: A chore does its work once, and returns the seconds until its next run.
Chore = Callable[[], float]
_OUTAGE_RETRY_INTERVAL = 30.0
#: How many seconds a chore waits for another chore to finish before both run at once.
_LOCK_TIMEOUT = 0.25


class ChoreRunner:
    """Runs each chore repeatedly in a thread of its own."""

    def __init__(self, state: AppState, heartbeat: Heartbeat) -> None:
        self.stopping = threading.Event()
        self._state = state
        self._heartbeat = heartbeat
        self._threads: list[threading.Thread] = []
        self._last_thorough_search = 0.0
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start the standard chores."""
        schedule = Scheduler(self._state).step
        for chore in (self._recover, self._advance_workflows, self._prune, self._tidy, schedule):
            self.repeat(self._slowed_in_outages(self._one_at_a_time(chore)))
        if self._state.transactions() is not None:
            self.repeat(self._slowed_in_outages(self._one_at_a_time(self._empty_outbox)))

    def repeat(self, chore: Chore, outages: ErrorSuppressor | None = None) -> None:
        """Run a chore until :meth:`stop` is called. After an error, retry in half a second."""
        outages = outages or ErrorSuppressor(quiet=True)

        def run() -> None:
            wait = 0.0
            while not self.stopping.wait(wait):
                wait = 0.5
                with outages:
                    wait = chore()

        self._threads.append(
            threading.Thread(target=keep_running, args=(run,), name="jerb-upkeep", daemon=True)
        )
        self._threads[-1].start()

    def stop(self) -> None:
        self.stopping.set()
        deadline = time.monotonic() + DEADLINE
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _one_at_a_time(self, chore: Chore) -> Chore:
        """Make chores run one at a time, so that together they use only one store connection."""

        def run() -> float:
            locked = self._lock.acquire(timeout=_LOCK_TIMEOUT)
            try:
                return chore()
            finally:
                if locked:
                    self._lock.release()

        return run

    def _slowed_in_outages(self, chore: Chore) -> Chore:
        """Run a chore rarely while the store is down.

        Connection attempts are expensive, and the heartbeat already detects when the store is back.
        """
        tried_at = time.monotonic()

        def run() -> float:
            nonlocal tried_at
            if self._heartbeat.failing and time.monotonic() - tried_at < _OUTAGE_RETRY_INTERVAL:
                return 0.25
            tried_at = time.monotonic()
            return chore()

        return run

    def _recover(self) -> float:
        lease = self._state.settings.lease
        # After an outage, live workers need time to renew their leases before any expired lease is
        # taken to mean that its worker has died.
        if self._heartbeat.steady_for < min(max(lease, 2.0), 1.5 * DEADLINE):
            return 0.25
        thorough = time.monotonic() - self._last_thorough_search > min(lease / 2, 4.0)
        try:
            recovery.recover_expired_leases(self._state, thorough=thorough)
        finally:
            # A search reads all running jobs, so one that has failed is not repeated sooner.
            if thorough:
                self._last_thorough_search = time.monotonic()
        return min(lease / 2, 2.0)

    def _advance_workflows(self) -> float:
        with self._state.app.app_context():
            dependencies.advance(self._state)
        return 2.0

    def _empty_outbox(self) -> float:
        if (outbox := self._state.outbox()) is None:
            return 1.0
        with self._state.app.app_context():
            outbox.maintain()
        # An app that needs no outbox only has to notice one that another process has made.
        return 1.0 if outbox.tables() else 5.0

    def _tidy(self) -> float:
        outages.publish(self._state)
        self._state.store.tidy()
        return 2.0

    def _prune(self) -> float:
        return prune_if_due(self._state, self.stopping.is_set)


def prune_if_due(state: AppState, stopping: Callable[[], bool] = bool) -> float:
    """Remove old jobs if it is time to, and return the seconds until the next check.

    A cell holds the time of the next pruning, and acts as a lock. If two workers pruned at once,
    each would remove the whole excess.
    """
    store, now = state.store, state.now()
    shortest = max(1, min(s for s in (*state.settings.keep.values(), 5) if s is not None))
    next_prune = cells.read(store, *cells.PRUNING_TURN)
    if next_prune is not None and 0 < float(next_prune) - now <= 60:
        return min(float(next_prune) - now, 5.0)
    if not cells.swap(store, *cells.PRUNING_TURN, next_prune, str(now + 30)):
        return 5.0
    started = renewed = time.monotonic()
    removed = 0
    for step in chain(retention.prune(state), events.prune(state), _prune_receipts(state)):
        removed += step
        if stopping():
            break
        if time.monotonic() - renewed > 10:
            renewed = time.monotonic()
            cells.put(store, *cells.PRUNING_TURN, str(state.now() + 30))
    # Counting the jobs of a large store is slow, so wait longer if nothing was removed.
    wait = max(shortest, 0 if removed else min((time.monotonic() - started) * 300, 60))
    if wait > shortest and store.memory() is not None:
        # A store that keeps its data in memory could fill up during the longer wait.
        wait = shortest
    cells.put(store, *cells.PRUNING_TURN, str(state.now() + wait))
    return min(wait, 5.0)


def _prune_receipts(state: AppState) -> Iterator[int]:
    if state.engines():
        # Imported here, so that an app without a database does not load SQLAlchemy's ORM.
        from ...steps import receipts

        yield from receipts.prune(state)
