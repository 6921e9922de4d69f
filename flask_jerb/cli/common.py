"""The ``flask jerb`` group, and the parsing of times, ids and filters that commands share."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

import click
from flask import Flask
from flask.cli import ScriptInfo

from ..config.parsing import BOM, is_blank, wrong
from ..core.log_masking import current_masker
from ..core.state import AppState
from ..errors import ConfigError, JerbError
from ..log import printable_lines
from ..monitoring import search


class Group(click.Group):
    """Prints Jerb's errors as messages with secrets masked, instead of as tracebacks."""

    #: Adds the command with this name to the group, or all commands for ``None``.
    import_commands: Callable[[str | None], None]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self.import_commands(cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self.import_commands(None)
        return super().list_commands(ctx)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JerbError as error:
            raise click.ClickException(
                printable_lines(current_masker().text(str(error)))
            ) from error


@click.group(cls=Group)
def jerb() -> None:
    """Run and manage background jobs."""
    # Windows gives a pipe or a file an encoding that lacks most characters.
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def load_state() -> AppState:
    """Load the app as Flask's own commands do, and return its Jerb state."""
    app: Flask = click.get_current_context().ensure_object(ScriptInfo).load_app()
    state: AppState | None = app.extensions.get("jerb")
    if state is None:
        raise JerbError(f"The app {app.name!r} has no Jerb. Call Jerb(app) or jerb.init_app(app).")
    return state


F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def usage_errors() -> Iterator[None]:
    """Report a ``ConfigError`` from this block as a usage error, which exits with status 2."""
    try:
        yield
    except ConfigError as error:
        raise click.UsageError(printable_lines(str(error))) from error


def read_time(text: str, what: str) -> datetime:
    try:
        when = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text.strip().upper()))
    except ValueError:
        when = None
    if when is None or when.utcoffset() is None:
        wanted = "a time with its zone, such as 2030-01-31T09:00Z or 2030-01-31T09:00+01:00"
        raise wrong(what, wanted, text)
    return when


def read_ids(given: Sequence[str]) -> list[str]:
    """Return the ids in a command's arguments, or read them from standard input for ``-``.

    The input may be a column or a row saved from a spreadsheet, with quotes and an ``id`` heading.
    """
    text = " ".join(given)
    if text == "-":
        try:
            text = sys.stdin.buffer.read().decode()
        except UnicodeDecodeError:
            raise click.UsageError("Standard input is not UTF-8. Save the ids as UTF-8.") from None
    words = re.findall(rf"""[^\s,;"'{BOM}]+""", text)
    return words[1:] if len(words) > 1 and words[0].lower() == "id" else words


def read_option(
    *names: str, reader: Callable[[str, str], object], **settings: Any
) -> Callable[[F], F]:
    """Declare an option whose value is parsed by ``reader``, such as ``read_time``."""

    def read(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
        with usage_errors():
            return None if text is None else reader(text, names[0])

    return click.option(*names, callback=read, **settings)


def filter_options(command: F) -> F:
    """Add the options that select jobs. Pass their values to ``read_filter``."""
    for name, metavar, text in (
        ("--until", "TIME", "Only jobs that finished or are due before this time, or so long ago."),
        ("--since", "TIME", "Only jobs that finished or are due since this time, such as 2h."),
        ("--search", "TEXT", "Only jobs with this text in their arguments, tags or errors."),
        ("--batch", "ID", "Only the members of this batch."),
        ("--code", "CODE", "Only jobs whose last error had this HTTP status or errno."),
        ("--exception", "TYPE", "Only jobs whose last error was of this type."),
        ("--tag", "TAG", "Only jobs with this tag."),
        ("--name", "NAME", "Only jobs of this name."),
        ("--queue", "QUEUE", "Only jobs in this queue."),
        ("--status", "A,B", "Only jobs with one of these statuses."),
    ):
        command = click.option(name, metavar=metavar, multiple=True, help=text)(command)
    return command


def read_filter(given: dict[str, tuple[str, ...]], default_status: str = "") -> search.Filter:
    for key, values in given.items():
        # An empty value usually comes from an unset shell variable. Ignoring it would make the
        # filter match more jobs than intended.
        if any(map(is_blank, values)):
            raise click.UsageError(f"--{key} is empty. Give it a value, or leave it out.")
        if len(values) > 1 and key != "status":
            raise click.UsageError(f"--{key} can be given only once.")
    joined = {key: ",".join(values) for key, values in given.items()}
    with usage_errors():
        return search.read_filter(**joined | {"status": joined["status"] or default_status})
