"""One worker process, as its supervisor sees it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import psutil

from ..client.presence import PoolInfo
from ..log import logger
from ..stores.base import DEADLINE
from .escalation import BLOCKED_AFTER, GRACE
from .heartbeat import introduce, new_worker_id
from .recovery import Death
from .spawn import Child, Role

if TYPE_CHECKING:
    from ..client.runtime import Runtime

#: Seconds that the app may take to load, and that code outside any job may block the loop.
_PATIENCE = 300.0


class WorkerProcess(Child):
    def __init__(self, runtime: Runtime, pools: Sequence[PoolInfo], max_memory: int | None) -> None:
        id = new_worker_id()
        super().__init__(Role(id, max_memory=max_memory))
        self.info = introduce(runtime, id, self.process.pid, pools)
        self.retiring = False
        # Counted in the supervisor's own steps, so that time for which it was frozen too is not.
        self.silent_for = self._doomed_for = self._failing_for = 0.0
        self._tick = 0.0
        self._stats = psutil.Process(self.process.pid)

    @property
    def started(self) -> bool:
        return self.pulse.vitals.tick > 0

    @property
    def blocked(self) -> bool:
        return self.started and self.silent_for > BLOCKED_AFTER / 2

    @property
    def cut_off(self) -> bool:
        """Whether its own store calls have failed for a whole lease while ours worked."""
        return self._failing_for > max(self.info.lease, 2 * DEADLINE)

    @property
    def frozen(self) -> bool:
        """Silent, and not because a job is busy within its time."""
        return self.blocked and (self._doomed_for > 0 or not self.pulse.job[0] or self._stopped())

    def measure(self) -> None:
        self.info.running = self.pulse.vitals.running
        with contextlib.suppress(psutil.Error):
            self.info.memory = self._stats.memory_info().rss

    def check(self, step: float, store_works: bool) -> Death | None:
        """Look at the process after ``step`` seconds. Say how it ended, if it has or must."""
        vitals, (job, deadline) = self.pulse.vitals, self.pulse.job
        overdue = [job] if deadline < time.monotonic() else []
        if (code := self.process.poll()) is not None:
            if self.pulse.gave_up:
                return Death(self.info.id, overdue=self.pulse.overdue)
            return Death(self.info.id, crash=self.fate if code or job else "")
        self.silent_for = self.silent_for + step if vitals.tick == self._tick else 0.0
        self._tick = vitals.tick
        doomed = self.blocked and job and (overdue or self.pulse.revoked == job)
        self._doomed_for = self._doomed_for + step if doomed else 0.0
        failing = vitals.failing_since and store_works and not self.blocked
        self._failing_for = self._failing_for + step if failing else 0.0
        if self._doomed_for > GRACE:
            overdue += self.pulse.overdue
            return self._end(f"is stuck in the job {job}", Death(self.info.id, overdue=overdue))
        if self._failing_for > 2 * max(self.info.lease, 2 * DEADLINE):
            return self._end("cannot reach the store", Death(self.info.id))
        if self.silent_for > self.info.lease and self._stopped():
            return self._end("has been suspended for longer than its lease", Death(self.info.id))
        if self.silent_for > _PATIENCE and not job:
            return self._end("does not answer", Death(self.info.id, crash="stopped answering"))
        return None

    def _end(self, why: str, death: Death) -> Death:
        logger.error("Ending the worker process %d, which %s.", self.process.pid, why)
        self.kill()
        return death

    def _stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return self._stats.status() == psutil.STATUS_STOPPED
        return False
