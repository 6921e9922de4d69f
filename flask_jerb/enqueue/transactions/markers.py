"""Removing the markers that the outbox's deliveries leave in the store.

A marker must stay while any process could still deliver its row. The store refuses a delivery that
comes more than ``WINDOW`` seconds after the process saw the row. So each round notes the time and
the rows that exist. A round that is over ``WINDOW`` later removes the markers that are older than
that note and whose rows were not in it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from ...core.state import AppState
from ...stores import DELIVERED, Swap, cells
from .app_tables import digest
from .outbox_table import OutboxTable

WINDOW = 60.0
#: Seconds that allow for the error in a process's estimate of the store's time.
MARGIN = 5.0
#: Seconds for which the markers of a database that this app does not have are kept. Another app
#: that shares the store removes its own much sooner.
_KEEP_OTHERS = 30 * 86400.0
#: With more rows than this in a table, the note waits until the backlog has been delivered.
_MAX_ROWS = 10_000


def prune(state: AppState, tables: Sequence[OutboxTable]) -> None:
    store, now = state.store, state.now() - state.clock.skipped
    prefixes = tuple(sorted({table.prefix for table in tables}))
    name = f"markers:{digest(*prefixes)}"
    earlier = cells.read(store, "upkeep", name)
    noted_at, noted_rows = json.loads(earlier) if earlier else (0.0, [])
    if 0 <= now - noted_at < WINDOW + MARGIN:
        return
    found = [table.ids(_MAX_ROWS) for table in tables]
    if any(len(ids) == _MAX_ROWS for ids in found):
        return
    note = json.dumps([now, [id for ids in found for id in ids]])
    # The swap lets only one worker do the round. A note from the future means that the store's
    # clock was set back, and it proves nothing.
    if not cells.swap(store, "upkeep", name, earlier, note) or not 0 < noted_at < now:
        return
    kept, cursor = set(noted_rows), None
    while True:
        page, cursor = store.scan_cells(DELIVERED, cursor, 1000)
        store.swap_cells(
            [
                Swap(DELIVERED, marker.name, marker.value, None)
                for marker in dict.fromkeys(page)
                if marker.name not in kept
                and float(marker.value)
                < noted_at - (MARGIN if marker.name.startswith(prefixes) else _KEEP_OTHERS)
            ]
        )
        if cursor is None:
            return
