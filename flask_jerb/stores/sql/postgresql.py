"""The PostgreSQL dialect, and its connections through psycopg 3 or psycopg2."""

from __future__ import annotations

import selectors
import socket
import zlib
from collections.abc import Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any, cast

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple
from sqlalchemy.schema import CreateTable

from ...chunking import chunks
from ...compat.psycopg import error_from_result
from ...errors import ConfigError
from ...ids import is_id
from ...records import READY, Change, Record, claim_order
from ..additions import Entry
from ..base import DEADLINE, Receipt, Shares, record_size
from . import postgresql_statements as statements
from . import publications, reads
from .app_transaction import try_in_savepoint
from .connections import Connection, Notifier, Row, ServerConnection, placeholders
from .dialect import GRANT_ADVICE, ErrorKind, require_version
from .exchange import CHANGEABLE, ServerDialect, transpose
from .polling import Poller
from .postgresql_bookmarks import Bookmarks
from .postgresql_listener import Listener
from .postgresql_statements import array
from .schema import Types

#: A statement, or the name under which it was prepared, and its parameters.
Call = tuple[str, Sequence[str | None]]

#: The number of dead rows that is worth a vacuum. A job leaves two, and a third when it is pruned.
DEAD_ROWS = 50_000
_VACUUM_DEADLINE = 600.0
# These two queries return the role and whether it may insert jobs. They give NULL or no row if the
# table is missing.
_MAY_INSERT = sa.text(
    "SELECT current_user, CASE WHEN NOT has_schema_privilege(to_regnamespace(:schema), 'USAGE')"
    " THEN false ELSE has_table_privilege(to_regclass(:table), 'INSERT') END"
)
_MAY_INSERT_BY_CATALOG = sa.text(
    "SELECT current_user, has_table_privilege(oid, 'INSERT') FROM pg_class"
    " WHERE relname = :name AND relnamespace = to_regnamespace(:schema)"
)
#: Changes with more characters than this are split over several statements.
_LONGEST_STATEMENT = 8_000_000
_FIELD_TYPES: Any = tuple(field.type for field in msgspec.structs.fields(Record))
_decode_row = msgspec.json.Decoder(tuple[_FIELD_TYPES], strict=False).decode
_decode_summary = msgspec.json.Decoder(tuple[list[str] | None, bool, bool]).decode


