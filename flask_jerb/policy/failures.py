"""An exception, however large or odd, as a short record that any store can hold."""

from __future__ import annotations

import traceback
from pathlib import Path

from ..details import Failure
from ..log import printable, printable_lines
from ..records import MAX_REASON

MAX_MESSAGE = 2_000
MAX_TRACEBACK = 10_000
_WORKER = str(Path(__file__).parents[1] / "worker")


def describe(error: BaseException, attempt: int, now: float) -> Failure:
    try:
        message = str(error)
    except BaseException:
        message = "(its __str__ raised)"
    name = _fit(type(error).__name__, 100)
    return Failure(attempt, now, name, _fit(message, MAX_MESSAGE), _traceback(error))


def reason(text: str) -> str:
    """One line that fits a record's ``reason``."""
    return _shorten(printable(text[: MAX_REASON + 1].partition("\n")[0]), MAX_REASON)


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    if frames is None:
        return ""
    while frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_WORKER):
        frames = frames.tb_next
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except BaseException:
        parts = traceback.format_tb(frames)
    return _fit("".join(_shorten(part, MAX_MESSAGE) for part in parts), MAX_TRACEBACK)


def _fit(text: str, limit: int) -> str:
    return _shorten(printable_lines(_shorten(text, limit)), limit)


def _shorten(text: str, limit: int) -> str:
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"
