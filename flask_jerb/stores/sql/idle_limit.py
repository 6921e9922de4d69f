"""Has the server end one of the app's transactions if its process stops before the commit.

A step's transaction holds a lock that the job's next run needs. Without a limit, a frozen process
would hold up that run for as long as it stayed frozen. SQLite has no such limit.
"""

from __future__ import annotations

import contextlib
from typing import Any

from sqlalchemy import Connection, event

SECONDS = 10
#: On PostgreSQL this expression sets the limit, so it can be part of another statement.
POSTGRESQL = f"set_config('idle_in_transaction_session_timeout', '{SECONDS}s', true)"
_FLAG = "jerb_idle_limit"


def set_on_mysql(connection: Connection) -> None:
    """MySQL has the limit only for whole sessions, so it is lifted when the pool gets this one.

    If the app keeps the connection after the transaction, call :func:`lift`.
    """
    if _FLAG in connection.info:
        return
    if not event.contains(connection.engine.pool, "checkin", _lift):
        event.listen(connection.engine.pool, "checkin", _lift)
    connection.exec_driver_sql(f"SET @jerb_wait = @@wait_timeout, wait_timeout = {SECONDS}")
    connection.info[_FLAG] = True


def lift(connection: Connection) -> None:
    if not (connection.closed or connection.invalidated):
        _lift(connection.connection.dbapi_connection, connection.connection)


def _lift(connection: Any, entry: Any) -> None:
    if connection is not None and entry.info.pop(_FLAG, False):
        try:
            with contextlib.closing(connection.cursor()) as cursor:
                cursor.execute("SET wait_timeout = @jerb_wait")
        except Exception as error:
            entry.invalidate(error)
