"""Keeping commands running on the latest code. This process never loads the app."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click
from flask.cli import ScriptInfo
from werkzeug._reloader import _find_stat_paths

from ..errors import JerbError
from ..log import printable

_STEP = 0.1
_STEPS_PER_SCAN = 5


class Service:
    def __init__(self, name: str, command: Sequence[str], *, reloads_itself: bool = False) -> None:
        self._name = name
        self._command = command
        self._reloads_itself = reloads_itself
        self._current: subprocess.Popen[bytes] | None = None
        self._missed_change = False
        #: Those that are still finishing their jobs too.
        self.processes: list[subprocess.Popen[bytes]] = []

    def restart(self) -> None:
        self._missed_change = self._reloads_itself and self._current is not None
        if self._missed_change:
            return
        if self._current is not None:
            self._current.terminate()
        self._current = subprocess.Popen(
            self._command,
            # Ctrl-C has to reach it once only, through this process: twice means "hurry".
            start_new_session=True,
            preexec_fn=_end_with_parent,
        )
        self.processes.append(self._current)

    def reap(self) -> None:
        self.processes = [process for process in self.processes if process.poll() is None]
        if self._current is not None and self._current.returncode is not None:
            self._current = None
            # It may have died of the very error that the change has mended.
            if self._missed_change:
                self.restart()
            else:
                _say(f"The {self._name} has stopped. It starts again when the code changes.")

    def stop(self) -> None:
        self._current = None
        for process in self.processes:
            process.terminate()


def command_line() -> tuple[list[str], list[str]]:
    """What started this process, up to the ``jerb`` group; and the current command's options."""
    context, line = click.get_current_context(), sys.orig_argv
    names = [context.parent and context.parent.info_name, context.info_name]
    for index in range(len(line) - len(sys.argv) + 1, len(line)):
        if line[index : index + 2] == names:
            return [sys.executable, *line[1 : index + 1]], line[index + 2 :]
    raise JerbError("Reloading runs the command line again. Run `flask jerb ...` as a process.")


def worker(program: Sequence[str], options: Sequence[str] = ()) -> Service:
    return Service("worker", [*program, "worker", *options])


def run(services: Sequence[Service], extra: Sequence[str] = (), skip: Sequence[str] = ()) -> None:
    """Return once a signal has stopped them all."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: signals.append(number))
    watched = {os.path.abspath(path) for path in (".", str(_app_folder()), *extra)}
    seen: dict[str, int] | None = None
    steps = 0
    while not signals:
        for service in services:
            service.reap()
        # A change counts against what was there before the start, so none is missed.
        if steps % _STEPS_PER_SCAN == 0 and (found := _scan(watched, set(skip))) != seen:
            if seen is not None:
                path, _ = min(found.items() ^ seen.items())
                _say(f"Detected change in {printable(path)}, restarting the worker")
            seen = found
            for service in services:
                service.restart()
        steps += 1
        time.sleep(_STEP)
    while any(service.processes for service in services):
        stopping = bool(signals) and signals.pop()
        for service in services:
            if stopping:
                service.stop()
            service.reap()
        time.sleep(_STEP)


def _scan(watched: set[str], skip: set[str]) -> dict[str, int]:
    """The files that Werkzeug's reloader would watch, with their times."""
    times = {}
    for path in _find_stat_paths(watched, skip):
        with contextlib.suppress(OSError):
            times[path] = os.stat(path).st_mtime_ns
    return times


def _app_folder() -> Path:
    name = click.get_current_context().ensure_object(ScriptInfo).app_import_path or ""
    path = Path(name.partition(":")[0])
    return path if path.is_dir() else path.parent


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGTERM)  # PR_SET_PDEATHSIG


def _say(text: str) -> None:
    click.echo(f" * {text}", err=True)
