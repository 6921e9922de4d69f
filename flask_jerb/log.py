"""Jerb's logger, and functions that make untrusted text safe for a log or a terminal."""

from __future__ import annotations

import logging

logger = logging.getLogger("flask_jerb")


class _NeverDisabled(type(logger)):  # type: ignore[misc]
    """By default, ``dictConfig`` and ``fileConfig`` disable every logger that exists already.

    That would hide all of a worker's errors. An app can still silence Jerb by setting a level.
    """

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, False if name == "disabled" else value)


logger.__class__ = _NeverDisabled


def printable(text: str) -> str:
    """Replace line breaks, terminal escapes, NULs and surrogates with backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """Like :func:`printable`, but keep newlines and turn tabs into spaces."""
    if text.replace("\n", "").isprintable():
        return text
    return "\n".join(map(printable, text.expandtabs(4).split("\n")))


def abbreviate(text: str, limit: int) -> str:
    """Shorten a text for an error message that will only be masked later.

    A secret that is cut in the middle can no longer be recognised. So the text is cut between
    words, and the cut is marked, which lets the masker find the first words of a longer secret.
    """
    if len(text) <= limit:
        return text
    whole_words = text[: limit + 1].rpartition(" ")[0]
    return f"{whole_words} ...".lstrip()


def quote(value: object, limit: int = 80) -> str:
    """Return the ``repr`` of a value for an error message, shortened by :func:`abbreviate`."""
    return abbreviate(repr(value), limit)
