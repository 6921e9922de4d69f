"""The dashboard's Blueprint class, and helpers to declare views and inspect the request."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar, cast

from flask import Blueprint, Response, current_app, request
from flask.sansio.app import App

from ..core.state import Apps, AppState

View = TypeVar("View", bound=Callable[..., Any])

_ASSET_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Dashboard(Blueprint):
    """A blueprint that remembers which Jerb it belongs to, and the options that it was given."""

    def __init__(self, apps: Apps, read_only: bool, user: Callable[[], object] | None) -> None:
        # Not "/static", which is the app's own when there is no prefix.
        super().__init__("jerb", __package__, static_folder="static", static_url_path="/assets")
        self.apps = apps
        self.read_only = read_only
        self.user = user

    def register(self, app: App, options: dict[str, Any]) -> None:
        """Register under the first free name of jerb, jerb2 and so on, unless a name is given."""
        parent = options.get("name_prefix", "")
        names = (self.name + str(number if number > 1 else "") for number in count(1))
        free = next(name for name in names if f"{parent}.{name}".lstrip(".") not in app.blueprints)
        super().register(app, {"name": free, **options})

    def send_static_file(self, filename: str) -> Response:
        response = super().send_static_file(filename)
        # On Windows, Flask takes the type from the registry, which often calls a script plain
        # text. A browser would then refuse to run it.
        if known := _ASSET_TYPES.get(filename.rpartition(".")[2]):
            response.mimetype = known
        return response

    def get_send_file_max_age(self, filename: str | None) -> int:
        # Browsers can cache assets for a day, because each URL includes a hash of the content.
        return 86400


class Routes:
    """A decorator that collects views, because each ``jerb.dashboard()`` makes a new blueprint."""

    def __init__(self) -> None:
        self._rules: list[tuple[str, str, Callable[..., Any]]] = []

    def __call__(self, method: str, rule: str) -> Callable[[View], View]:
        def declare(view: View) -> View:
            self._rules.append((method, rule, view))
            return view

        return declare

    def add_to(self, blueprint: Blueprint) -> None:
        for method, rule, view in self._rules:
            blueprint.add_url_rule(rule, view_func=view, methods=[method])


def dashboard() -> Dashboard:
    return cast("Dashboard", current_app.blueprints[request.blueprint or ""])


def state() -> AppState:
    return dashboard().apps.current()


def view_name() -> str:
    return (request.endpoint or "").rpartition(".")[2]


def wants_json() -> bool:
    return view_name().startswith("api_") or view_name() == "health"
