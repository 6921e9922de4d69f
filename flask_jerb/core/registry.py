"""The jobs, schedules, middleware and types of a ``Jerb``, a collection or an app.

What is declared on a ``Jerb`` or a collection is for all its apps. An app factory declares the same
things again on each call, and they may close over that call's app or settings. So each app keeps
the version that was declared for it. ``Registry.declare`` applies this rule to every declaration.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, partialmethod
from typing import Any, NamedTuple
from weakref import WeakSet

from ..codec import Codec
from ..codec.annotations import Parameters
from ..config.options import Options, read_options
from ..config.parsing import read_list, read_name
from ..config.settings import ScheduleSetting
from ..errors import ConfigError, NotFound
from ..log import quote
from . import methods
from .redefinition import Registration, calling_place, location, origin

#: A function that puts one job, schedule, middleware or type into a registry.
Declaration = Callable[["Registry"], object]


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
    #: The names of the options that were given. ``JERB_DEFAULTS`` supplies the others.
    given: frozenset[str] = frozenset()
    #: The ``JobFunction`` that the decorator returned.
    decorated: Any = None
    #: If this job calls another job's ``on_failure`` handler, that function.
    handler: Callable[..., Any] | None = None
    #: The namespace of the class in whose body the function was decorated. See ``methods``.
    class_body: Mapping[str, Any] = field(default_factory=dict, repr=False)


class DeclaredSchedule(NamedTuple):
    """A schedule that ``@jerb.cron`` or ``@jerb.every`` has declared."""

    setting: ScheduleSetting
    function: Callable[..., Any]
    #: The file and line of the decorator, and how many apps there were when it ran.
    place: str
    app_count: int


class Registry:
    """Jobs by name, with their schedules, their middleware and the types that they can take.

    A ``Jerb`` and each collection have a registry. So does each app, and that one includes the
    others. Look jobs up in the app's, which is ``AppState.registry``.
    """

    def __init__(self, prefix: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        #: A collection's name and a dot, and the options that it gives its jobs.
        self.prefix, self.defaults = prefix, defaults or {}
        self._registrations: dict[str, Registration] = {}
        #: Knows the types that ``register_type`` has added.
        self.codec = Codec()
        self.by_name: dict[str, JobDefinition] = {}
        self.by_name_or_alias: dict[str, JobDefinition] = {}
        self._schedules: dict[str, DeclaredSchedule] = {}
        #: The receivers of ``job_running`` that apply here. The signal holds them only weakly.
        self.middleware: dict[Hashable, object] = {}
        #: The names that ``Jerb.remote`` was given. The settings may name these jobs too.
        self.remote_names: set[str] = set()
        #: The version of each declaration that applies here, by its key.
        self.declarations: dict[Hashable, Declaration] = {}
        #: Counts the declarations received, so that an app can tell when to look at them again.
        self.version = 0
        # The apps' registries. The set is weak because a test suite makes a new app for each test.
        self._apps: WeakSet[Registry] = WeakSet()
        self._latest_app: Registry | None = None
        #: How many apps have included this registry. It differs in each call of an app factory.
        self.app_count = 0
        # The key, and the file and line, of everything that was declared before the first app.
        self._early: set[tuple[Hashable, str]] = set()
        # The latest app's own versions of those, if they were declared again. See `declare`.
        self._originals: dict[Hashable, Declaration] = {}

    def add_app(self, app: Registry) -> None:
        """Give an app's registry all that has been declared here, and all that will be."""
        if app in self._apps:
            return
        app.receive(self.declarations)
        if self._latest_app is not None:
            self._latest_app.receive(self._originals)
        self._latest_app, self._originals = app, {}
        self._apps.add(app)
        self.app_count += 1

    def declare(self, key: Hashable, declaration: Declaration) -> None:
        """Give a declaration to the latest app, to later ones, and to any that has no version yet.

        :param key: Identifies what is declared. A new version has the same key as the old one.
        """
        self.receive({key: declaration})
        latest = self._latest_app
        # A factory may declare before it calls `init_app`. The new version is then meant for the
        # next app, so the latest app gets its own back when that next app appears.
        if latest is None:
            self._early.add((key, calling_place()))
        elif (key, calling_place()) in self._early:
            self._originals.setdefault(key, latest.declarations[key])
        for app in list(self._apps):
            if app is latest or key not in app.declarations:
                app.receive({key: declaration})

    def receive(self, declarations: Mapping[Hashable, Declaration]) -> None:
        """Apply declarations to this registry alone, in place of the versions that it has."""
        for key, declaration in list(declarations.items()):
            declaration(self)
            self.declarations[key] = declaration
            self.version += 1

    def add_remote(self, name: str) -> None:
        if name not in self.remote_names:
            self.declare(("remote", name), lambda registry: registry.remote_names.add(name))

    def register_type(
        self, cls: type, dump: Callable[[Any], Any], load: Callable[[Any], Any]
    ) -> None:
        # A factory may define the class anew on each call, so it is known by its name.
        name = (cls.__module__, cls.__qualname__) if isinstance(cls, type) else None
        self.declare(("type", name), lambda registry: registry.codec.register_type(cls, dump, load))

    def add_schedule(self, name: str, new: DeclaredSchedule) -> None:
        self.declare(("schedule", name), lambda registry: registry._schedules.update({name: new}))

    def schedules(self) -> dict[str, DeclaredSchedule]:
        """The schedules by name. A job that is defined again leaves its old schedules behind."""
        return {
            name: schedule
            for name, schedule in list(self._schedules.items())
            if (job := self.by_name.get(schedule.setting.job)) and job.function is schedule.function
        }

    def define(self, function: Callable[..., Any], /, **given: Any) -> JobDefinition:
        """Add a function as a job, with this registry's prefix and default options."""
        options = {**self.defaults, **given}
        if self.prefix and callable(function):
            options["name"] = self.prefix + _name_of(function, given.get("name"))
        if isinstance(given.get("meta"), Mapping):
            options["meta"] = {**self.defaults.get("meta", {}), **given["meta"]}
        definition = define(function, **options)
        new = Registration(function, self.app_count)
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
        name, handler = definition.name, definition.handler
        if handler is not None:
            new = Registration(handler, self.app_count)
            old = self._registrations.get(name)
            if old and old.app_count == new.app_count and new.conflicts_with(old):
                raise _set_twice(name, old.place, new.place)
            self._registrations[name] = new
        # A different function with the same name gets another key. It therefore reaches every app,
        # and each of them can refuse the clash.
        key = ("job", name, origin(handler or definition.function))
        self.declare(key, lambda registry: registry._put(definition))

    def _put(self, definition: JobDefinition) -> None:
        names, function = (definition.name, *definition.aliases), definition.function
        for name in names:
            other = self.by_name_or_alias.get(name)
            new, old = definition.handler, other and other.handler
            if new and old and origin(new) != origin(old):
                raise _set_twice(name, location(old), location(new))
            if other is not None and origin(other.function) != origin(function):
                raise ConfigError(
                    f"The job name {name!r} is used by both {location(other.function)} and"
                    f" {location(function)}. Give one of them another: @jerb.job(name=...)."
                )
        self.by_name[definition.name] = definition
        self.by_name_or_alias.update(dict.fromkeys(names, definition))

    def has_job_or_handler(self, name: str) -> bool:
        """Whether this is the name or alias of one of these jobs, or of its failure handler."""
        return name.removesuffix(".on_failure") in self.by_name_or_alias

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


def _set_twice(name: str, first: str, second: str) -> ConfigError:
    return ConfigError(
        f"{name} is set twice, by {first} and {second}. A job has one handler, which can call"
        " others."
    )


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
            f"The {type(function).__name__} object has no name to store its job under. Give it one:"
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
