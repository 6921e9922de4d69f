"""Keeping PostgreSQL's indexes free of dead entries.

Every claim steps over an entry for each job that has run since the last vacuum. Autovacuum looks
once a minute, in which a busy queue can leave a million of them.
"""

from __future__ import annotations

from typing import Final

from ..base import DEADLINE
from .server_links import ServerLink

SETTINGS: Final = (
    "autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000,"
    " autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = true, vacuum_truncate = false,"
    # Room for each row's next version on its own page, which saves an eighth of the WAL.
    " fillfactor = 45"
)
#: How many dead rows are worth a vacuum. A job leaves two, and a third when it is pruned.
DEAD_ROWS = 50_000
#: A vacuum reads every index whole, so the table rests for a second for each so many rows.
_ROWS_PER_SECOND = 200_000
_PATIENCE = 600.0
_IS_DUE = f"""
    SELECT 1 FROM pg_class, pg_stat_get_dead_tuples(oid) AS dead
    WHERE oid = to_regclass(%s) AND pg_has_role(relowner, 'USAGE') AND dead >= %s
    AND greatest(pg_stat_get_last_vacuum_time(oid), pg_stat_get_last_autovacuum_time(oid), 'epoch')
        < now() - (pg_stat_get_live_tuples(oid) + dead) * interval '1 s' / {_ROWS_PER_SECOND}
"""


def vacuum_if_due(link: ServerLink, table: str) -> None:
    if link.read(_IS_DUE, (table, DEAD_ROWS)):
        link.deadline = _PATIENCE
        link.write(f"VACUUM (SKIP_LOCKED) {table}")
        link.deadline = DEADLINE
