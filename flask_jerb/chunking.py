"""Cutting long sequences into parts that one call or statement can take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def chunks_by_weight(
    items: Sequence[T], weigh: Callable[[T], int], size: int = 1000, most: int = 1_000_000
) -> Iterator[Sequence[T]]:
    """Like :func:`chunks`, but a part with several items weighs no more than ``most``."""
    for part in chunks(items, size):
        start = total = 0
        for end, weight in enumerate(map(weigh, part)):
            total += weight
            if total > most and end > start:
                yield part[start:end]
                start, total = end, weight
        yield part[start:]
