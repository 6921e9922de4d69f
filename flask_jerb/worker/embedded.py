"""``jerb.start()``: the pools inside a process that gevent has already patched."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import psutil

from ..client.presence import PoolInfo
from ..log import logger
from . import preflight, recovery
from .attempt import Attempt
from .engine import Engine
from .heartbeat import Heartbeat, introduce, new_worker_id
from .layout import plan_pools
from .outages import Outages
from .pulse import Pulse
from .upkeep import Upkeep

if TYPE_CHECKING:
    from ..client.runtime import Runtime


def start(
    runtime: Runtime, queues: Sequence[str] | None, concurrency: int | None
) -> EmbeddedWorker:
    preflight.check(runtime)
    pools = plan_pools(runtime.settings, queues, concurrency)
    preflight.summarize(runtime, pools)
    return EmbeddedWorker(runtime, pools)


class EmbeddedWorker:
    """What ``jerb.start()`` returns."""

    def __init__(self, runtime: Runtime, pools: Sequence[PoolInfo]) -> None:
        self._runtime = runtime
        self._info = introduce(runtime, new_worker_id(), os.getpid(), pools)
        self._pulse = Pulse()
        self._pulse.close()
        self._engine = Engine(runtime, self._info.id, pools, self._pulse, self._on_stuck)
        self._heartbeat = Heartbeat(runtime)
        self._upkeep = Upkeep(runtime, self._heartbeat)
        self._stuck: set[str] = set()
        self._stopped = False
        self._upkeep.repeat(self._beat, Outages())
        self._upkeep.start()
        self._engine.start()

    def stop(self, timeout: float | None = None) -> None:
        """Give running jobs so many seconds, by default ``JERB_SHUTDOWN_TIMEOUT``, and stop."""
        if self._stopped:
            return
        self._stopped = True
        allowed = self._runtime.settings.shutdown_timeout if timeout is None else timeout
        deadline = time.monotonic() + allowed
        self._engine.stop(lambda: time.monotonic() >= deadline)
        self._upkeep.stop()
        with Outages():
            if not self._engine.busy:
                recovery.after_death(self._runtime, recovery.Death(self._info.id))
            self._heartbeat.retire(self._info.id)

    def _beat(self) -> float:
        self._info.running = self._pulse.vitals.running
        self._info.memory = psutil.Process().memory_info().rss
        self._heartbeat.beat([self._info])
        return self._heartbeat.interval

    def _on_stuck(self, attempt: Attempt) -> None:
        if (id := attempt.record.id) not in self._stuck:
            self._stuck.add(id)
            logger.error(
                "%s %s will not stop. Only `flask jerb worker` can end such a job.",
                attempt.record.name,
                id,
            )
