"""What Jerb needs from Flask and cannot get through its public names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import Context
from typing import Any

from flask import (
    Flask,
    Request,
    appcontext_popped,
    appcontext_pushed,
    appcontext_tearing_down,
    globals,
)
from flask.ctx import AppContext

from . import private

# Pushing and popping an app context sends three signals, which is a large part of an empty job's
# cost even if they have no receivers. So when nothing listens, Jerb sets Flask's context variable
# itself. It does that only on Flask 3.1, which is the last release to have ``_cv_request``.
_app_variable: Any = hasattr(globals, "_cv_request") and getattr(globals, "_cv_app", None)
_PUSH, _POP, _TEAR_DOWN = AppContext.push, AppContext.pop, Flask.do_teardown_appcontext
#: Returns the current app context itself, or ``None``. Flask's proxy costs a microsecond a use.
app_context: Callable[[], AppContext | None] = functools.partial(
    private(globals, "_cv_app").get, None
)


def push_context(context: AppContext) -> None:
    """Do what ``context.push()`` does."""
    if appcontext_pushed.receivers or not _app_variable or type(context).push is not _PUSH:
        context.push()
    else:
        context._cv_tokens.append(_app_variable.set(context))


def in_new_app_context(app: Flask | None, function: Callable[[], Any]) -> Any:
    """Call a function in an app context of its own, and leave the caller's contexts behind.

    Popping a context would run the app's teardown functions, which may close the caller's session.
    """

    def call() -> Any:
        if app is not None:
            private(globals, "_cv_app").set(app.app_context())
        return function()

    return Context().run(call)


def has_no_teardown(app: Flask) -> bool:
    """Whether the app has neither teardown functions nor a teardown method of its own."""
    return not app.teardown_appcontext_funcs and _is_flasks(app.do_teardown_appcontext)


def _is_flasks(method: object) -> bool:
    return getattr(method, "__func__", None) is _TEAR_DOWN


def pop_context(context: AppContext, error: BaseException | None, *, idle: bool) -> None:
    """Do what ``context.pop(error)`` does.

    :param idle: Whether the caller knows that the app's teardown would do nothing.
    """
    if (
        not idle
        or appcontext_tearing_down.receivers
        or appcontext_popped.receivers
        or type(context).pop is not _POP
        or not _app_variable
        or _app_variable.get() is not context
    ):
        context.pop(error)
    else:
        _app_variable.reset(context._cv_tokens.pop())


def wrap_url_adapter(app: Flask, on_app_context: Callable[[Flask, Any], Any]) -> None:
    """Call a function for each new app context, and let it replace the context's URL adapter.

    Every new context calls ``app.create_url_adapter``. Wrapping that method costs a tenth of what
    a receiver of the ``appcontext_pushed`` signal would.
    """
    create = app.create_url_adapter

    def create_url_adapter(request: Request | None) -> Any:
        adapter = create(request)
        return on_app_context(app, adapter) if request is None else adapter

    app.create_url_adapter = create_url_adapter  # type: ignore[method-assign]


def wrap_teardown(
    app: Flask, around: Callable[[Callable[[], None], BaseException | None], None]
) -> object:
    """Have ``around(tear_down, error)`` run all of the app's ``teardown_appcontext`` functions.

    Return the app's new ``do_teardown_appcontext``, or ``None`` if it wraps a customised one.
    """
    original: Callable[..., None] = app.do_teardown_appcontext

    def do_teardown_appcontext(*args: Any) -> None:
        # The error is the last argument. After Flask 3.1, the context comes before it.
        error = args[-1] if args and isinstance(args[-1], BaseException) else None
        around(lambda: original(*args), error)

    app.do_teardown_appcontext = do_teardown_appcontext  # type: ignore[method-assign,assignment]
    return do_teardown_appcontext if _is_flasks(original) else None


def raise_ungrouped(context: AppContext, kind: type[Exception]) -> None:
    """Have ``context.pop()`` raise an error of this kind by itself, if teardown raised no other.

    After Flask 3.1, it raises the errors of teardown in an ``ExceptionGroup``, which neither
    ``except kind`` nor ``pytest.raises(kind)`` would catch.
    """
    original = context.pop

    def pop(*args: Any, **options: Any) -> None:
        try:
            original(*args, **options)
        except ExceptionGroup as group:
            if len(group.exceptions) == 1 and isinstance(group.exceptions[0], kind):
                raise group.exceptions[0] from None
            raise

    context.pop = pop  # type: ignore[method-assign]


def request_reuses_app_context() -> bool:
    """Whether the current request runs in an app context that was pushed before it began.

    Up to Flask 3.1, such a request leaves the context open, so no app teardown follows it. Later
    releases have no ``_cv_request``, and give each request a context of its own.
    """
    context = globals._cv_request.get(None) if hasattr(globals, "_cv_request") else None
    return context is not None and private(context, "_cv_tokens")[-1][1] is None


def run_last_after_requests(app: Flask, function: Callable[[BaseException | None], None]) -> None:
    """Add a request teardown function once, to run after the app's own.

    ``app.teardown_request`` refuses new functions once the app has handled a request.
    """
    functions = private(app, "teardown_request_funcs")
    if function not in functions[None]:
        # Flask calls them in reverse order. Another thread may be going through the old list.
        functions[None] = [function, *functions[None]]
