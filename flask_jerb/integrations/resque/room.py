"""How many jobs this process may take from a Resque queue now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ...ids import owner_of
from ...records import BLOCKED, HELD, READY, RUNNING
from ...stores import PAUSED
from .ledger import Entry

if TYPE_CHECKING:
    from ...client.runtime import Runtime


class Room:
    """Free slots, less the jobs that were taken and have not started.

    ``sizes`` and ``free`` count the slots that serve each Jerb queue.
    """

    def __init__(
        self,
        runtime: Runtime,
        worker_id: str,
        sizes: Mapping[str, int],
        free: Mapping[str, int],
        followed: Iterable[Entry],
    ) -> None:
        self._dedicated = runtime.settings.workers
        self._paused = {cell.name for cell in runtime.store.read_cells([PAUSED])}
        self._sizes, self._free = sizes, free
        self._running: Counter[str] = Counter()
        self._ready: Counter[str] = Counter()
        # A job that is held back needs no slot yet, so it only stops its own Resque queue.
        self._held_back: Counter[tuple[str, str]] = Counter()
        for entry in followed:
            if (record := entry.record) is None or not sizes.get(record.queue):
                continue
            pool = self._pool(record.queue)
            if record.status == RUNNING:
                self._running[pool] += owner_of(record.token) == worker_id
            elif record.status in (BLOCKED, HELD) or record.queue in self._paused:
                self._held_back[entry.source, pool] += 1
            elif record.status == READY:
                self._ready[pool] += 1

    def allows(self, source: str, queue: str) -> bool:
        pool = self._pool(queue)
        # A slot is free a moment before the store shows what became of its job.
        free = min(self._free.get(queue, 0), self._sizes.get(queue, 0) - self._running[pool])
        waiting = self._ready[pool] + self._held_back[source, pool]
        return queue not in self._paused and waiting < free

    def reserve(self, queue: str) -> None:
        self._ready[self._pool(queue)] += 1

    def _pool(self, queue: str) -> str:
        return queue if queue in self._dedicated else ""
