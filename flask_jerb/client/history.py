"""Counts and durations of finished attempts, which outlive the jobs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..records import Change, Record

if TYPE_CHECKING:
    from .runtime import Runtime

FLUSH_INTERVAL = 2.0


class Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def add(self, written: Iterable[tuple[Record, Change]]) -> None:
        """Count claimed records with the outcomes that were written for them."""

    def flush(self) -> None:
        """Add what has been counted to the store."""
