"""One connection to PostgreSQL, through psycopg 3 or psycopg2, direct or behind a pooler."""

from __future__ import annotations

import select
import socket
from collections.abc import Sequence
from typing import Any

import msgspec

from .links import Row, marks
from .server_links import ServerLink

#: A statement, or the name under which it was prepared, and its parameters.
Call = tuple[str, Sequence[str | None]]

# A queue's table grows a thousandfold between two looks at its statistics, so the planner is
# left no choice but the index that each statement was written for.
_SETTINGS = (
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_sort = off",
    "jit = off",
    "plan_cache_mode = force_generic_plan",
    "extra_float_digits = 1",
)
_LOCAL_SETTINGS = "".join(f"SET LOCAL {setting}; " for setting in _SETTINGS)


def array(values: Sequence[object]) -> str | None:
    """An array's text, made far more quickly than by a driver. None if it has only nulls."""
    if values.count(None) == len(values):
        return None
    text = msgspec.json.encode(values).decode()
    if "\\" not in text:
        return f"{{{text[1:-1]}}}"
    quoted = (
        "NULL" if v is None else '"' + str(v).replace("\\", "\\\\").replace('"', '\\"') + '"'
        for v in values
    )
    return f"{{{','.join(quoted)}}}"


class PostgresLink(ServerLink):
    """As psycopg2 allows."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection, connection.fileno())
        self._prepared: dict[str, str] = {}
        self.write("SET client_encoding = 'UTF8'")
        #: A pooler invents the process id, and keeps no session from one call to the next.
        self.direct = self.read("SELECT pg_backend_pid()")[0][0] == connection.info.backend_pid
        if self.direct:
            settings = (*_SETTINGS, "default_transaction_isolation = 'read committed'")
            self.write("; ".join(f"SET {setting}" for setting in settings))

    def read_by_index(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return self.read(sql if self.direct else _LOCAL_SETTINGS + sql, params)

    def run(self, *calls: Call) -> Sequence[str | bytes]:
        """Run statements in one transaction and round trip, and plan each only once.

        Return the rows of the last, which are each one text.
        """
        if self.direct:
            return self._execute([(self._prepare(sql), params) for sql, params in calls])
        return [text for (text,) in self.read_by_index(*_joined(calls))]

    def take_notifications(self) -> bool:
        self.connection.poll()
        found = bool(self.connection.notifies)
        self.connection.notifies.clear()
        return found

    def _prepare(self, sql: str) -> str:
        if (name := self._prepared.get(sql)) is None:
            name = f"jerb_{len(self._prepared)}"
            numbered = sql.replace("%s", "${}").format(*range(1, sql.count("%s") + 1))
            self.write(f"PREPARE {name} AS {numbered}")
            self._prepared[sql] = name
        return name

    def _execute(self, calls: Sequence[Call]) -> Sequence[str | bytes]:
        return [text for (text,) in self.read(*_executing(calls))]


def _joined(calls: Sequence[Call]) -> Call:
    return "; ".join(sql for sql, _ in calls), [param for _, params in calls for param in params]


def _executing(calls: Sequence[Call]) -> Call:
    return _joined([(f"EXECUTE {name}({marks(len(params))})", params) for name, params in calls])


class Psycopg3Link(PostgresLink):
    """Runs the hot statements on libpq itself: a cursor takes longer than the server does."""

    def __init__(self, connection: Any) -> None:
        import psycopg

        self._errors = psycopg.errors
        self._pipelines = psycopg.Pipeline.is_supported()  # From libpq 14.
        # Binding in the client allows several statements at once, and prepares nothing.
        connection.cursor_factory = psycopg.ClientCursor
        connection.row_factory = psycopg.rows.tuple_row
        connection.prepare_threshold = None
        super().__init__(connection)
        # The socket has to stay non-blocking for libpq, which any timeout ensures.
        self.socket.settimeout(3600)

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        self.write(sql, params)
        while self.cursor.nextset():
            pass
        return list(self.cursor.fetchall())

    def take_notifications(self) -> bool:
        pq = self.connection.pgconn
        pq.consume_input()
        return bool(list(iter(pq.notifies, None)))

    def _execute(self, calls: Sequence[Call]) -> Sequence[str | bytes]:
        if not self._pipelines:
            return super()._execute(calls)
        pq = self.connection.pgconn
        self.silent_for = 0.0
        pq.enter_pipeline_mode()
        for name, params in calls:
            values = [None if p is None else p.encode() for p in params]
            pq.send_query_prepared(name.encode(), values)
        pq.pipeline_sync()
        while pq.flush():
            poll = select.poll()
            poll.register(self.socket, select.POLLIN | select.POLLOUT)
            poll.poll()
            pq.consume_input()
        results = []
        # Each statement gives a result and then None. Last comes the end of the pipeline.
        for _ in range(2 * len(calls) + 1):
            while pq.is_busy():
                self.socket.recv(1, socket.MSG_PEEK)
                self.silent_for = 0.0
                pq.consume_input()
            if (result := pq.get_result()) is not None:
                if result.error_message:
                    raise self._errors.error_from_result(result)
                results.append(result)
        pq.exit_pipeline_mode()
        return [results[-2].get_value(row, 0) for row in range(results[-2].ntuples)]
