"""Keeps Alembic from dropping Jerb's tables, which are not in the app's metadata.

Alembic may run without an app, and a database may hold the tables of several apps. So the tables
are recognized by their definitions, under any namespace, and no setting is needed.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.runtime.plugins import Plugin
    from alembic.util import PriorityDispatchResult


def setup(plugin: Plugin) -> None:
    """Alembic 1.18 and later call this, even if ``env.py`` never imports Jerb.

    Alembic is only partly imported at this point, so the work waits for the first comparison.
    """
    from alembic.util import DispatchPriority, PriorityDispatchResult

    def before_comparing(*arguments: object) -> PriorityDispatchResult:
        protect_tables()
        return PriorityDispatchResult.CONTINUE

    plugin.add_autogenerate_comparator(
        before_comparing, "autogenerate", priority=DispatchPriority.FIRST
    )


@functools.cache
def protect_tables() -> None:
    from ..compat.alembic import hide_tables

    hide_tables(_is_jerbs)


def _is_jerbs(context: AutogenContext, name: str, schema: str | None) -> bool:
    from ..enqueue.transactions import app_tables
    from ..stores.sql import schema as store_tables

    def has_columns(table: str, columns: set[str]) -> bool:
        inspector = context.inspector
        return inspector.has_table(table, schema) and columns <= {
            column["name"] for column in inspector.get_columns(table, schema)
        }

    # After `db.reflect()` the table is in the metadata too. If Alembic did not see it in the
    # database, it would try to create it.
    if (f"{schema}.{name}" if schema else name) in context.table_key_to_table:
        return False
    namespace, _, kind = name.rpartition("_")
    if kind in store_tables.KINDS:
        # Some of the store's tables have only one column, so the table of jobs vouches for them.
        return has_columns(f"{namespace}_jobs", {*store_tables.COLUMNS})
    table = app_tables.define("jerb")._asdict().get(kind)
    return table is not None and has_columns(name, {*table.columns.keys()})
