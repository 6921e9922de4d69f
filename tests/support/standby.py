"""A streaming replica of a PostgreSQL server."""

import subprocess
from pathlib import Path

from .servers import Postgres
from .servers.base import HOST
from .waiting import wait_until


class Standby(Postgres):
    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def _create_data(self):
        program = Path(self.binary).resolve().with_name("pg_basebackup")
        source = ["-h", HOST, "-p", str(self.primary.port), "-U", "postgres"]
        subprocess.run([program, *source, "-D", self.data, "-R", "-N", "-c", "fast"], check=True)

    def catch_up(self):
        with self.primary.connect() as primary, self.connect() as standby:
            [position] = primary.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            query = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
            wait_until(lambda: standby.execute(query, [position]).fetchone()[0], what="the replica")

    def fall_behind(self):
        """Apply no further changes, like a replica that lags."""
        self.catch_up()
        with self.connect() as standby:
            standby.execute("SELECT pg_wal_replay_pause()")
