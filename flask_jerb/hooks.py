"""The hooks that ``init_app`` installs in an app.

The app may set up its database or import Alembic before or after ``init_app``. So Jerb looks
for them again whenever the app makes an app context.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from flask import Flask, request_started

from .compat import flask_sqlalchemy, flask_sqlalchemy_lite
from .compat.flask import wrap_url_adapter
from .core.job import running
from .core.log_masking import mask_logs_of
from .core.state import AppState
from .core.step_hooks import Steps
from .core.transaction_hooks import Transactions
from .enqueue import url_root
from .integrations import alembic


def install(state: AppState, earlier: AppState | None, session: Any) -> None:
    """Install the hooks.

    :param earlier: The state that this one replaces, if ``init_app`` is called a second time. The
        hooks look up the app's current state on each use, so they are installed only once.
    :param session: What the app passed as ``session=``.
    """
    app = state.app
    mask_logs_of(state)
    state.load_steps = _load_steps
    state.drain_until = functools.partial(_drain_until, state)
    if earlier is None:
        state.track_transactions = functools.partial(_track_transactions, app, session)
        wrap_url_adapter(app, _on_app_context)
    else:
        state.track_transactions = earlier.transactions
    state.transactions(always=session is not None)
    if state.settings.imports:
        request_started.connect(_import_jobs, app)
    if state.settings.resque is not None:
        state.make_bridge = functools.partial(_resque_bridge, state)
    _find_extensions(state)


def _drain_until(state: AppState, done: Callable[[], bool], advance: float) -> None:
    from .worker.drain import drain

    if not done():
        drain(state, max(advance, 0.0), raise_errors=False, until=done)


@functools.cache
def _load_steps() -> Steps:
    from . import steps

    return steps


def _resque_bridge(state: AppState, worker_id: str, free_slots: Callable[[str], int]) -> Any:
    from .integrations.resque import Bridge

    return Bridge(state, worker_id, free_slots)


def _track_transactions(app: Flask, session: Any, always: bool) -> Transactions | None:
    if not (always or flask_sqlalchemy.find(app) or flask_sqlalchemy_lite.find(app)):
        return None
    # Imported here, so that an app without a database does not pay for importing SQLAlchemy's ORM.
    from .enqueue.transactions import sources
    from .enqueue.transactions.session import SessionTracker

    return SessionTracker(app, sources.find(app, session))


def _on_app_context(app: Flask, adapter: Any) -> Any:
    """Return the URL adapter for a new app context, given the one that Flask has made."""
    state: AppState = app.extensions["jerb"]
    # This runs for each job, and most apps have neither of the two.
    if "sqlalchemy" in app.extensions or "alembic" in sys.modules:
        _find_extensions(state)
    if adapter is None and (job := running.get()) and job.state is state:
        return url_root.adapter_for(job)
    return adapter


def _find_extensions(state: AppState) -> None:
    state.transactions()
    protect_tables_from_alembic()


def protect_tables_from_alembic() -> None:
    """Releases of Alembic before 1.18 load no plugins, so Jerb has to notice them."""
    if "alembic" in sys.modules:
        alembic.protect_tables()


def _import_jobs(app: Flask) -> None:
    """Import ``JERB_IMPORTS`` at the first request. During ``init_app`` the app is unfinished."""
    app.extensions["jerb"].import_jobs()
    request_started.disconnect(_import_jobs, app)
