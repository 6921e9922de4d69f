import os

from .base import HOST, Server
from .binaries import find_binaries, version_of

# Native asynchronous I/O is missing under emulation and in many containers.
COMMON_OPTIONS = ["--no-defaults", "--innodb-use-native-aio=0"]
if os.geteuid() == 0:
    COMMON_OPTIONS.append("--user=root")


class _SpeaksMySQL(Server):
    own_options = ()

    @property
    def url(self):
        return f"mysql+pymysql://root@{HOST}:{self.port}/jerb"

    def connect(self):
        """Open a PyMySQL connection in autocommit mode."""
        import pymysql

        return pymysql.connect(
            host=HOST, port=self.port, user="root", database="jerb", autocommit=True
        )

    def command(self):
        script = self.directory / "init.sql"
        script.write_text("CREATE DATABASE IF NOT EXISTS jerb;\n")
        return [
            self.binary,
            *COMMON_OPTIONS,
            *self.own_options,
            f"--datadir={self.data}",
            f"--tmpdir={self.directory}",
            f"--init-file={script}",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            "--socket=server.sock",
            "--default-time-zone=+05:45",
            "--max-connections=300",
        ]

    def ping(self):
        self.connect().close()

    def drop_namespace(self, namespace):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SET lock_wait_timeout = 20, foreign_key_checks = 0")
            cursor.execute("SHOW TABLES")
            for (table,) in cursor.fetchall():
                if table.startswith(namespace):
                    cursor.execute(f"DROP TABLE IF EXISTS `{table}`")


class MariaDB(_SpeaksMySQL):
    programs = ("mariadbd",)
    how_to_get = "apt-get install mariadb-server"

    def init_command(self):
        return [
            next(find_binaries("mariadb-install-db")),
            *COMMON_OPTIONS,
            f"--datadir={self.data}",
            f"--tmpdir={self.directory}",
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]


class MySQL(_SpeaksMySQL):
    programs = ("mysqld8", "mysqld")
    how_to_get = "put MySQL 8's server on PATH as mysqld or mysqld8; .ci/run shows how"
    own_options = ("--mysqlx=OFF", "--performance-schema=OFF")

    def accepts(self, binary):
        return "MariaDB" not in version_of(binary)  # It installs a mysqld too.

    def init_command(self):
        return [self.binary, *COMMON_OPTIONS, "--initialize-insecure", f"--datadir={self.data}"]
