"""What Jerb needs from Click and cannot get through its public names."""

from __future__ import annotations

import inspect
import sys
import traceback

import click


def command_error() -> BaseException | None:
    """Return the error of the command whose context Click is closing now, if there is one.

    Before 8.3, Click does not pass that error to the app context that it closes. And from 8.2 on,
    ``ctx.exit(code)`` closes the context first, and raises ``Exit`` only afterwards.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is click.Context.exit.__code__:
            return click.exceptions.Exit(frame.f_locals["code"])
    error = sys.exception()
    if error is None or error.__traceback__ is None:
        return None
    # A traceback starts at the frame that is handling its error. Any other frame than Click's is
    # in an `except` block of the app, which says nothing about how the command ends.
    return error if error.__traceback__.tb_frame.f_globals is vars(click.core) else None
