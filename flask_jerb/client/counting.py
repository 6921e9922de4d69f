"""Counts of jobs: exact while counting is quick, and shared for a short time once it is not."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from ..records import BATCH, BLOCKED, HELD, MERGED, Status
from ..stores import Count
from . import cells

if TYPE_CHECKING:
    from .runtime import Runtime

#: Counts are shared only if there are this many records and counting took this many seconds.
MANY, SLOW = 250_000, 0.04
#: Seconds for which shared counts are used.
MAX_AGE = 15.0
_CELL = ("upkeep", "counts")


def counts(runtime: Runtime) -> list[Count]:
    """Per status, queue and name, with the statuses that users see."""
    age, found = shared(runtime)
    return found if age < MAX_AGE else recount(runtime)


def shared(runtime: Runtime) -> tuple[float, list[Count]]:
    """The age of the shared counts, which is infinite if there are none, and those counts."""
    if (text := cells.read(runtime.store, *_CELL)) is None:
        return math.inf, []
    at, found = msgspec.json.decode(text, type=tuple[float, list[Count]])
    return runtime.now() - at, found


def by_status(counts: Iterable[Count]) -> dict[str, int]:
    totals = {status.value: 0 for status in Status}
    for count in counts:
        totals[count.status] += count.total
    return totals


def recount(runtime: Runtime) -> list[Count]:
    started = time.monotonic()
    found = [
        count._replace(status=BLOCKED) if count.status == HELD else count
        for count in runtime.store.count()
        if count.status not in (MERGED, BATCH)
    ]
    costly = time.monotonic() - started > SLOW and sum(count.total for count in found) > MANY
    text = msgspec.json.encode((runtime.now(), found)).decode() if costly else None
    cells.put(runtime.store, *_CELL, text)
    return found


def forget(runtime: Runtime) -> None:
    """After a change that people will look for."""
    cells.put(runtime.store, *_CELL, None)
