"""The private names of SQLAlchemy that tell how an engine connects."""

from __future__ import annotations

import inspect
from typing import Any

import sqlalchemy as sa

from . import private


def connect_outside_pool(pool: sa.Pool) -> Any:
    """Open a driver's connection as an engine's pool would, but without a checkout."""
    entry = private(sa.pool.base, "_ConnectionRecord")(pool)
    # An app that counts the pool's connections learns from this event that one has left.
    pool.dispatch.detach(entry.dbapi_connection, entry)
    return entry.dbapi_connection


def connect_args(engine: sa.Engine) -> dict[str, Any] | None:
    """Return what the engine's ``connect_args`` add to its URL, or change in it.

    Return ``None`` if the app's own code decides how to connect, as with ``creator=`` or a
    ``do_connect`` listener.
    """
    creator = getattr(engine.pool, "_creator", None)
    if not inspect.isfunction(creator) or creator.__module__ != "sqlalchemy.engine.create":
        return None
    given = inspect.getclosurevars(creator).nonlocals.get("cparams")
    if given is None or engine.dialect.dispatch.do_connect:
        return None
    from_url = engine.dialect.create_connect_args(engine.url)[1]
    # The dialect for psycopg makes `context` itself. It holds only type adapters.
    return {k: v for k, v in given.items() if k != "context" and from_url.get(k) != v}
