"""``Jobs``: a named collection of jobs, which a plugin can define without a ``Jerb`` or an app."""

from __future__ import annotations

from typing import Unpack

from flask import Flask

from .config.options import JobOptions, read_options
from .config.parsing import read_name
from .core.registry import Registry
from .core.state import Apps, AppState
from .declaring import Declarations
from .errors import ConfigError


class Jobs(Declarations):
    """A collection of jobs and schedules, which is to :class:`Jerb` what a blueprint is to an app.

    An app has the collection's jobs, schedules and types only if :meth:`init_app` was called.

    :param name: The names of the collection's jobs and schedules start with this and a dot.
    :param defaults: Options for all of its jobs, such as ``queue``. A decorator overrides them.
    """

    def __init__(self, name: str, **defaults: Unpack[JobOptions]) -> None:
        #: The collection's name.
        self.name = read_name(name, "A collection's name")
        owner = f"the collection {self.name!r}"
        read_options(defaults, f"The collection {self.name!r}")
        apps = Apps(owner, f"jerb.init_app(app) and init_app(app) of {owner}")
        super().__init__(apps, Registry(f"{self.name}.", defaults))

    def init_app(self, app: Flask) -> None:
        """Add the collection to an app, before or after :meth:`Jerb.init_app`.

        :param app: The Flask app.
        :raise ConfigError: The app has another collection of this name, or a job of the same name.
        """
        if collections_of(app).setdefault(self.name, self) is not self:
            raise ConfigError(
                f"The app {app.name!r} already has another collection named {self.name!r}."
            )
        if (state := app.extensions.get("jerb")) is not None:
            attach(self, state)

    def __repr__(self) -> str:
        return f"<Jobs {self.name}>"


def collections_of(app: Flask) -> dict[str, Jobs]:
    """The app's collections by name. They are kept on the app, which may have no ``Jerb`` yet."""
    collections: dict[str, Jobs] = app.extensions.setdefault("jerb.collections", {})
    return collections


def attach(collection: Jobs, state: AppState) -> None:
    """Give an app the collection's present and future jobs."""
    collection._registry.add_app(state.registry)
    collection._apps.include(state)
