"""Running Jerb's statements in the app's transaction, without disturbing that transaction."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, Dialect


def execute(dialect: Dialect, connection: Any, sql: str) -> list[Any]:
    """Run text without parameters on a driver's connection, and return its rows, if it has any."""
    with closing(connection.cursor()) as cursor:
        if dialect.driver == "psycopg":
            # The app may have psycopg prepare every statement. That fails for several statements
            # in one text, and is wasted on one that holds its own values.
            cursor.execute(sql, prepare=False)
        else:
            dialect.do_execute_no_params(cursor, sql, None)
        return list(cursor.fetchall()) if cursor.description else []


class Borrowed:
    """A driver's connection with the interface of the store's own, for queries without values."""

    def __init__(self, dialect: Dialect, connection: Any) -> None:
        self._dialect, self._connection = dialect, connection

    def read(self, sql: str, params: Sequence[object] = ()) -> list[Any]:
        if params:
            raise NotImplementedError("A borrowed connection takes no parameters.")
        return execute(self._dialect, self._connection, sql)

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        raise NotImplementedError("A connection is borrowed only for reading.")


def try_in_savepoint(connection: Connection, sql: str) -> Exception | None:
    """Run a statement on PostgreSQL, where an error would otherwise abort the app's transaction.

    Return the driver's error if the statement fails.

    The savepoint and the statement take one round trip together. PostgreSQL allows that only for
    text without parameters. The commit that follows releases the savepoint.

    :raise DBAPIError: The transaction or the connection is broken.
    """
    driver_error: type[Exception] = connection.dialect.loaded_dbapi.Error
    # SQLAlchemy does not see this statement, and would skip the commit of a transaction that it has
    # not begun itself.
    if not connection.in_transaction():
        connection.begin()
    try:
        execute(connection.dialect, connection.connection, f"SAVEPOINT jerb; {sql}")
    except driver_error as error:
        # This goes through SQLAlchemy, which then knows if the connection has been lost.
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT jerb")
        return error
    return None
