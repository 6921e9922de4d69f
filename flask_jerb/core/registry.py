"""The job functions of a ``Jerb``, a collection or an app, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, partialmethod
from typing import Any
from weakref import WeakSet, ref

from ..codec import Codec
from ..codec.annotations import Parameters
from ..config.options import Options, read_options
from ..config.parsing import read_list, read_name
from ..config.settings import ScheduleSetting
from ..errors import ConfigError, NotFound
from ..log import quote
from . import methods
from .redefinition import Registration, location, origin


class UnknownJob(NotFound, KeyError):
    """No job is registered under that name."""

    __str__ = Exception.__str__


@dataclass(eq=False)
class JobDefinition:
    """What the decorator was given. A definition belongs to no app."""

    name: str
    function: Callable[..., Any]
    aliases: Sequence[str]
    options: Options
    #: The schedules that ``@jerb.cron`` has declared for this job, by name.
    schedules: dict[str, ScheduleSetting] = field(default_factory=dict)
    #: The names of the options that were given. ``JERB_DEFAULTS`` supplies the others.
    given: frozenset[str] = frozenset()
    #: The ``JobFunction`` that the decorator returned.
    decorated: Any = None
    #: If this job calls another job's ``on_failure`` handler, that function.
    handler: Callable[..., Any] | None = None


class Registry:
    """Jobs by name, and the types that they can take.

    A ``Jerb`` and each collection have a registry. So does each app, and that one includes the
    others. Look jobs up in the app's, which is ``AppState.registry``.
    """

    def __init__(self, prefix: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        #: A collection's name and a dot, and the options that it gives its jobs.
        self.prefix, self.defaults = prefix, defaults or {}
        self._included_in: WeakSet[Registry] = WeakSet()
        self._times_included = 0
        #: Returns the registry of the latest app, if that still exists.
        self._latest: Callable[[], Registry | None] = lambda: None
        #: The names that were defined before any app, and the definitions of those names that the
        #: latest app began with. See ``_pass_on``.
        self._early_names: set[str] = set()
        self._originals: dict[str, JobDefinition] = {}
        self._registrations: dict[str, Registration] = {}
        #: Knows the types that ``register_type`` has added.
        self.codec = Codec()
        self.by_name: dict[str, JobDefinition] = {}
        self.by_name_or_alias: dict[str, JobDefinition] = {}
        #: The names that ``Jerb.remote`` was given. The settings may name these jobs too.
        self.remote_names: set[str] = set()
        #: Counts the definitions added, so that an app can tell when to look at them again.
        self.version = 0

    def include(self, other: Registry) -> None:
        """Add the other registry's jobs and types, and those that it gets later."""
        for cls, conversion in other.codec.registry.types.items():
            self.register_type(cls, *conversion)
        for definition in other.by_name.values():
            self.add(definition)
        for name in other.remote_names:
            self.add_remote(name)
        if previous := other._latest():
            for definition in other._originals.values():
                previous.add(definition)
        other._latest, other._originals = ref(self), {}
        other._included_in.add(self)
        other._times_included += 1

    def add_remote(self, name: str) -> None:
        for registry in (self, *self._included_in):
            if name not in registry.remote_names:
                registry.remote_names.add(name)
                registry.version += 1

    def register_type(
        self, cls: type, dump: Callable[[Any], Any], load: Callable[[Any], Any]
    ) -> None:
        for registry in (self, *self._included_in):
            registry.codec.register_type(cls, dump, load)

    def define(self, function: Callable[..., Any], /, **given: Any) -> JobDefinition:
        """Add a function as a job, with this registry's prefix and default options."""
        options = {**self.defaults, **given}
        if self.prefix and callable(function):
            options["name"] = self.prefix + _name_of(function, given.get("name"))
        if isinstance(given.get("meta"), Mapping):
            options["meta"] = {**self.defaults.get("meta", {}), **given["meta"]}
        definition = define(function, **options)
        new = Registration(function, self._times_included)
        if (old := self._registrations.get(definition.name)) and new.conflicts_with(old):
            raise ConfigError(
                f"The job name {definition.name!r} is used twice for the code at"
                f" {location(function)}, with different objects or values, at {old.place} and"
                f" {new.place}. Give each its own name with @jerb.job(name=...), or use"
                " functools.wraps in the decorator."
            )
        self.add(definition)
        # Stacked decorators, such as `job` on `cron`, register one function several times. Keep the
        # first registration, because that is the one that an app factory's next call repeats first.
        if not (old and new.repeats(old)):
            self._registrations[definition.name] = new
        return definition

    def add(self, definition: JobDefinition) -> None:
        names, function = (definition.name, *definition.aliases), definition.function
        for name in names:
            other = self.by_name_or_alias.get(name)
            new, old = definition.handler, other and other.handler
            if new and old and origin(new) != origin(old):
                raise ConfigError(
                    f"{name} is set twice, by {location(old)} and {location(new)}. A job has"
                    " one handler, which can call others."
                )
            if other is not None and origin(other.function) != origin(function):
                raise ConfigError(
                    f"The job name {name!r} is used by both {location(other.function)} and"
                    f" {location(function)}. Give one of them another: @jerb.job(name=...)."
                )
        # When @jerb.job is stacked on @jerb.cron, the function is defined twice and keeps its
        # schedules.
        if (earlier := self.by_name.get(definition.name)) and earlier.function is function:
            definition.schedules = earlier.schedules
        self.by_name[definition.name] = definition
        self.by_name_or_alias.update(dict.fromkeys(names, definition))
        self.version += 1
        self._pass_on(definition)

    def require(self, name: str) -> JobDefinition:
        """The job with this name or alias. The error for an unknown name suggests a similar one."""
        if definition := self.by_name_or_alias.get(name):
            return definition
        close = get_close_matches(str(name)[:200], self.by_name, n=1)
        hint = (
            f"Did you mean {close[0]!r}?"
            if close
            else "If the app does not import its module, add that to JERB_IMPORTS."
        )
        raise UnknownJob(f"No job is named {quote(name, 200)}. {hint}")

    def _pass_on(self, definition: JobDefinition) -> None:
        """Give a definition to the apps that it is meant for.

        A job that an app factory defines may close over that call's app or settings. So when the
        factory runs again, the new function must not replace the old one in earlier apps.

        A factory may also define its jobs before it calls ``init_app``. The new function is then
        meant for the next app, so the latest app gets its own back when that next app appears.
        """
        name, latest = definition.name, self._latest()
        if not self._times_included:
            self._early_names.add(name)
        elif latest and name in self._early_names:
            self._originals.setdefault(name, latest.by_name[name])
        for registry in list(self._included_in):
            known = registry.by_name.get(name)
            # An earlier app still has to refuse a name that another of its jobs has.
            if registry is latest or not known or not _is_same_job(known, definition):
                registry.add(definition)


