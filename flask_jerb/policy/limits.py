"""How much room a limit or a rate has."""

from __future__ import annotations

import math

from msgspec import Struct

#: Starts are rounded up to this part of the period, so that a large rate stays a small cell.
_GRAIN = 1 / 500


class Gate(Struct, omit_defaults=True):
    """The state of one key of one limit or rate."""

    #: A limit's slots, as job id to claim. A slot is taken only while that claim is valid, so
    #: nothing has to give it back, and a crash leaks none.
    holders: dict[str, str] = {}
    #: A rate's recent starts, as the time when they stop counting to their number.
    starts: dict[float, int] = {}

    def room(self, n: int) -> int:
        return n - len(self.holders) - sum(self.starts.values())

    def forget_starts(self, now: float) -> None:
        self.starts = {until: count for until, count in self.starts.items() if until > now}

    def add_start(self, latest: float, per: float) -> float:
        """Count a start that will happen by ``latest``, and return until when it counts."""
        grain = per * _GRAIN
        until = round(math.ceil((latest + per) / grain) * grain + 1e-6, 6)
        self.starts[until] = self.starts.get(until, 0) + 1
        return until

    def drop_start(self, until: float) -> None:
        if (count := self.starts.pop(until, 0)) > 1:
            self.starts[until] = count - 1


def start_allowance(per: float) -> float:
    """Seconds that may pass between a rate's permission and the job's first line."""
    return min(max(per * 0.02, 0.01), 1.0)
