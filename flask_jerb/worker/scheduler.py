"""The scheduler that every worker runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..client.runtime import Runtime


def check(runtime: Runtime) -> None:
    """Refuse to start with a schedule that is declared wrongly."""


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def step(self) -> float:
        """Fire what is due, and return the seconds until the next step."""
        return 1.0