def _is_same_job(one: JobDefinition, other: JobDefinition) -> bool:
    return origin(one.handler or one.function) == origin(other.handler or other.function)


def define(
    function: Callable[..., Any],
    /,
    name: str | None = None,
    aliases: Iterable[str] = (),
    **given: Any,
) -> JobDefinition:
    """Check the decorator's arguments, and raise ``ConfigError`` if one is wrong."""
    if isinstance(function, classmethod | partialmethod | property):
        raise ConfigError(f"A {type(function).__name__} cannot be a job. {methods.ADVICE}")
    if not callable(function):
        raise ConfigError(f"@jerb.job takes its options by keyword, as in name={quote(function)}.")
    name = _name_of(function, name)
    where = f"The job {name}"
    others = [read_name(alias, f"{where}: aliases") for alias in read_list(aliases, "aliases")]
    options = Options(**read_options(given, where))
    _check_that_a_call_runs(function, where)
    check_secret_parameters(function, options.secrets, where)
    return JobDefinition(name, function, others, options, given=frozenset(given))


@cache
def define_remote(name: str) -> JobDefinition:
    """Define a job of another service. It is in no registry, so no worker here will run it."""

    def any_call(*args: Any, **kwargs: Any) -> Any: ...

    any_call.__name__ = any_call.__qualname__ = name
    return define(any_call)


def _name_of(function: Callable[..., Any], given: str | None) -> str:
    if given is None and not hasattr(function, "__name__"):
        raise ConfigError(
            f"A {type(function).__name__} object has no name to store its job under. Give it one:"
            " jerb.job(name=...)(the_object)."
        )
    return read_name(function.__name__ if given is None else given, "A job's name")


def check_secret_parameters(function: Callable[..., Any], names: Sequence[str], where: str) -> None:
    """Refuse a misspelt name in the option ``secrets``, which would leave the secret in view."""
    for name in names:
        if name not in (parameters := Parameters(function).signature.parameters):
            raise ConfigError(
                f"{where}: secrets names {name!r}, which is not a parameter of the job. It takes"
                f" {', '.join(parameters) or 'no arguments'}. For a key inside an argument, use"
                " JERB_SECRET_NAMES."
            )


def _check_that_a_call_runs(function: Callable[..., Any], where: str) -> None:
    if isinstance(function, type):
        raise ConfigError(
            f"{where} is a class, and a call would only make an instance. Decorate a function, or"
            f" an instance that has __call__: jerb.job(name=...)({function.__name__}())."
        )
    for body in (function, type(function).__call__):
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise ConfigError(
                f"{where} is a generator, which a call does not run. Take out the `yield`."
            )
