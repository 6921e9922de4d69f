"""Refuses a method as a job, a failure handler or middleware.

A worker has no object to pass as ``self`` or ``cls``, so the first argument would take its place.
A decorator cannot tell a method from a static method, because ``@staticmethod`` may be applied
after it. So ``refuse_method`` catches only the usual case, a first parameter named ``self`` or
``cls``. Other jobs are checked once their class is complete: by ``JobFunction.__set_name__`` for
a plain method, and by ``refuse_class_method`` before a worker or ``drain()`` runs any job.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

from ..errors import ConfigError

ADVICE = (
    "Jerb has no object to pass as `self` or `cls`. Use a plain function or a @staticmethod, or"
    " decorate the method of one object, as in jerb.job(mailer.send)."
)


def class_body(function: object) -> Mapping[str, Any]:
    """Return the namespace of the class being defined, which fills up as its body goes on.

    The result is empty outside a class body, and for a function that a class would not bind.
    """
    if isinstance(function, staticmethod | MethodType) or not hasattr(type(function), "__get__"):
        return {}
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        # Functions are passed over, because the app may have wrapped Jerb's decorator in its own.
        if not (code := frame.f_code).co_flags & inspect.CO_OPTIMIZED:
            return {} if code.co_name == "<module>" else frame.f_locals
    return {}


def refuse_method(function: Callable[..., Any], what: str) -> None:
    """Raise a ``ConfigError`` if a class body declares a function that takes self or cls."""
    if not class_body(function):
        return
    try:
        first = next(iter(inspect.signature(function).parameters), None)
    except (TypeError, ValueError):  # Not everything has a signature.
        return
    if first in ("self", "cls"):
        raise refusal(getattr(function, "__qualname__", repr(function)), what)


def refuse_class_method(function: Callable[..., Any], body: Mapping[str, Any]) -> None:
    """Raise a ``ConfigError`` if this class body has put ``@classmethod`` above a job."""
    for name, value in body.items():
        if type(value) is not classmethod:
            continue
        if inspect.unwrap(value.__func__) is inspect.unwrap(function):
            raise refusal(f"{body.get('__qualname__')}.{name}", "a job")


def refusal(method: str, what: str) -> ConfigError:
    return ConfigError(f"The method {method} cannot be {what}. {ADVICE}")
