"""Flask's current app context, without the microsecond that each use of a proxy costs."""

from __future__ import annotations

from collections.abc import Callable

from flask import has_app_context
from flask.ctx import AppContext
from flask.globals import app_ctx


def app_context() -> AppContext | None:
    return _unwrap() if has_app_context() else None


_unwrap: Callable[[], AppContext] = app_ctx._get_current_object  # type: ignore[attr-defined]
