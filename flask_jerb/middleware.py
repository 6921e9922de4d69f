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
from .core.redefinition import Registration
from .core.registry import Registry
from .errors import ConfigError

Middleware = Callable[[Job[Any]], Iterator[Any]]


class Middlewares:
    """The middleware of a ``Jerb`` wraps all jobs of its apps, and a collection's only its own."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        #: The latest version of each middleware, by its key.
        self._added: dict[object, Registration] = {}

    def add(self, function: Middleware) -> None:
        if not inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"The middleware {getattr(function, '__name__', function)} needs a `yield`, at"
                " the place where the job should run."
            )
        refuse_method(function, "middleware")
        manager, own, key = contextmanager(function), self._registry, self._key(function)

        def receiver(app: Flask, job: Job[Any]) -> object:
            registry = data_of(job).state.registry
            if registry.middleware.get(key) is not connected:
                return None
            is_foreign = own.prefix and not own.has_job_or_handler(job.name)
            return None if is_foreign else manager(job)

        # A plugin is often imported first, but the app's middleware must still be the outer one.
        connected = signals.LateReceiver(receiver) if own.prefix else receiver
        signals.job_running.connect(connected)
        own.declare(key, lambda registry: registry.middleware.update({key: connected}))

    def _key(self, function: Middleware) -> object:
        """Return a key that is the same in each call of an app factory, so as to wrap jobs once."""
        new = Registration(function, self._registry.app_count)
        key = next((key for key, old in self._added.items() if new.succeeds(old)), object())
        self._added[key] = new
        return key
