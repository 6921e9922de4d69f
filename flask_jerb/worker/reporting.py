"""The signal and the log line that go with each outcome."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask

from .. import signals
from ..client.current import running
from ..client.insight.calls import Call
from ..client.insight.wording import span
from ..client.job import Job
from ..errors import JobInterrupted, Snooze
from ..log import logger, printable
from ..policy import outcomes
from ..records import BLOCKED, CANCELLED, FAILED, SUCCEEDED, Change, Record

_warned_of: dict[str, float] = {}


def announce(job: Job[Any], outcome: Change, error: BaseException | None) -> None:
    status = outcome.status
    if status == SUCCEEDED:
        level = logging.WARNING if outcome.reason else logging.INFO
        if not signals.job_succeeded.receivers and not logger.isEnabledFor(level):
            return
    ended = job.after(outcome)
    app, record = job.runtime.app, ended.record
    took = span(job.runtime.clock.estimate() - record.started_at)
    if status == SUCCEEDED:
        lost = f", but its result was not stored: {record.reason}" if record.reason else ""
        _log(level, ended, f"succeeded in {took}{lost}")
        signals.job_succeeded.notify(app, job=ended)
    elif status == CANCELLED:
        _log(logging.WARNING, ended, f"cancelled. {record.reason}")
        signals.job_cancelled.notify(app, job=ended)
    elif status == BLOCKED or error is None:
        _log(logging.DEBUG, ended, f"is held back. {record.reason}")
    elif type(error) is JobInterrupted:
        _log(logging.INFO, ended, f"was stopped after {took}. {error}")
    elif isinstance(error, Snooze):
        _log(logging.INFO, ended, f"snoozed for {span(error.seconds)}")
    elif status == FAILED:
        trace = ended.errors[-1].traceback.rstrip()
        text = f"failed on attempt {ended.attempt} in {took}: {record.reason}"
        _log(logging.ERROR, ended, f"{text}\n{trace}" if trace else text)
        signals.job_failed.notify(app, job=ended, error=error)
    else:
        wait = span(record.due_at - ended.errors[-1].timestamp)
        text = f"will retry in {wait}, after attempt {ended.attempt}: {record.reason}"
        _log(logging.WARNING, ended, text)
        signals.job_retrying.notify(app, job=ended, error=error)


@contextmanager
def app_context(app: Flask) -> Iterator[None]:
    """For receivers outside a job. A teardown function that raises must not undo our own work."""
    context = app.app_context()
    context.push()
    try:
        yield
    finally:
        try:
            context.pop()
        except Exception:
            logger.exception("A teardown function raised")


def notify(app: Flask, signal: signals.Signal) -> None:
    """Send one of the worker's own signals."""
    with app_context(app):
        signal.notify(app)


def unknown(record: Record, now: float) -> Change:
    """A newer worker may know the job, so it waits."""
    if time.monotonic() >= _warned_of.get(record.name, 0):
        _warned_of[record.name] = time.monotonic() + 60
        logger.warning(
            "This worker knows no job named %s, and leaves it for one that does. If the app does"
            " not import its module, add that to JERB_IMPORTS.",
            printable(record.name),
        )
    return outcomes.postponed(record, now, "The last worker to see this job did not know its name")


def tag_log_records() -> None:
    """Give every log record ``jerb_id``, ``jerb_name`` and ``jerb_attempt``; None outside a job."""
    make = logging.getLogRecordFactory()
    if getattr(make, "tags_jobs", False):
        return

    def tagged(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        job = running.get()
        record.jerb_id = job and job.id
        record.jerb_name = job and job.name
        record.jerb_attempt = job and job.attempt
        return record

    tagged.tags_jobs = True  # type: ignore[attr-defined]
    logging.setLogRecordFactory(tagged)


def _log(level: int, job: Job[Any], text: str) -> None:
    if job.record.reason and logger.isEnabledFor(level):
        text = Call(job.runtime, job.record).masker.text(text)
    logger.log(level, "%s %s %s", job.name, job.id, text)
