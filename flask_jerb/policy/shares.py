"""How a pool's free slots are divided among its queues."""

from __future__ import annotations

import heapq
import math
from collections.abc import Mapping, Sequence

#: Up to this many queues take turns slot by slot, and a claim on more goes to about as many.
_FEW = 4


class Shares:
    """Stride scheduling: a queue's turn moves on by 1/weight with each slot that it gets.

    Each queue in a claim costs the store a look-up. So among many queues, one that has shown a
    backlog takes several slots at once, and waits that much longer for its turn.
    """

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._turns: dict[str, float] = {}
        #: How many jobs each queue has supplied since it last ran short.
        self._streaks: dict[str, int] = {}

    def supplied(self, queue: str, wanted: int, found: int) -> None:
        if found < wanted:
            self._streaks.pop(queue, None)
        else:
            self._streaks[queue] = self._streaks.get(queue, 0) + found

    def divide(self, slots: int, queues: Sequence[str]) -> dict[str, int]:
        if len(queues) == 1:
            return {queues[0]: slots}
        longest = math.ceil(slots / _FEW) if len(queues) > _FEW else 1
        # A queue that was empty has saved nothing up.
        turns = {queue: self._turns.get(queue, 0.0) for queue in queues}

        def place(queue: str) -> tuple[float, str, int]:
            """In line by the turn of the last slot that it would take."""
            run = min(4 * self._streaks.get(queue, 0), longest) or 1
            return turns[queue] + (run - 1) / self._weights.get(queue, 1), queue, run

        line = sorted(map(place, queues))
        shares: dict[str, int] = {}
        while slots:
            _, queue, run = line[0]
            slots -= (run := min(run, slots))
            shares[queue] = shares.get(queue, 0) + run
            turns[queue] += run / self._weights.get(queue, 1)
            heapq.heapreplace(line, place(queue))
        least = min(turns.values())
        self._turns = {queue: turn - least for queue, turn in turns.items()}
        return shares
