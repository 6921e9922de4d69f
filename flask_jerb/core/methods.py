"""Refuses a method as a job, a failure handler or middleware.

A worker has no object to pass as ``self`` or ``cls``, so the first argument would take its place.
A decorator cannot tell a method from a static method, because ``@staticmethod`` may be applied
after it. So there are two checks. ``refuse_method`` goes by the name of the first parameter, and
``JobFunction.__set_name__`` refuses a job that the finished class has as a plain attribute.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from types import MethodType
from typing import Any

from ..errors import ConfigError

ADVICE = (
    "Jerb has no object to pass as `self` or `cls`. Use a plain function or a @staticmethod, or"
    " decorate the method of one object, as in jerb.job(mailer.send)."
)


def binding_class(function: object) -> str | None:
    """Return the qualified name of the class being defined, if it would bind this function."""
    if isinstance(function, staticmethod | MethodType) or not hasattr(type(function), "__get__"):
        return None
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        # Functions are passed over, because the app may have wrapped Jerb's decorator in its own.
        if not (code := frame.f_code).co_flags & inspect.CO_OPTIMIZED:
            return None if code.co_name == "<module>" else code.co_qualname
    return None


def refuse_method(function: Callable[..., Any], what: str) -> None:
    """Raise a ``ConfigError`` if a class body declares a function that takes self or cls."""
    if binding_class(function) is None:
        return
    try:
        first = next(iter(inspect.signature(function).parameters), None)
    except (TypeError, ValueError):  # Not everything has a signature.
        return
    if first in ("self", "cls"):
        raise refusal(getattr(function, "__qualname__", repr(function)), what)


def refusal(method: str, what: str) -> ConfigError:
    return ConfigError(f"The method {method} cannot be {what}. {ADVICE}")
