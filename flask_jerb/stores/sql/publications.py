"""PostgreSQL's logical replication stops at the first row of a table that a subscriber lacks.

The app's own rows then stop arriving too. So where a new table would be published, Jerb creates
none unless it is asked to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

_OF_ALL_TABLES = "SELECT pubname FROM pg_catalog.pg_publication WHERE puballtables"
#: Publications of whole schemas exist since PostgreSQL 15.
_HAS_SCHEMAS = "SELECT pg_catalog.to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL"
_OF_SCHEMA = (
    "SELECT pubname FROM pg_catalog.pg_publication p"
    " JOIN pg_catalog.pg_publication_namespace ON pnpubid = p.oid"
    " JOIN pg_catalog.pg_namespace n ON n.oid = pnnspid WHERE nspname = current_schema()"
)


def reason_not_to_create(read: Callable[[str], Sequence[Any]]) -> str | None:
    """Return why no table should be created unasked, if there is a reason."""
    found = read(_OF_ALL_TABLES) or (read(_HAS_SCHEMAS)[0][0] and read(_OF_SCHEMA))
    if not found:
        return None
    return (
        f"the publication {found[0][0]!r} would include new tables, and a subscriber that lacks"
        " them would stop replicating, so each subscriber needs them first"
    )
