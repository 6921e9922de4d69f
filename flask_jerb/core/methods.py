"""Refuses a method as a job, a failure handler or middleware.

A worker has no object to pass as ``self`` or ``cls``, so the first argument would take its place.
A decorator cannot tell a method from a static method, because ``@staticmethod`` may be applied
after it. The finished class can, so the check waits for that.
"""

from __future__ import annotations

import inspect
import traceback
from typing import Any

from ..errors import ConfigError

ADVICE = (
    "Jerb has no object to pass as `self` or `cls`. Use a plain function or a @staticmethod, or"
    " decorate the method of one object, as in jerb.job(mailer.send)."
)


def class_namespace() -> dict[str, Any] | None:
    """Return the namespace of the class whose body is running, if there is one."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        # Functions are passed over, because the app may have wrapped Jerb's decorator in its own.
        if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            return None if frame.f_code.co_name == "<module>" else frame.f_locals
    return None


def refuse_method(function: object, what: str) -> None:
    """Make the class that is being defined raise a ``ConfigError`` if this is its method."""
    is_bound_by_class = hasattr(type(function), "__get__") and not (
        isinstance(function, staticmethod) or inspect.ismethod(function)
    )
    if is_bound_by_class and (namespace := class_namespace()) is not None:
        # Enums, pydantic and SQLAlchemy all leave a name alone if it has two underscores each side.
        namespace[f"__jerb_check_{len(namespace)}__"] = NoMethodsAsJobs(function, what)


class NoMethodsAsJobs:
    """An attribute that checks its finished class, and removes itself."""

    def __init__(self, function: object, what: str) -> None:
        self._function, self._what = function, what

    def __set_name__(self, owner: type, own_name: str) -> None:
        type.__delattr__(owner, own_name)
        for name, value in vars(owner).items():
            method = value.__func__ if type(value) is classmethod else value
            # A job function has the decorated function as its `__wrapped__`.
            wrapped = inspect.getattr_static(method, "__wrapped__", None)
            if method is self._function or wrapped is self._function:
                raise ConfigError(
                    f"The method {owner.__name__}.{name} cannot be {self._what}. {ADVICE}"
                )
