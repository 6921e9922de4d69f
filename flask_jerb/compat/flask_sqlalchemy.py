"""What Jerb needs from Flask-SQLAlchemy and cannot get through its public names."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from flask import Flask

from . import private
from .flask import app_context

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.orm import Session

_CALLBACK = "jerb_on_new_session"


def find(app: Flask) -> Any:
    """The app's ``db``. It is ``None`` if another extension has registered under the same key."""
    db, module = app.extensions.get("sqlalchemy"), sys.modules.get("flask_sqlalchemy")
    return db if module is not None and isinstance(db, module.SQLAlchemy) else None


def engines(app: Flask) -> Mapping[str | None, Engine]:
    """The app's engines, by bind key.

    The public ``db.engines`` needs an app context, and ending one would run the app's teardown
    functions.
    """
    if (db := find(app)) is None:
        return {}
    # A test fixture may have put connections in place of the engines.
    return {key: bind.engine for key, bind in private(db, "_app_engines")[app].items()}


def on_new_session(db: Any, callback: Callable[[Session], None]) -> Callable[[], object] | None:
    """Have the current app context's session passed to ``callback`` as soon as it is created.

    Return a function that cancels this. Return ``None`` instead if the app has replaced
    ``db.session`` or its scope, because a session may then not belong to an app context.
    """
    sessions: Any = getattr(db.session, "registry", None)
    if type(getattr(sessions, "createfunc", None)) is not _AnnouncingFactory:
        from flask_sqlalchemy import session

        default_scope = private(session, "_app_ctx_id")
        if getattr(sessions, "scopefunc", None) is not default_scope:
            return None
        sessions.createfunc = _AnnouncingFactory(sessions.createfunc)
    attributes = vars(app_context())
    attributes[_CALLBACK] = callback
    return functools.partial(attributes.pop, _CALLBACK, None)


class _AnnouncingFactory:
    """Wraps a session factory, because SQLAlchemy has no event for a new session."""

    def __init__(self, create: Callable[[], Session]) -> None:
        self._create = create

    def __call__(self) -> Session:
        session = self._create()
        if (callback := vars(app_context()).pop(_CALLBACK, None)) is not None:
            callback(session)
        return session
