"""Copying into a job's own log what the app's logging lets through.

A handler of Jerb's would not learn what the filters of the app's handlers have changed or dropped,
and running those filters a second time would upset any that count or skip repeats. So the copy is
made by a last filter on each handler. An app may configure logging at any time, so the filters are
put in place when a record is made.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

from ...core.current import RunningJob
from ...core.state import AppState
from ...log import logger
from . import recording
from .context import logging_job, tag_log_records
from .handlers import DefaultLevel, app_handlers, default_level

_formatter = logging.Formatter()
_serial_numbers = itertools.count()
#: The latest lines of this thread. Several are under way at once if a filter or a handler logs.
_lines: ContextVar[tuple[_Line, ...]] = ContextVar("flask_jerb.log_lines", default=())


def start(state: AppState) -> None:
    if (wanted := state.settings.job_logs) is None:
        return
    _watch_records()
    if (level := default_level()) is not None and wanted < level:
        logging.root.setLevel(DefaultLevel.of(wanted, shown=level.shown))


@contextlib.contextmanager
def capturing(state: AppState) -> Iterator[None]:
    """Like :func:`start`, but give the loggers their levels back afterwards."""
    before = {source: source.level for source in (logging.root, logger)}
    start(state)
    if not logger.level and isinstance(level := logging.root.level, DefaultLevel):
        # Jerb's own lines are not stored, so it need not make one for each job just to drop it.
        logger.setLevel(DefaultLevel.of(level.shown, shown=level.shown))
    changed = {source: old for source, old in before.items() if source.level is not old}
    try:
        yield
    finally:
        for source, old in changed.items():
            if isinstance(source.level, DefaultLevel):
                source.setLevel(old)


def _watch_records() -> None:
    tag_log_records()
    make = logging.getLogRecordFactory()
    if hasattr(make, "captures"):
        return

    @functools.wraps(make)
    def watched(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        # `makeLogRecord` makes a record without a name. Jerb's own records are never stored, so
        # they only need the filter if they follow the root logger's level.
        if record.name and (record.name != logger.name or not logger.level):
            _put_last(logging.getLogger(record.name), _after_logger)
        return record

    watched.captures = True  # type: ignore[attr-defined]
    logging.setLogRecordFactory(watched)


def _put_last(owner: logging.Filterer, last: Callable[[logging.LogRecord], bool]) -> None:
    if not owner.filters or owner.filters[-1] is not last:
        # The list is replaced, because another thread may be going through it.
        owner.filters = [*(other for other in owner.filters if other is not last), last]


def _after_logger(record: logging.LogRecord) -> bool:
    """Is given the records that have passed their logger's level and filters."""
    source = logging.getLogger(record.name)
    level = source.getEffectiveLevel()
    # The app's handlers do not get a record that was only made for a job's log.
    is_shown = not (isinstance(level, DefaultLevel) and level <= record.levelno < level.shown)
    if source is logger or not isinstance(job := logging_job(), RunningJob):
        return is_shown
    lowest = job.state.settings.job_logs
    if lowest is None or record.levelno < lowest:
        return is_shown
    is_extra = isinstance(level, DefaultLevel) and record.levelno < logging.WARNING
    if is_extra and _is_library(record.name, job):
        return is_shown
    # The app's handlers report a message that cannot be formatted.
    with contextlib.suppress(Exception):
        line = _Line(job, record)
        if not (handlers := list(app_handlers(source))) and _reaches_root(source):
            line.keep(record)
        for handler in handlers:
            _put_last(handler, _after_handler)
            if not is_shown and record.levelno >= handler.level:
                handler.filter(record)
    return is_shown


def _after_handler(record: logging.LogRecord) -> bool:
    """Is given the records that have passed a handler's level and filters."""
    for line in _lines.get():
        if line.serial_number == getattr(record, "_jerb_line", None):
            with contextlib.suppress(Exception):
                line.keep(record)
    return True


class _Line:
    """A record on its way through the app's handlers, which is stored once if any accepts it."""

    def __init__(self, job: RunningJob, record: logging.LogRecord) -> None:
        self._job = job
        self._original = _text(record)
        self._entry_number: int | None = None
        # The record only gets a number, because filters copy records and handlers pickle them.
        self.serial_number = record._jerb_line = next(_serial_numbers)
        _lines.set((*_lines.get()[-3:], self))

    def keep(self, record: logging.LogRecord) -> None:
        text = _text(record)
        # If only some of the handlers redact the line, their version replaces the original.
        if self._entry_number is None or text != self._original:
            self._entry_number = recording.add(
                self._job, record.levelname, record.name, text, replacing=self._entry_number
            )


def _reaches_root(source: logging.Logger) -> bool:
    while source.propagate and source.parent is not None:
        source = source.parent
    return source is logging.root


def _is_library(logger_name: str, job: RunningJob) -> bool:
    """Whether a logger is named after an installed package, other than the app's or the job's."""
    if not _is_installed(package := logger_name.partition(".")[0]):
        return False
    function = job.state.find_job(job.name)
    own = job.state.app.name, job.state.app.import_name, function and function.function.__module__
    return all(package != str(name).partition(".")[0] for name in own)


@functools.lru_cache(maxsize=1024)
def _is_installed(package: str) -> bool:
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            paths = map(PurePath, spec.submodule_search_locations or [spec.origin or ""])
            return any({"site-packages", "dist-packages"} & {*path.parts} for path in paths)
    return False


def _text(record: logging.LogRecord) -> str:
    # `Formatter.format` is not used, because it would cache its traceback text on the record.
    trace = record.exc_text or (record.exc_info and _formatter.formatException(record.exc_info))
    return "\n".join(filter(None, [record.getMessage(), trace or "", record.stack_info]))
