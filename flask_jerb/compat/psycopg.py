"""The undocumented names of psycopg 3 that the PostgreSQL store uses."""

from __future__ import annotations

from typing import Any

from ..errors import JerbError


def error_from_result(result: Any) -> Exception:
    """Return the exception that psycopg would raise for a failed libpq result."""
    import psycopg

    if not hasattr(psycopg.errors, "error_from_result"):
        return JerbError(
            f"Flask-Jerb does not support psycopg {psycopg.__version__}, which has no"
            " errors.error_from_result. Upgrade Flask-Jerb or install an older psycopg."
            f" PostgreSQL reported: {result.error_message.decode(errors='replace')}"
        )
    error: Exception = psycopg.errors.error_from_result(result)
    return error


def is_lent_by_pool(connection: Any) -> bool:
    """Whether closing the connection hands it back to a pool of the psycopg_pool package."""
    return getattr(connection, "_pool", None) is not None
