"""Masks the records of Jerb's logger, with their tracebacks, before any handler sees them."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Final
from weakref import WeakSet

from ..log import logger
from ..masking import Masker
from .job import running
from .secrets import masker_for

if TYPE_CHECKING:
    from .state import AppState

#: Pass this as ``extra`` with a message that is masked already, to save doing it twice.
ALREADY_MASKED: Final = {"jerb_masked": True}

_states: WeakSet[AppState] = WeakSet()
_chosen: ContextVar[Masker | None] = ContextVar("flask_jerb.masker", default=None)


def mask_logs_of(state: AppState) -> None:
    _states.add(state)
    logger.addFilter(_mask_record)


@contextmanager
def logging_with(masker: Masker) -> Iterator[None]:
    """Use this masker for the block's log records, for example to mask a schedule's arguments."""
    token = _chosen.set(masker)
    try:
        yield
    finally:
        _chosen.reset(token)


def current_masker() -> Masker:
    """Return the masker from :func:`logging_with`, or the running job's, or a general one."""
    if masker := _chosen.get():
        return masker
    if job := running.get():
        return masker_for(job.state, job)
    # A worker logs mostly outside an app context, so use the settings of every app.
    states = list(_states)
    names = [name for state in states for name in state.settings.secret_names]
    return Masker(names, *map(masker_for, states))


def _mask_record(record: logging.LogRecord) -> bool:
    if hasattr(record, "jerb_masked"):
        return True
    masker, message = current_masker(), record.getMessage()
    # A record without secrets keeps its template and its exception, which error trackers use.
    if (masked := masker.text(message)) != message:
        record.msg, record.args = masked, ()
    if record.exc_info:
        trace = "".join(traceback.format_exception(*record.exc_info)).rstrip("\n")
        if (masked := masker.text(trace)) != trace:
            # Remove the exception, or a handler could format it again, without masking.
            record.exc_info, record.exc_text = None, masked
    return True
