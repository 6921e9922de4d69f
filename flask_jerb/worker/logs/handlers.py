"""The logging set-up of ``flask jerb worker``, which gives way to whatever the app configures.

An app may configure logging at any time, even from a job. So the worker's handler decides for each
record whether the app has a handler for it.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator
from typing import Any, Self, TextIO

from flask import Flask
from flask.logging import default_handler

from ...core.secrets import masker_for
from ...log import logger
from .context import logging_job

_FLASK_FORMAT = "[%(asctime)s] %(levelname)s in %(module)s: %(message)s"


class DefaultLevel(int):
    """A level that Jerb has given the root logger, because the app has set none.

    The class tells it from a level that the app sets later, even one with the same number.
    """

    #: The lowest level that handlers get. Records below it are only made for jobs' own logs.
    shown: int

    @classmethod
    def of(cls, level: int, shown: int) -> Self:
        default = cls(level)
        default.shown = shown
        return default


def default_level() -> DefaultLevel | None:
    """Return the root logger's level, or ``None`` if the app has chosen it.

    Python's own default is WARNING, so that counts as a choice only if the app added a handler.
    """
    root = logging.root
    if isinstance(root.level, DefaultLevel):
        return root.level
    if root.level == logging.WARNING and not any(app_handlers(root)):
        return DefaultLevel.of(root.level, shown=root.level)
    return None


def set_up(app: Flask, level: str | None) -> None:
    """Set the log levels, and show the records for which the app has no handler.

    :param level: The value of ``--log-level``, which overrides the app's level for the root logger.
    """
    root, chosen = logging.getLogger(), logging.getLevelNamesMapping()[(level or "info").upper()]
    if level or not logger.level:
        logger.setLevel(chosen)
    is_default = default_level() is not None
    if level or is_default:
        # PyMongo would log each of the store's commands, with the arguments of jobs in them.
        if not (pymongo := logging.getLogger("pymongo")).level:
            pymongo.setLevel(max(root.level, logging.INFO))
        root.setLevel(DefaultLevel.of(chosen, shown=chosen) if is_default else chosen)
    fallback = logging.lastResort = _FallbackHandler(app)
    if not root.handlers:
        # Without a handler on the root, `logging.info()` would add one with a bare format.
        root.addHandler(fallback)
        _remove_before_basic_config(fallback)
    if getattr(default_handler.formatter, "_fmt", None) == _FLASK_FORMAT:
        default_handler.setFormatter(_Formatter())
    default_handler.addFilter(_is_not_handled_by_root)


class _Formatter(logging.Formatter):
    #: The second of the latest record, and that second as text.
    _latest = -1, ""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        # Jerb's own records are masked already.
        if record.name == logger.name or (job := logging_job()) is None:
            return text
        return masker_for(job.state, job).known_only(text)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        # Jerb's own messages already name their job.
        job = None if record.name == logger.name else logging_job()
        prefix = f"{job.name} {job.id}: " if job else ""
        return f"{self._time_of(record)} {record.levelname:<7} {prefix}{record.message}"

    def _time_of(self, record: logging.LogRecord) -> str:
        """Like ``formatTime``, but format each second only once."""
        second, text = self._latest
        if second != int(record.created):
            text = self.formatTime(record, self.default_time_format)
            self._latest = int(record.created), text
        return self.default_msec_format % (text, record.msecs) if self.default_msec_format else text


class _FallbackHandler(logging.StreamHandler[TextIO]):
    """Writes a record to standard error, unless one of the app's handlers is responsible for it."""

    def __init__(self, app: Flask) -> None:
        super().__init__()
        self._app = app
        self.setFormatter(_Formatter())

    def handle(self, record: logging.LogRecord) -> bool:
        is_ours = record.name == logger.name
        source = logger if is_ours else logging.root.manager.loggerDict.get(record.name)
        if any(app_handlers(source if isinstance(source, logging.Logger) else logging.root)):
            return False
        # Reading `app.logger` would create it, and a later `dictConfig` would then disable it.
        app_logger = vars(self._app).get("logger")
        if is_ours and app_logger and (handlers := list(app_handlers(app_logger))):
            for handler in handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)
            return False
        return bool(super().handle(record))


def app_handlers(source: logging.Logger | None) -> Iterator[logging.Handler]:
    """Yield the app's handlers that the records of a logger reach."""
    while source is not None:
        for handler in source.handlers:
            # pytest adds handlers to every test, and they must not change what `drain()` stores.
            is_pytests = type(handler).__module__.startswith("_pytest.")
            if not (is_pytests or isinstance(handler, (_FallbackHandler, logging.NullHandler))):
                yield handler
        source = source.parent if source.propagate else None


def _is_not_handled_by_root(record: logging.LogRecord) -> bool:
    """Avoid double lines if Flask added its handler before the app configured the root logger."""
    if not isinstance(default_handler.formatter, _Formatter):
        return True
    on_root = list(app_handlers(logging.root))
    if not on_root or default_handler in on_root:
        return True
    reached = app_handlers(logging.getLogger(record.name))
    return not any(handler in on_root and handler.level <= record.levelno for handler in reached)


def _remove_before_basic_config(fallback: logging.Handler) -> None:
    """Keep ``basicConfig`` working, which does nothing if the root logger has a handler."""
    basic_config = logging.basicConfig

    @functools.wraps(basic_config)
    def configure(**options: Any) -> None:
        logging.root.removeHandler(fallback)
        basic_config(**options)

    logging.basicConfig = configure
