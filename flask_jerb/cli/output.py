"""How commands print: a table for people, or JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime

import click

from ..log import printable

#: Passes ``as_json`` to the command.
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print aligned columns, or the ``empty`` message if there are no rows."""
    lines = [[header.upper() for header in headers], *([as_text(v) for v in row] for row in rows)]
    if len(lines) == 1 and empty:
        return click.echo(empty)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def print_json(value: object) -> None:
    """Times are written in ISO 8601, and other values that JSON lacks as text."""
    click.echo(json.dumps(_plain(value), indent=2))


def as_text(value: object) -> str:
    """One line that is safe for a terminal."""
    if value is None or value == "":
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return printable(str(value))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # JSON has no NaN or infinity.
    if isinstance(value, date):
        return value.isoformat()
    return value if isinstance(value, str | int | None) else str(value)
