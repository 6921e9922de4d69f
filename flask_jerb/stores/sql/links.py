"""What the rest of the store asks of connections."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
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


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Cut a sequence into parts that each fit a statement."""
    for start in range(0, len(items), size):
        yield items[start : start + size]


def chunks_by_weight(
    items: Sequence[T], size: int, weigh: Callable[[T], int]
) -> Iterator[Sequence[T]]:
    """Like :func:`chunks`, but a part with several items holds about a megabyte at most."""
    for part in chunks(items, size):
        start = total = 0
        for end, weight in enumerate(map(weigh, part)):
            total += weight
            if total > 1_000_000 and end > start:
                yield part[start:end]
                start, total = end, weight
        yield part[start:]
