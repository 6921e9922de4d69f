"""Jerb's logger, and text made safe for a log line or a terminal."""

from __future__ import annotations

import logging

logger = logging.getLogger("flask_jerb")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes, NULs and surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs(4).split("\n")))
