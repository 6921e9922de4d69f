"""How a pool's free slots are divided among its queues."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence


class Shares:
    """Stride scheduling: a queue's turn moves on by 1/weight with each slot that it gets."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._turns: dict[str, float] = {}

    def divide(self, slots: int, queues: Sequence[str]) -> dict[str, int]:
        if len(queues) == 1:
            return {queues[0]: slots}
        # A queue that was empty has saved nothing up.
        turns = [(self._turns.get(queue, 0.0), queue) for queue in queues]
        heapq.heapify(turns)
        shares: dict[str, int] = {}
        for _ in range(slots):
            turn, queue = turns[0]
            shares[queue] = shares.get(queue, 0) + 1
            heapq.heapreplace(turns, (turn + 1 / self._weights.get(queue, 1), queue))
        self._turns = {queue: turn - turns[0][0] for turn, queue in turns}
        return shares
