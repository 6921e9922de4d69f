"""The private names of Alembic that Jerb uses. Imported only if the app uses Alembic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from alembic.autogenerate.api import AutogenContext

from . import private


def hide_tables(is_hidden: Callable[[AutogenContext, str, str | None], bool]) -> None:
    """Keep tables out of every comparison in this process. The function gets name and schema.

    Alembic's public filters can only be set by the app's ``env.py``.
    """
    original = private(AutogenContext, "run_name_filters")

    def run_name_filters(self: AutogenContext, name: Any, type_: Any, parent_names: Any) -> bool:
        return original(self, name, type_, parent_names) and not (
            type_ == "table" and is_hidden(self, name, parent_names["schema_name"])
        )

    AutogenContext.run_name_filters = run_name_filters  # type: ignore[method-assign]
