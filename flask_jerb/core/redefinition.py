"""Telling a function that is defined again from another function that has the same code.

A decorator without ``functools.wraps``, or a function that makes jobs, gives every job the same
code and name. Such jobs differ only in the values that they close over. So may the jobs of an app
factory, but those are defined at one place, and once for each app.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

#: How many levels of functions inside closures are compared.
_DEPTH = 6


def origin(function: Callable[..., Any]) -> object:
    """A value that stays equal when an app factory or a second import defines a function again."""
    code = _code(function)
    return (code.co_filename, code.co_qualname, code.co_firstlineno) if code else function


def location(function: Callable[..., Any]) -> str:
    code = _code(function)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def calling_place() -> str:
    """Return the file and line from which the app's code has called Jerb."""
    return next(
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_stack(inspect.currentframe())
        if not frame.f_globals.get("__name__", "").startswith("flask_jerb.")
    )


class Registration:
    """Where a job or middleware was declared, and what it closed over at that moment.

    :param app_count: How many apps have been given the registry's jobs so far.
    """

    def __init__(self, function: Callable[..., Any], app_count: int) -> None:
        self._function, self.app_count = function, app_count
        self._values = _snapshot(function, _DEPTH)
        self.place = calling_place()

    def repeats(self, earlier: Registration) -> bool:
        """Whether this is the very same function, with no new app in between."""
        return self._function is earlier._function and self.app_count == earlier.app_count

    def succeeds(self, earlier: Registration) -> bool:
        """Whether this is a new version of the earlier function, declared for a later app."""
        return (
            self.app_count > earlier.app_count
            and origin(self._function) == origin(earlier._function)
            and not self.conflicts_with(earlier)
        )

    def conflicts_with(self, earlier: Registration) -> bool:
        """Whether the two functions share their code, but are different jobs."""
        if self._function is earlier._function:
            return False
        # A second import compiles the code again.
        if _code(self._function) is not _code(earlier._function):
            return False
        if self.app_count != earlier.app_count and self.place == earlier.place:
            return False
        with suppress(Exception):  # Arrays, for one, cannot be compared like this.
            return bool(self._values != earlier._values)
        return True


def _code(function: Callable[..., Any]) -> Any:
    """Return the code of a function, a method, a ``partial`` or an object with ``__call__``."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _code(function.func)
    body = function if hasattr(function, "__code__") else inspect.unwrap(type(function).__call__)
    return getattr(body, "__code__", None)


def _snapshot(value: Any, depth: int) -> object:
    """Return something to compare the value by. Collections are copied, since jobs fill them."""
    kind = type(value)
    if kind in (list, dict, set):
        return value.copy()
    if kind is MethodType:
        return value.__self__, _snapshot(value.__func__, depth)
    if kind is partial:
        return _snapshot(value.func, depth), value.args, value.keywords
    if kind is not FunctionType:
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        return _snapshot(wrapped, depth) if type(wrapped) is FunctionType else value
    held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return origin(value), [_snapshot(each, depth - 1) for each in held if depth]
