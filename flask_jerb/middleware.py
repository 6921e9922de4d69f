"""``@jerb.middleware``: generators connected to the ``job_running`` signal."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask

from . import signals
from .core.job import Job, data_of
from .core.methods import refuse_method
from .core.registry import Registry
from .core.state import Apps
from .errors import ConfigError

Middleware = Callable[[Job[Any]], Iterator[Any]]


class Middlewares:
    """The middleware of a ``Jerb`` wraps all jobs of its apps, and a collection's only its own."""

    def __init__(self, apps: Apps, registry: Registry) -> None:
        self._own_jobs = registry.by_name_or_alias if registry.prefix else None
        self._apps = apps
        # The signal holds its receivers weakly, so this list keeps them alive. Each entry has the
        # function's code, the number of apps when it was added, and the receiver.
        self._connected: list[tuple[object, int, Callable[..., Any]]] = []

    def add(self, function: Middleware) -> None:
        if not inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"The middleware {getattr(function, '__name__', function)} needs a `yield`, at"
                " the place where the job should run."
            )
        refuse_method(function, "middleware")
        manager, apps, own_jobs = contextmanager(function), self._apps, self._own_jobs

        def receiver(app: Flask, job: Job[Any]) -> object:
            applies = data_of(job).state in apps and (own_jobs is None or job.name in own_jobs)
            return manager(job) if applies else None

        # An app factory defines the same middleware on each call. The new one replaces the old one,
        # so that jobs are not wrapped twice.
        code = getattr(inspect.unwrap(function), "__code__", function)
        self._connected = [
            entry for entry in self._connected if entry[0] is not code or entry[1] == apps.added
        ]
        # A plugin is often imported first, but the app's middleware must still be the outer one.
        ordered = receiver if own_jobs is None else signals.LateReceiver(receiver)
        self._connected.append((code, apps.added, signals.job_running.connect(ordered)))
