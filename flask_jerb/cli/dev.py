"""The ``dev`` command, which runs the development server and a worker together."""

from __future__ import annotations

from typing import Any

from flask.cli import run_command

from . import reloading
from .common import jerb


@jerb.command(params=list(run_command.params))
def dev(extra_files: list[str] | None, exclude_patterns: list[str] | None, **others: Any) -> None:
    """Run the development server and a worker, both reloading.

    It takes the options of `flask run`.
    """
    from ..worker import startup

    startup.check_platform()
    program, options = reloading.command_line()
    # The server uses Werkzeug's reloader, which keeps the port open during a restart and shows
    # import errors in the browser.
    server = [*program[:-1], "run", "--reload", *options]
    services = [
        reloading.Service("web server", server, reloads_itself=True),
        reloading.worker(program),
    ]
    reloading.run(services, extra_files or (), exclude_patterns or ())
