"""Counts of jobs: exact while counting is quick, and shared for a short time once it is not."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import msgspec

from ..records import BATCH, BLOCKED, HELD, MERGED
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
    if shared := cells.read(runtime.store, *_CELL):
        at, found = msgspec.json.decode(shared, type=tuple[float, list[Count]])
        if runtime.now() - at < MAX_AGE:
            return found
    return recount(runtime)


def recount(runtime: Runtime) -> list[Count]:
    started = time.monotonic()
    found = [
        count._replace(status=BLOCKED) if count.status == HELD else count
        for count in runtime.store.count()
        if count.status not in (MERGED, BATCH)
    ]
    costly = time.monotonic() - started > SLOW and sum(count.total for count in found) > MANY
    shared = msgspec.json.encode((runtime.now(), found)).decode() if costly else None
    cells.put(runtime.store, *_CELL, shared)
    return found


def forget(runtime: Runtime) -> None:
    """After a change that people will look for."""
    cells.put(runtime.store, *_CELL, None)
