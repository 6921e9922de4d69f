"""Decides which apps get a declaration: a job, a schedule, a handler, middleware or a type.

A module's code runs once, so what it declares is for all apps, including later ones. An app factory
runs once for each app, and what it declares may close over that app's settings. Two rules keep the
apps of a factory apart:

- What a factory declares after ``init_app`` is only for the apps that this call of it sets up. Jobs
  are excepted, because a job does nothing in an app that does not enqueue it.
- If a declaration is made again, the earlier apps keep the version that they have.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Generic, Self, TypeVar
from weakref import WeakSet

from flask import Flask

from .redefinition import calling_place, is_in_jerb

#: A factory's scopes are kept under this name among the variables of its call, and so end with it.
#: Holding on to the call instead would keep its variables, such as an open connection, alive.
_SCOPES = "__jerb_scopes__"


class Recipient:
    """The base of ``Registry``. A declaration is a function that puts something into a registry."""

    def __init__(self) -> None:
        self.declared: dict[Hashable, Callable[[Any], object]] = {}
        #: Counts the declarations received, so that an app can tell when to look at them again.
        self.version = 0

    def receive(self, key: Hashable, declaration: Callable[[Self], object]) -> None:
        declaration(self)
        self.declared[key] = declaration
        self.version += 1


R = TypeVar("R", bound=Recipient)


@dataclass
class _Scope(Generic[R]):
    """All apps, or those of one call of a factory, with the declarations that they share."""

    #: The app that was added last, and its number. Before the first, this is the owner's registry.
    latest: R
    number: int = 0
    declared: dict[Hashable, Callable[[R], object]] = field(default_factory=dict)
    # The set is weak because a test suite makes a new app for each test.
    apps: WeakSet[R] = field(default_factory=WeakSet)


class Audience(Generic[R]):
    """The registries of the apps that a ``Jerb`` or a collection serves.

    :param own: The registry of the ``Jerb`` or the collection. It gets what is for all apps.
    """

    def __init__(self, own: R) -> None:
        self._own = own
        self._all = _Scope(own)
        self._factories: set[CodeType] = set()
        #: The keys and places of the declarations that were made before any app was added, and the
        #: versions of those that the latest app began with. See ``declare``.
        self._early: set[tuple[Hashable, str]] = set()
        self._originals: dict[Hashable, Callable[[R], object]] = {}

    def note_factory(self, app: Flask) -> None:
        """Note which calls are setting up an app. Call this just before :meth:`add`.

        Those are the function that calls ``init_app`` and, if that was given the app as an
        argument, its callers up to the one that was not.
        """
        for call in _running_calls():
            self._factories.add(call.f_code)
            call.f_locals.setdefault(_SCOPES, {}).setdefault(self, _Scope(self._own))
            arguments = inspect.getargvalues(call)
            if not any(arguments.locals.get(name) is app for name in arguments.args):
                break

    def add(self, app: R) -> None:
        """Give an app what has been declared for it so far, and what will be."""
        previous, number = self._all.latest, self._all.number + 1
        for scope in reversed(self._scopes()):
            for key, declaration in scope.declared.items():
                app.receive(key, declaration)
            scope.apps.add(app)
            scope.latest, scope.number = app, number
        for key, declaration in self._originals.items():
            previous.receive(key, declaration)
        self._originals = {}

    def declare(
        self, key: Hashable, declaration: Callable[[R], object], *, for_all: bool = False
    ) -> None:
        """Give a declaration to the apps that it is meant for.

        :param key: Is equal for a declaration that is made again, which replaces the earlier one.
        :param for_all: Give even a factory's declaration to all apps that have no version of it.
        """
        scope = self._scopes()[0]
        latest = scope.latest
        # A factory may declare before it calls `init_app`. The new version is then meant for the
        # next app, so the latest app gets its own back when that next app appears.
        if latest is self._own:
            self._early.add((key, calling_place()))
        elif key in latest.declared and (key, calling_place()) in self._early:
            self._originals.setdefault(key, latest.declared[key])
        if for_all or scope is self._all:
            scope = self._all
            self._own.receive(key, declaration)
        for app in list(scope.apps):
            if app is latest or key not in app.declared:
                app.receive(key, declaration)
        scope.declared[key] = declaration

    def current(self) -> R:
        """Return the registry with all that has been declared for the caller's apps."""
        scope = self._scopes()[0]
        return self._own if scope is self._all else scope.latest

    def app_number(self) -> int:
        """Return the number of the caller's latest app, which differs in each call of a factory."""
        return self._scopes()[0].number

    def _scopes(self) -> list[_Scope[R]]:
        """Return the running factories' scopes, innermost first, and then that of all apps."""
        calls = (call for call in _running_calls() if call.f_code in self._factories)
        found = (call.f_locals.get(_SCOPES, {}).get(self) for call in calls)
        return [*filter(None, found), self._all]


def _running_calls() -> Iterator[FrameType]:
    """Yield the app's function calls that have led here from a module's code, innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "<module>":
            return
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and not is_in_jerb(frame):
            yield frame
