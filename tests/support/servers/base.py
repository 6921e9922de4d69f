import hashlib
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from ..processes import is_alive, kill_at_exit, scratch_directory, signal_tree
from ..waiting import wait_until
from .binaries import find_binaries, version_of

HOST = "127.0.0.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flask-jerb"


class MissingServer(Exception):
    """The server's program is not installed."""

    PREFIX = "Not installed: "


def free_port():
    # Below the ephemeral range, so that no client takes the port while its server is down.
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


class Server:
    """A server that keeps its port and data across restarts, until `close()` or its `with` ends."""

    programs = ()
    how_to_get = ""
    refuses_root = False
    stop_signal = signal.SIGTERM

    def __init__(self, *extra_args):
        self.binary = next(filter(self.accepts, find_binaries(*self.programs)), None)
        if self.binary is None:
            raise MissingServer(f"{MissingServer.PREFIX}{type(self).__name__} ({self.how_to_get})")
        self.extra_args = extra_args
        self.port = free_port()
        self.directory = scratch_directory()
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self.process = None
        self._account = {}
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def accepts(self, binary):
        return True

    def init_command(self):
        """The command, run in `directory`, that fills ./data, if the server needs one."""

    def command(self):
        raise NotImplementedError

    def ping(self):
        """Raise unless the server answers."""
        raise NotImplementedError

    def drop_namespace(self, namespace):
        """Remove the tables, keys or collections whose names start with `namespace`."""
        raise NotImplementedError

    def start(self):
        """Start the server unless it runs, and return it once it answers."""
        if self.process is None:
            if not self.data.exists():
                self._create_data()
            self.process = self._spawn([*self.command(), *self.extra_args])
            try:
                wait_until(self._is_ready, timeout=100, what=f"{type(self).__name__} to start")
            except BaseException:
                self.kill()
                raise
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.process is not None:
            self.thaw()
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
            self.kill()

    def kill(self):
        """Crash."""
        if self.process is not None:
            tree = self._signal(signal.SIGKILL)
            self.process.wait()
            wait_until(lambda: not any(map(is_alive, tree)), what="the server's children to die")
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Stop answering, with every connection left open."""
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.close()

    def _signal(self, number):
        if self.process is None or self.process.poll() is not None:
            return []
        return signal_tree(psutil.Process(self.process.pid), number)

    def _spawn(self, command):
        if self._account:
            for path in [self.directory, *self.directory.rglob("*")]:
                os.chown(path, self._account["user"], self._account["group"])
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )
        kill_at_exit(process.pid)
        return process

    def _failure(self):
        log = self.log.read_text(errors="replace")[-3000:]
        return RuntimeError(f"{type(self).__name__} did not start:\n{log}")

    def _is_ready(self):
        if self.process.poll() is not None:
            raise self._failure()
        try:
            socket.create_connection((HOST, self.port), timeout=5).close()
            self.ping()
        except Exception:
            return False
        return True

    def _create_data(self):
        """Copy a cached data directory, since making one takes up to half a minute."""
        command = self.init_command()
        if command is None:
            self.data.mkdir()
            return
        recipe = repr([version_of(self.binary), command]).replace(str(self.directory), "")
        template = CACHE / "data" / hashlib.sha256(recipe.encode()).hexdigest()[:16]
        if template.exists():
            shutil.copytree(template, self.data)
            return
        if self._spawn(command).wait():
            raise self._failure()
        # Another process may get there first, and the cache may be read-only.
        with suppress(OSError):
            template.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=template.parent) as staging:
                shutil.copytree(self.data, Path(staging, "data")).rename(template)