class PostgresConnection(ServerConnection):
    """A connection to PostgreSQL through psycopg2, and the base class for psycopg 3."""

    def __init__(self, raw: Any) -> None:
        super().__init__(raw, raw.fileno())
        self._prepared: dict[str, str] = {}
        self.write("SET client_encoding = 'UTF8'")
        #: False behind a pooler such as PgBouncer, which keeps no session state between calls. A
        #: pooler is recognized by the made-up process id that it reports.
        self.direct = self.read("SELECT pg_backend_pid()")[0][0] == raw.info.backend_pid
        if self.direct:
            settings = (
                *statements.PLANNER_SETTINGS,
                "default_transaction_isolation = 'read committed'",
            )
            self.write("; ".join(f"SET {setting}" for setting in settings))

    def read_by_index(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return self.read(sql if self.direct else statements.SET_LOCAL + sql, params)

    def run(self, *calls: Call) -> Sequence[str | bytes]:
        """Run statements in one transaction and one round trip, prepared if there is no pooler.

        The last statement must return one text column. Return that column's values.
        """
        if self.direct:
            return self._execute([(self._prepare(sql), params) for sql, params in calls])
        return [text for (text,) in self.read_by_index(*_joined(calls))]

    def take_notifications(self) -> bool:
        """Discard the notifications that have arrived, and return whether there were any."""
        self.raw.poll()
        found = bool(self.raw.notifies)
        self.raw.notifies.clear()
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
    return _joined(
        [(f"EXECUTE {name}({placeholders(len(params))})", params) for name, params in calls]
    )


class Psycopg3Connection(PostgresConnection):
    """A connection through psycopg 3.

    The most frequent statements go straight to libpq, because psycopg's cursor takes longer to
    handle them than the server takes to run them.
    """

    def __init__(self, raw: Any) -> None:
        import psycopg

        # Pipeline mode needs libpq 14 or later.
        self._pipelines = psycopg.Pipeline.is_supported()
        # Client-side binding allows several statements in one call, and prepares none of them.
        raw.cursor_factory = psycopg.ClientCursor
        raw.row_factory = psycopg.rows.tuple_row
        raw.prepare_threshold = None
        super().__init__(raw)
        # libpq needs the socket to stay non-blocking. Setting any timeout keeps it so.
        self.socket.settimeout(3600)

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        self.write(sql, params)
        while self.cursor.nextset():
            pass
        return list(self.cursor.fetchall())

    def take_notifications(self) -> bool:
        pq = self.raw.pgconn
        pq.consume_input()
        return bool(list(iter(pq.notifies, None)))

    def _execute(self, calls: Sequence[Call]) -> Sequence[str | bytes]:
        if not self._pipelines:
            return super()._execute(calls)
        pq = self.raw.pgconn
        self.waited = 0.0
        pq.enter_pipeline_mode()
        for name, params in calls:
            values = [None if p is None else p.encode() for p in params]
            pq.send_query_prepared(name.encode(), values)
        pq.pipeline_sync()
        while pq.flush():
            self.wait_for(selectors.EVENT_READ | selectors.EVENT_WRITE)
            pq.consume_input()
        results = []
        # libpq returns a result and then None for each statement, and finally one result that
        # marks the end of the pipeline.
        for _ in range(2 * len(calls) + 1):
            while pq.is_busy():
                self.socket.recv(1, socket.MSG_PEEK)
                self.waited = 0.0
                pq.consume_input()
            if (result := pq.get_result()) is not None:
                if result.error_message:
                    raise error_from_result(result)
                results.append(result)
        pq.exit_pipeline_mode()
        return [results[-2].get_value(row, 0) for row in range(results[-2].ntuples)]


def _code_of(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


class PostgreSQL(ServerDialect[PostgresConnection]):
    types = Types(id=sa.Uuid(as_uuid=False), short=lambda _: sa.Text(collation="C"), long=sa.Text())
    id_text = "id::text AS id_text"
    job_text = "job::text AS job_text"
    lower_case = 'lower({} COLLATE "C")'
    find_table = "SELECT 1 FROM pg_catalog.pg_class WHERE relname = %s"
    # The idle timeout releases the locks of a process that freezes inside a transaction.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 2000;"
        " SET LOCAL idle_in_transaction_session_timeout = 10000"
    )
    lock = " ORDER BY id FOR UPDATE"
    notifies = True

    def __init__(self, engine: sa.Engine, namespace: str) -> None:
        make = Psycopg3Connection if engine.driver == "psycopg" else PostgresConnection
        super().__init__(engine, namespace, make)
        self.poller = Poller(lambda: reads.fingerprint(self), fastest=0.02, slowest=0.25)
        self._listener = Listener(self.pool, self.poller, self.jobs)
        # The namespace is safe inside a string literal, because `table_names` rejects quotes.
        self._notifier = Notifier(self.pool, statements.notify(f"{namespace}_jobs"))
        self._insert_one = statements.insert_one(self.jobs)
        self._insert_many = statements.insert_many(self.jobs)
        self._deliver = statements.deliver(self)
        self._append = statements.append(self)
        self._claim = statements.claim(self)
        self._claim_from_lists = statements.claim_from_lists(self)
        self._claim_in_ranges = statements.claim_in_ranges(self)
        self._bookmarks = Bookmarks()
        self._apply_statements: dict[tuple[str, ...], str] = {}

    def classify(self, error: Exception) -> ErrorKind:
        code = _code_of(error) or "08"
        # The codes mean a serialization failure, a deadlock, a lock timeout and a duplicate key.
        if code in ("40001", "40P01", "55P03", "23505"):
            return ErrorKind.CONFLICT
        if code == "42P01":
            return ErrorKind.MISSING
        # The codes mean a connection error, a shutdown, and a server that is now read-only because
        # it is no longer the primary.
        if code.startswith(("08", "57P")) or code == "25006":
            return ErrorKind.DISCONNECTED
        return ErrorKind.UNAVAILABLE

    def is_denied(self, error: Exception) -> bool:
        # The codes mean a missing privilege, a read-only server, and no schema to create in.
        return _code_of(error) in ("42501", "25006", "3F000")

    def may_only_read(self, connection: Connection, error: Exception) -> bool:
        if _code_of(error) != "25006":
            return _code_of(error) == "42501"
        sql = "SELECT source FROM pg_settings WHERE name = 'default_transaction_read_only'"
        return connection.read(sql)[0][0] in ("user", "database user", "client", "session")

    def remedy(self, error: Exception) -> str:
        return GRANT_ADVICE if _code_of(error) in ("42501", "3F000") else ""

    def check_version(self, connection: Connection) -> None:
        require_version("PostgreSQL", connection.read("SHOW server_version")[0][0], (12,))

    def find_schema(self, connection: Connection) -> str | None:
        rows = connection.read(
            "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
            f" WHERE pg_class.oid = to_regclass('{self.jobs}')"
        )
        return rows[0][0] if rows else None

    def now(self, connection: Connection) -> float:
        return float(connection.read("SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def warnings(self, connection: Connection) -> list[str]:
        encoding = connection.read("SHOW server_encoding")[0][0]
        if encoding in ("UTF8", "SQL_ASCII"):
            return []
        return [f"The database's encoding, {encoding}, cannot hold all text. Use one in UTF8."]

    def tidy(self, connection: Connection) -> None:
        """Vacuum the jobs table if it has many dead rows.

        Until a vacuum, every claim has to skip a dead index entry for each job that has run.
        Autovacuum checks only once a minute, in which a busy queue can leave a million of them.
        """
        connection = cast(PostgresConnection, connection)
        if connection.read(statements.VACUUM_IS_DUE, (self.jobs, DEAD_ROWS)):
            connection.deadline = _VACUUM_DEADLINE
            connection.write(f"VACUUM (SKIP_LOCKED) {self.jobs}")
            connection.deadline = DEADLINE

    def close(self) -> None:
        self._notifier.flush()
        super().close()
        self._listener.close()

    def definition(self, table: sa.Table) -> list[str]:
        name = self.quote(table.name)
        create = CreateTable(table, if_not_exists=True).compile(dialect=self.sql_dialect)
        steps = [str(create).strip(), *self.create_indexes(table)]
        if name in (self.jobs, self.cells):
            steps.append(f"ALTER TABLE {name} SET ({statements.TABLE_SETTINGS})")
        # Indexes are created only with a new table, because CREATE INDEX waits for every open
        # transaction even with IF NOT EXISTS.
        body = ";\n".join(steps)
        return [f"DO $$ BEGIN IF to_regclass('{name}') IS NULL THEN\n{body};\nEND IF; END $$"]

    def reason_not_to_create(self, connection: Connection) -> str | None:
        return publications.reason_not_to_create(connection.read)

    def create(self, connection: Connection, tables: Sequence[sa.Table]) -> None:
        connection.write(self.begin)
        connection.read("SELECT pg_advisory_xact_lock(%s)", (zlib.crc32(self.jobs.encode()),))
        super().create(connection, tables)
        connection.write("COMMIT")

    def read(
        self, connection: Connection, sql: str, params: Sequence[object] = ()
    ) -> Sequence[Row]:
        return cast(PostgresConnection, connection).read_by_index(sql, params)

    def read_often(
        self, connection: Connection, sql: str, params: Sequence[object]
    ) -> Sequence[Row]:
        call = f"SELECT row_to_json(r)::text FROM ({sql}) AS r", [*map(str, params)]
        rows = cast(PostgresConnection, connection).run(call)
        return [tuple(msgspec.json.decode(row).values()) for row in rows]

    def read_waiting(self, connection: Connection, limits: Mapping[str, int]) -> list[Record]:
        call = statements.waiting(self), [array([*limits]), array([*limits.values()])]
        return _to_records(cast(PostgresConnection, connection).run(call))

    def read_whole(self, connection: Connection, ids: Sequence[str]) -> list[Record]:
        run, sql = cast(PostgresConnection, connection).run, statements.get(self)
        return [r for part in chunks(ids, 500) for r in _to_records(run((sql, [array(part)])))]

    def read_all(self, connection: Connection, sql: str) -> Sequence[Row]:
        return connection.read(f"SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on; {sql}")

    def one_of(self, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        return "= ANY(%s)", (array(values),)

    def jobs_among(self, select: str) -> str:
        return f"{self.jobs} WHERE id = ANY(ARRAY({select}))"

    def after_cursor(
        self, column: str, sign: str, at: float, id: str, id_column: str = "id"
    ) -> tuple[str, Sequence[object]]:
        valid = id if is_id(id) else "00000000-0000-0000-0000-000000000000"
        return f"({column}, {id_column}) {sign} (%s::float8, %s::uuid)", (repr(at), valid)

    def insert(self, connection: Connection, records: Sequence[Record]) -> bool:
        run = cast(PostgresConnection, connection).run
        if len(records) == 1:
            return int(run((self._insert_one, [*map(str, astuple(records[0]))]))[0]) == 1
        columns = zip(*map(astuple, records), strict=True)
        return int(run((self._insert_many, [*map(array, columns)]))[0]) == len(records)

    def deliver_at_once(
        self, connection: Connection, marker: str, records: Sequence[Record], not_after: float
    ) -> bool:
        if not records or sum(map(record_size, records)) > _LONGEST_STATEMENT:
            return False
        columns = map(array, zip(*map(astuple, records), strict=True))
        call = self._deliver, [marker, repr(not_after), *columns]
        return bool(cast(PostgresConnection, connection).run(call))

    def append_at_once(
        self, connection: Connection, entries: Sequence[Entry], claims: Mapping[str, str]
    ) -> set[str] | None:
        if not entries or sum(len(entry.value) + 100 for entry in entries) > _LONGEST_STATEMENT:
            return None
        # Sorting makes all writers lock rows in the same order, which prevents deadlocks.
        ids = sorted(filter(is_id, claims))
        guards = array(ids), array([claims[id] for id in ids])
        call = self._append, [*guards, *map(array, zip(*entries, strict=True))]
        held = cast(PostgresConnection, connection).run(call)
        return claims.keys() - {id.decode() if isinstance(id, bytes) else id for id in held}

    def insert_within(self, connection: sa.Connection, records: Sequence[Record]) -> bool:
        if self.schema is None:
            return False
        schema = self.quote(self.schema)
        table = f"{schema}.{self.jobs}"
        if len(records) <= 20 and sum(map(record_size, records)) < 20_000:
            sql = statements.insert_literals(table, map(astuple, records))
            if try_in_savepoint(connection, sql) is None:
                return True
        # Check first that the table exists, because an error would abort the app's transaction.
        names = {"schema": schema, "table": table, "name": self.tables.jobs.name}
        role, allowed = connection.execute(_MAY_INSERT, names).one()
        if allowed is None:
            # Within a transaction, to_regclass() keeps reporting a table as missing after another
            # connection has created it. A query of the catalog sees the new table.
            role, allowed = connection.execute(_MAY_INSERT_BY_CATALOG, names).first() or ("", None)
        if allowed is False:
            role = self.quote(role)
            raise ConfigError(
                f"The app's transaction runs as the role {role}, which may not add jobs. Run: GRANT"
                f" USAGE ON SCHEMA {schema} TO {role}; GRANT INSERT ON {table} TO {role}"
            )
        return bool(allowed) and super().insert_within(connection, records)

    def update(
        self, connection: Connection, ids: Sequence[str], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        sql = f"{statements.update(self.jobs, tuple(columns))} RETURNING ''"
        cast(PostgresConnection, connection).run((sql, [array(ids), *map(array, columns.values())]))

    def exchange(
        self,
        connection: Connection,
        changes: Sequence[Change],
        wants: Mapping[str, int],
        token: str,
        now: float,
    ) -> Receipt:
        """Exchange in one round trip, unless the changes take keys, delete, or are very large.

        The claim is a separate statement so that it gets a fresh snapshot. With an older snapshot
        it would lock jobs that other workers have claimed since, and delay the writing of their
        outcomes.
        """
        calls: list[Call] = []
        if changes:
            if (call := self._apply_at_once(changes)) is None:
                return super().exchange(connection, changes, wants, token, now)
            calls.append(call)
        plan = self._bookmarks.plan(wants) if wants else None
        if wants or not changes:
            sql = self._claim if plan is None else self._claim_in_ranges
            arrays = [array([*wants]), array([*wants.values()])]
            if plan is not None:
                arrays += map(array, zip(*plan.ranges, strict=True))
            calls.append((sql, [*arrays, token, repr(now)]))
        summary, *rows = cast(PostgresConnection, connection).run(*calls)
        claimed = sorted(_to_records(rows if plan is None else rows[1:-1]), key=claim_order)
        if plan is not None:
            self._bookmarks.advance(plan, wants, claimed, int(rows[-1]) - int(rows[0]), now)
        return self._receipt(connection, changes, summary, claimed)

    def exchange_from_lists(
        self,
        connection: Connection,
        changes: Sequence[Change],
        shares: Shares,
        token: str,
        now: float,
    ) -> Receipt | None:
        calls: list[Call] = []
        if changes:
            if (call := self._apply_at_once(changes)) is None:
                return None
            calls.append(call)
        lists = array([*shares.lists]), array([*shares.lists.values()])
        params = [shares.queue, str(shares.priority), *lists, token, repr(now)]
        calls.append((self._claim_from_lists, params))
        summary, *rows = cast(PostgresConnection, connection).run(*calls)
        return self._receipt(connection, changes, summary, _to_records(rows))

    def _receipt(
        self,
        connection: Connection,
        changes: Sequence[Change],
        summary: str | bytes,
        claimed: Sequence[Record],
    ) -> Receipt:
        """Make the receipt from the summary of the changes, and wake workers if there is work."""
        applied, watched, wake = _decode_summary(summary) if changes else (None, False, False)
        if wake:
            if any(change.status == READY and change.due_at is None for change in changes):
                # A job has returned to its old position, which may be before a bookmark.
                self._bookmarks.expire()
            self.wake_workers(connection)
        refused = [] if applied is None else [*{change.id for change in changes} - {*applied}]
        return Receipt(refused, claimed, watched)

    def open_queues(self, connection: Connection) -> list[str]:
        if not (busy := self._bookmarks.busy_queues()):
            return super().open_queues(connection)
        gaps = array(["", *busy]), array([*busy, None])
        rows = self.read(connection, statements.open_queues_around(self), gaps)
        return sorted(queue for (queue,) in rows)

    def _apply_at_once(self, changes: Sequence[Change]) -> Call | None:
        """Return one statement that applies the changes, or ``None`` if they need several."""
        # Sorting makes all writers lock rows in the same order, which prevents deadlocks.
        fields = transpose(sorted(changes, key=attrgetter("id")))
        if any(fields["delete"]) or any(fields["unique_key"]):
            return None
        given = {column: text for column in CHANGEABLE if (text := array(fields[column]))}
        if sum(map(len, given.values())) > _LONGEST_STATEMENT:
            return None
        if (columns := tuple(given)) not in self._apply_statements:
            self._apply_statements[columns] = statements.apply(self.jobs, columns)
        guards = array(fields["id"]), array(fields["was"]), array(fields["claim"])
        return self._apply_statements[columns], [*guards, *given.values(), str(len(changes))]

    def wake_workers(self, connection: Connection) -> None:
        # Behind a pooler, another statement may have to wait for a free server connection.
        direct = cast(PostgresConnection, connection).direct
        self._notifier.request(connection if direct else None)

    def notify(self) -> None:
        self._notifier.request()

    def wait(self, timeout: float) -> bool:
        return self._listener.wait(timeout)


def _to_records(rows: Sequence[str | bytes]) -> list[Record]:
    return list(starmap(Record, map(_decode_row, rows)))
