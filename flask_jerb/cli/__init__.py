"""The ``flask jerb`` commands. Each module adds its own to the group."""

from . import acting, dev, enqueue, jobs, queues, schedules, worker  # noqa: F401
from .group import jerb

__all__ = ["jerb"]
