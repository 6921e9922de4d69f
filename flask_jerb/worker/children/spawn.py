"""Starts child processes: worker processes, and the processes that run isolated jobs.

A child normally runs its parent's command line again, so that it finds the app in the same way. An
environment variable tells the child which role it has.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from ...errors import JerbError
from .protocol import AVOID_PORTS, SQL_STOP_TIMEOUT
from .shared_state import SharedState, SQLState

_ROLE_VARIABLE = "_JERB_CHILD"
_BOOT = str(Path(__file__).with_name("boot.py"))
# The -S flag skips the site module, so that no tracing agent loads itself into the reaper.
_REAPER = (sys.executable, "-S", "-P", str(Path(__file__).with_name("reaper.py")))
_PACKAGES = str(Path(psutil.__file__).parents[1])
# The working directory is read at import, before the app can change it.
_DIRECTORY = os.getcwd()
#: How many seconds the reaper may take to start its child.
_START_TIMEOUT = 30.0


class Role(Struct):
    """What a child process is for, and the file descriptors that it inherits (-1 for none)."""

    #: The id of a worker process. It is empty for a process that runs isolated jobs.
    worker_id: str = ""
    shared_state: int = -1
    wake_up: int = -1
    journal: int = -1
    #: An isolated process's end of the socket to its parent.
    channel: int = -1
    #: The memory limit in bytes.
    max_memory: int | None = None
    #: How many worker processes the supervisor runs.
    workers: int = 1
    #: Whether the app opens a port as it loads, which the parent already holds.
    avoids_ports: bool = False


class Child:
    """A child process that runs jobs, together with its reaper (see ``reaper.py``).

    ``pid`` and ``job_process`` refer to the process that runs the jobs. ``process`` is the reaper,
    which exits with the same status.

    :param role: What the child is for.
    :param program: What to run instead of this process's command line. ``jerb.start()`` passes
        this. The child is then patched by gevent, because the app expects that.
    """

    def __init__(self, role: Role, program: Sequence[str] = ()) -> None:
        self.shared_state = SharedState()
        self.created_at = time.monotonic()
        role.shared_state, role.wake_up = self.shared_state.descriptor, self.shared_state.wake_up
        patch = "patch" if role.worker_id or program else "plain"
        flags, program = ((), program) if program else _command_line()
        variables = {**os.environ, _ROLE_VARIABLE: msgspec.json.encode(role).decode()}
        if role.avoids_ports:
            variables[AVOID_PORTS] = "1"
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, contextlib.closing(self.shared_state):
                reaper = [*_REAPER, str(os.getpid()), str(theirs.fileno()), _PACKAGES]
                shared = (role.shared_state, role.wake_up, role.journal, role.channel)
                self.process = subprocess.Popen(
                    [*reaper, sys.executable, *flags, _BOOT, patch, *program],
                    env=variables,
                    pass_fds=[fd for fd in (theirs.fileno(), *shared) if fd >= 0],
                    cwd=_DIRECTORY,
                )
            ours.settimeout(_START_TIMEOUT)
            try:
                self.pid = int(ours.recv(32))
                # psutil remembers the start time, so it never signals a later process with the same
                # id.
                self.job_process = psutil.Process(self.pid)
            except (OSError, ValueError, psutil.Error):
                self.process.kill()
                self.process.wait()
                raise OSError("the Python interpreter did not start") from None

    def send(self, number: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.job_process.send_signal(number)

    def kill(self) -> None:
        """Kill the child, and every program and SQL statement that its jobs have started."""
        self._stop_sql()
        if self.process.poll() is None:
            # Suspend the child first, so that it can neither start another program nor react to the
            # death of its programs.
            self.send(signal.SIGSTOP)
            kill_descendants(self.process.pid)
            self.process.send_signal(signal.SIGCONT)
        self.process.wait()

    def _stop_sql(self) -> None:
        """A database server would go on with the statements, and only the child can cancel them."""
        shared, deadline = self.shared_state, time.monotonic() + SQL_STOP_TIMEOUT
        shared.request_sql_stop()
        while shared.sql is SQLState.STOP_REQUESTED and self.process.poll() is None:
            if time.monotonic() > deadline:
                return
            time.sleep(0.01)

    @property
    def exit_description(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"exited with status {code}"
        return f"was ended by {next((s.name for s in signal.Signals if s == -code), -code)}"


def call_program(function: Callable[[str], None], argument: str) -> list[str]:
    """Return a ``program`` for :class:`Child` that calls a module-level function."""
    path = [str(Path(entry).absolute()) for entry in sys.path]
    return ["--call", function.__module__, function.__name__, argument, *path]


def kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for member in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                member.kill()


def needed_paths() -> list[str]:
    """Return the files and folders without which no child can start."""
    script = os.path.join(_DIRECTORY, sys.argv[0])
    return [_DIRECTORY, sys.executable, _BOOT, script]


def take_role() -> Role | None:
    """Return this process's role, or ``None`` if it is not a child.

    The variable is removed, so that programs started by jobs do not inherit the role.
    """
    text = os.environ.pop(_ROLE_VARIABLE, None)
    return msgspec.json.decode(text, type=Role) if text else None


def check_command_line() -> None:
    if "worker" not in sys.argv:
        raise JerbError(
            "The worker starts its processes by running its own command line again, so it cannot"
            " be invoked from within another program. Run `flask jerb worker` as a process, or"
            " call jerb.drain() in tests."
        )


def _command_line() -> tuple[Sequence[str], Sequence[str]]:
    """Return the interpreter's flags, and the script or ``-m module`` with its arguments."""
    line = sys.orig_argv[1:]
    if _BOOT in line:
        return line[: line.index(_BOOT)], line[line.index(_BOOT) + 2 :]
    start = len(line) - len(sys.argv)
    if line[start - 1 : start] in (["-m"], ["-c"]):
        start -= 1
    return line[:start], line[start:]
