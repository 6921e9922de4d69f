"""About how many characters an item adds to a statement."""

from __future__ import annotations

from ..records import Change, Record
from .base import Swap


def of_record(record: Record) -> int:
    return len(record.payload) + len(record.details) + len(record.result) + 300


def of_change(change: Change) -> int:
    return len(change.result or "") + len(change.details or "")


def of_swap(swap: Swap) -> int:
    return len(swap.old or "") + len(swap.new or "")
