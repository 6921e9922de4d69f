"""The job functions of a ``Jerb``, a collection or an app, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partialmethod
from typing import Any, NamedTuple

from ..codec import Codec
from ..codec.annotations import Parameters
from ..config.options import Options, read_options
from ..config.parsing import read_list, read_name
from ..config.settings import ScheduleSetting
from ..errors import ConfigError, NotFound
from ..log import quote
from . import methods
from .audience import Audience, Recipient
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
    #: The names of the options that were given. ``JERB_DEFAULTS`` supplies the others.
    given: frozenset[str] = frozenset()
    #: The ``JobFunction`` that the decorator returned.
    decorated: Any = None
    #: If this job calls another job's ``on_failure`` handler, that function.
    handler: Callable[..., Any] | None = None


class DeclaredSchedule(NamedTuple):
    """A schedule that ``@jerb.cron`` or ``@jerb.every`` has declared."""

    setting: ScheduleSetting
    function: Callable[..., Any]
    #: The file and line of the decorator, and the number of the latest app when it ran.
    place: str
    app_number: int


class Registry(Recipient):
    """Jobs by name, with their schedules, their middleware and the types that they can take.

    A ``Jerb`` and each collection have a registry. So does each app, and that one includes the
    others. Look jobs up in the app's, which is ``AppState.registry``.
    """

    def __init__(self, prefix: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        #: A collection's name and a dot, and the options that it gives its jobs.
        self.prefix, self.defaults = prefix, defaults or {}
        self.audience: Audience[Registry] = Audience(self)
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

    def include(self, other: Registry) -> None:
        """Add what the other registry has for this app, and what it gets later."""
        other.audience.add(self)

    def add_remote(self, name: str) -> None:
        if name not in self.remote_names:
            self.audience.declare(
                ("remote", name), lambda registry: registry.remote_names.add(name), for_all=True
            )

    def register_type(
        self, cls: type, dump: Callable[[Any], Any], load: Callable[[Any], Any]
    ) -> None:
        # A factory may define the class anew on each call, so it is known by its name.
        name = (cls.__module__, cls.__qualname__) if isinstance(cls, type) else None
        self.audience.declare(
            ("type", name), lambda registry: registry.codec.register_type(cls, dump, load)
        )

    def add_schedule(self, name: str, schedule: DeclaredSchedule) -> None:
        self.audience.declare(
            ("schedule", name), lambda registry: registry._schedules.update({name: schedule})
        )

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
        new = Registration(function, self.audience.app_number())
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
            new = Registration(handler, self.audience.app_number())
            old = self._registrations.get(name)
            if old and old.app_number == new.app_number and new.conflicts_with(old):
                raise _set_twice(name, old.place, new.place)
            self._registrations[name] = new
        # With the origin in the key, an earlier app still refuses a name that another job has.
        self.audience.declare(
            ("job", name, origin(handler or definition.function)),
            lambda registry: registry._put(definition),
            for_all=handler is None,
        )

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
