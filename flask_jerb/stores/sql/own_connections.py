"""Opening connections of Jerb's own, with the settings of one of the app's engines.

Jerb takes nothing from the app's pool. A connection there may carry a tenant's role or schema, and
Jerb's commit or rollback would change what the app's next request gets.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from typing import Any

from flask import Flask
from sqlalchemy import Engine, Pool
from sqlalchemy.exc import SQLAlchemyError

from ...compat.flask import in_new_app_context
from ...compat.sqlalchemy_engines import connect_outside_pool

# Connections inherited through a fork are kept here, so that they are never closed. Closing one
# would also end it for the parent process.
_inherited: list[object] = []


def connect_like(pool: Pool, app: Flask | None) -> Any:
    """Return a driver's connection with the settings of the pool's connections.

    The engine's ``connect`` listeners run, since they belong to its settings. They get an app
    context of their own, so that nothing of the current request sticks to the connection. The
    ``checkout`` listeners do not run, since they prepare a connection for the app's next use.
    """
    return in_new_app_context(app, lambda: connect_outside_pool(pool))


def connect(engine: Engine, app: Flask | None) -> Any:
    """Like :func:`connect_like`, but leave no transaction open, and raise the driver's errors."""
    driver = engine.dialect.loaded_dbapi
    try:
        connection = connect_like(engine.pool, app)
    except (driver.Error, OSError, SQLAlchemyError):
        raise
    except Exception as error:
        # To every caller, this is one more way in which connecting can fail.
        cause = str(error).strip().partition("\n")[0]
        raise driver.OperationalError(
            "Jerb connects with an app context but no request, and the engine's own code for"
            f" connecting then raised {type(error).__name__}: {cause}"
        ) from error
    try:
        # A rollback would undo what the listeners have set.
        connection.commit()
    except BaseException:
        _close(os.getpid(), connection)
        raise
    return connection


def close_with(owner: object, *resources: Any) -> weakref.finalize[Any, Any]:
    """Return a function that closes the resources. It also runs when their owner is freed."""
    return weakref.finalize(owner, _close, os.getpid(), *resources)


def _close(pid: int, *resources: Any) -> None:
    if pid != os.getpid():
        _inherited.append(resources)
        return
    for resource in resources:
        with suppress(Exception):
            resource.close()
