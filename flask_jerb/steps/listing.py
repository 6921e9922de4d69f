"""``job.steps``."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from ..codec import peek
from ..core import step_log
from ..core.job import JobData, read_through_outage, running
from ..core.secrets import JobWithSecrets
from ..core.step_hooks import Step
from ..core.step_log import StepEntry
from ..errors import DecodeError
from . import caught_errors, job_results
from .values import Values


def list_steps(job: JobData) -> list[Step]:
    store, values = job.state.store, Values(job.state)

    def read() -> list[StepEntry]:
        # The caller's copy of the record may be older than the steps, or than their forgetting.
        records = store.get([job.id])
        return [
            s for r in records for s in step_log.finished(store, r, JobData(job.state, r).details)
        ]

    def result(step: StepEntry) -> Any:
        try:
            if step.job_names is not None:
                return job_results.decode(job.state, step)
            return values.decode(step.result)
        except DecodeError:
            return peek(step.result)

    steps = read_through_outage(read)
    if isinstance(reader := running.get(), JobWithSecrets) and reader.id != job.id:
        for step in steps:
            reader.add_secrets_of(step)
    return [
        Step(
            step.name,
            step.kind,
            result(step),
            caught_errors.summary(step.error) if step.error else None,
            datetime.fromtimestamp(step.started_at, UTC),
            datetime.fromtimestamp(step.finished_at, UTC),
        )
        for step in steps
    ]
