"""Riding out a store that fails."""

from __future__ import annotations

import time
from types import TracebackType

from ..errors import StoreUnavailable
from ..log import logger, printable


class Outages:
    """A context manager for store calls: it swallows an error, and logs each outage once."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        #: When the calls began to fail, on the monotonic clock; 0 while they work.
        self.since = 0.0
        self._logged_at = 0.0

    @property
    def pause(self) -> float:
        """Seconds to wait before the next try. A driver may spend 20 ms on each connection."""
        return min(0.05 + (time.monotonic() - self.since) / 5, 2.0) if self.since else 0.05

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is None:
            if self.since and self._logged_at >= self.since:
                logger.info("The store is back after %.1f s.", time.monotonic() - self.since)
            self.since = 0.0
        if not isinstance(error, Exception):
            return False
        now = time.monotonic()
        self.since = self.since or now
        if self._quiet and isinstance(error, StoreUnavailable):
            return True
        if not self._logged_at or now - self._logged_at > 10:
            self._logged_at = now
            if isinstance(error, StoreUnavailable):
                logger.warning("Waiting for the store: %s", printable(str(error)))
            else:
                logger.error("A store call failed, and will be tried again", exc_info=error)
        return True
