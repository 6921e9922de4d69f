"""Waiting for work on a database that cannot announce it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress


class Poller:
    """Watches a value: closely while it keeps changing, and less so the longer it rests.

    If ``probe`` changes with heartbeats too, ``traffic`` is a value that only jobs change.
    """

    def __init__(
        self,
        probe: Callable[[], object],
        fastest: float,
        slowest: float,
        traffic: Callable[[], object] | None = None,
    ) -> None:
        self._probe = probe
        self._traffic = traffic
        self._traffic_seen: object = None
        self._fastest = fastest
        self._slowest = slowest
        self._seen: object = None
        self._changed_at = time.monotonic()
        self._woken = False
        self._sleeper: threading.Lock | None = None

    def wake(self) -> None:
        """End the current or the next wait, for work that this process brought."""
        self._woken = True
        sleeper, self._sleeper = self._sleeper, None
        if sleeper is not None and sleeper.locked():
            with suppress(RuntimeError):  # Another thread got there first.
                sleeper.release()

    def wait(self, timeout: float) -> bool:
        end = time.monotonic() + timeout
        # A bare lock, unlike an Event, cannot be left held by an interrupt or a fork.
        sleeper = self._sleeper = threading.Lock()
        sleeper.acquire()
        while True:
            woken = self._woken
            if woken:
                self._woken = False
            seen, self._seen = self._seen, self._probe()
            now = time.monotonic()
            if woken or seen != self._seen:
                if woken or self._has_traffic():
                    self._changed_at = now
                return True
            if now >= end:
                return False
            pause = min(max((now - self._changed_at) / 50, self._fastest), self._slowest)
            sleeper.acquire(timeout=min(pause, end - now))

    def _has_traffic(self) -> bool:
        if self._traffic is None:
            return True
        before, self._traffic_seen = self._traffic_seen, self._traffic()
        return before != self._traffic_seen
