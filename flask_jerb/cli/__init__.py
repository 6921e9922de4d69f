"""The ``flask jerb`` commands. Each module adds its own to the group."""

from . import dev, jobs, queues, schedules, worker  # noqa: F401
from .group import jerb

__all__ = ["jerb"]
