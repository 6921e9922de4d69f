import signal
from pathlib import Path

from .base import HOST, Server


class _SpeaksPostgres(Server):
    refuses_root = True

    @property
    def url(self):
        return f"postgresql+psycopg://postgres@{HOST}:{self.port}/postgres"

    def connect(self):
        """Open a psycopg connection in autocommit mode."""
        import psycopg  # Not at the top: some importers have yet to apply gevent's patch.

        return psycopg.connect(self.url.replace("+psycopg", ""), autocommit=True, connect_timeout=9)

    def ping(self):
        with self.connect() as connection:
            connection.execute("SELECT 1")


class Postgres(_SpeaksPostgres):
    programs = ("postgres",)
    how_to_get = "apt-get install postgresql"
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.

    def init_command(self):
        initdb = Path(self.binary).resolve().with_name("initdb")
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        return [initdb, *options, "--no-sync", self.data]

    def command(self):
        return [
            *(self.binary, "-D", self.data, "-h", HOST, "-p", self.port),
            "--unix_socket_directories=",
            "--timezone=Asia/Kathmandu",
            "--max_connections=300",
        ]

    def close(self):
        # An immediate shutdown frees the shared memory that SIGKILL would leave behind.
        self.stop_signal = signal.SIGQUIT
        self.stop()
        super().close()

    def drop_namespace(self, namespace):
        with self.connect() as connection:
            connection.execute("SET lock_timeout = '20s'")
            tables = connection.execute(
                "SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables"
                " WHERE starts_with(tablename, %s)",
                [namespace],
            ).fetchall()
            for (table,) in tables:
                connection.execute(f"DROP TABLE IF EXISTS {table} CASCADE")


class PgBouncer(_SpeaksPostgres):
    """A pooler in transaction mode, in front of a running `Postgres`."""

    programs = ("pgbouncer",)
    how_to_get = "apt-get install pgbouncer"
    stop_signal = signal.SIGQUIT

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def command(self):
        settings = self.directory / "pgbouncer.ini"
        settings.write_text(
            "[databases]\n"
            f"* = host={HOST} port={self.postgres.port} user=postgres\n"
            "[pgbouncer]\n"
            f"listen_addr = {HOST}\n"
            f"listen_port = {self.port}\n"
            "unix_socket_dir =\n"
            "auth_type = any\n"
            "pool_mode = transaction\n"
            # Otherwise a lone client keeps getting the same connection, which hides reliance on it.
            "server_round_robin = 1\n"
        )
        return [self.binary, settings]
