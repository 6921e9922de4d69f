"""What the rest of the store asks of connections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]


class Link(Protocol):
    """One connection in autocommit mode. Statements mark their parameters with ``%s``."""

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        """Run a statement, and return its rows."""

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        """Run a statement, and say how many rows it changed."""


class Links(Protocol):
    """Lends connections."""

    def lend(self, work: Callable[..., T], args: tuple[Any, ...], started: float) -> T:
        """Call ``work(link, *args)``, and roll back if it raises.

        ``started`` is the monotonic time from which the caller's deadline counts.
        """

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""


def marks(count: int) -> str:
    """So many parameter marks, for a list."""
    return ("%s," * count)[:-1]
