"""A job's steps, and what it waits for, as data for JSON with secrets masked."""

from __future__ import annotations

from typing import Any

from ..core import outcomes, step_log
from ..core.job import JobData
from ..core.secrets import peek_or_note
from ..core.step_log import StepEntry
from ..errors import DecodeError
from ..masking import MASK, Masker
from ..steps import caught_errors
from .formatting import iso_time

#: Only this many of the latest steps are shown, and no result that is longer than this.
MAX_STEPS, MAX_RESULT = 200, 20_000
_MAX_AWAITED_JOBS = 50


def read(job: JobData) -> list[StepEntry]:
    try:
        return step_log.finished(job.state.store, job.record, job.details)
    except DecodeError:
        return []  # The job's error says that they are damaged.


def of_job(job: JobData, steps: list[StepEntry], masker: Masker) -> dict[str, Any]:
    return {
        "steps": [
            {
                "name": masker.text(step.name),
                "kind": step.kind,
                "result": _result(step, masker),
                "error": step.error and masker.text(caught_errors.summary(step.error)),
                "started_at": iso_time(step.started_at),
                "finished_at": iso_time(step.finished_at),
                "duration": max(step.finished_at - step.started_at, 0.0),
            }
            for step in steps[-MAX_STEPS:]
        ],
        "step_count": len(steps),
        "waiting": _waiting(job, masker),
    }


def _result(step: StepEntry, masker: Masker) -> Any:
    if len(step.result) > MAX_RESULT:
        return "(too large to show)"
    result = peek_or_note(step.result)
    return MASK if masker.names_a_secret(step.name, result) else masker.value(result)


def _waiting(job: JobData, masker: Masker) -> dict[str, Any] | None:
    if (waiting := job.details.waiting) is None or not outcomes.is_waiting(job.record):
        return None
    return {
        "sleep": masker.text(waiting.sleep) or None,
        "event": masker.text(waiting.event) or None,
        "jobs": waiting.jobs[:_MAX_AWAITED_JOBS],
        "until": iso_time(waiting.until),
    }
