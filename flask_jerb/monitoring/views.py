"""Converts jobs, queues, workers and schedules to data for JSON, with their secrets masked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ..config.parsing import show
from ..core import labels, moved_jobs
from ..core.fleet import WorkerInfo
from ..core.job import JobData, data_of
from ..core.secrets import Call, masked_arguments, masker_for, peek_or_note
from ..core.state import AppState
from ..errors import NotFound
from ..ids import created_at
from ..management.versions import version_of
from ..masking import Masker
from ..records import CANCELLED, FAILED, FINISHED, MAX_REASON, RETRYING, RUNNING, Record
from ..schedules import ScheduleInfo, schedule_name
from . import queries, relatives, search_text, step_views
from .formatting import iso_time
from .queries import QueueInfo

#: A list does not decode arguments or results that are longer than this many characters.
MAX_LISTED_PAYLOAD = 20_000


def find(state: AppState, id: object) -> Record:
    if (job := queries.get(state, id)) is None:
        raise NotFound(f"No job has the id {show(str(id))}. It may have been removed.")
    return data_of(job).record


def basics(state: AppState, record: Record) -> dict[str, Any]:
    """Return the fields of a job that are available even if its bodies were not read."""
    job = JobData(state, record).handle()
    ended = record.at if record.status in FINISHED else None
    until = state.now() if record.status == RUNNING else ended
    return {
        "id": record.id,
        "name": record.name,
        "queue": record.queue,
        "status": job.status.value,
        "version": version_of(record),
        "priority": record.priority,
        "batch": job.batch_id,
        "worker": job.worker_id,
        "created_at": iso_time(created_at(record.id)),
        "due_at": iso_time(record.due_at),
        "started_at": iso_time(record.started_at),
        "finished_at": iso_time(ended),
        "duration": max(until - record.started_at, 0.0) if until and record.started_at else None,
    }


def summary(state: AppState, record: Record) -> dict[str, Any]:
    """Return one row of a list of jobs. If the arguments are large, they are given as ``None``."""
    if len(record.result) > MAX_LISTED_PAYLOAD:
        record = replace(record, result="")  # A row does not show it, and reading it is slow.
    job = JobData(state, record)
    if len(record.payload) > MAX_LISTED_PAYLOAD:
        unread = dict.fromkeys(("args", "kwargs", "arguments"))
        # The reason cannot be masked without the arguments, so only the exception's class is shown.
        errors = job.details.errors if record.status in (FAILED, RETRYING) else []
        return (
            _basics_and_progress(state, job, None)
            | unread
            | {"reason": errors[-1].type if errors else None}
        )
    # A worker masks errors and progress before it stores them. Release 0.1 did not mask errors, so
    # the parents are read after an error.
    masker = masker_for(state, job, read_parents=bool(job.details.errors))
    return _summary(state, job, Call.stored(record.name, record.payload), masker)


def summaries(
    state: AppState, records: Iterable[Record], search: str | None = None
) -> list[dict[str, Any]]:
    """Return the rows of a list of jobs, with their tags and the ``match`` for a search."""
    rows = []
    for record in records:
        rows.append(summary(state, record))
        if search is not None:
            its_tags = labels.tags_of(state.store, [record.id])[record.id]
            match = search_text.first_match(state, record, its_tags, search)
            rows[-1]["match"] = match._asdict() if match else None
    tags = labels.tags_of(state.store, [row["id"] for row in rows])
    return [row | {"tags": tags[row["id"]]} for row in rows]


def detail(state: AppState, record: Record) -> dict[str, Any]:
    """Return everything that is shown on the page of one job."""
    job = JobData(state, record)
    call, details = Call.stored(record.name, record.payload), job.details
    # The masker is made second, so that it knows every step that is shown.
    steps = step_views.read(job)
    masker = masker_for(state, job, read_parents=True, read_steps=True)
    parents = [*details.after, *details.after_finished]
    links, more_children = relatives.children(state.store, [record.id, record.batch])
    children = sorted(child for _, child in links)
    batch = queries.get_batch(state, record.batch)
    return _summary(state, job, call, masker) | {
        **step_views.of_job(job, steps, masker),
        "damaged": call.damaged,
        "tags": job.tags(),
        "result": masker.value(peek_or_note(record.result)),
        "meta": masker.value(peek_or_note(details.meta) or {}),
        "checkpoint": masker.value(peek_or_note(details.checkpoint)),
        "schedule": schedule_name(details.schedule) or None,
        "slot": iso_time(details.slot),
        "errors": [
            {
                "attempt": error.attempt,
                "at": iso_time(error.timestamp),
                "type": error.type,
                "message": masker.text(error.message),
                "traceback": masker.text(error.traceback),
            }
            for error in details.errors
        ],
        "batch_counts": batch.counts() if batch else None,
        "parents": relatives.listed(state, parents),
        "parent_count": len(parents),
        "children": relatives.listed(state, children),
        "child_count": len(children),
        "more_children": more_children,
    }


def queue(info: QueueInfo) -> dict[str, Any]:
    return {**vars(info), "depth": info.depth}


def worker(info: WorkerInfo) -> dict[str, Any]:
    return {
        "id": info.id,
        "host": info.host,
        "pid": info.pid,
        "pools": [{"size": p.size, "queues": p.queues, "except": p.but} for p in info.pools],
        "slots": sum(pool.size for pool in info.pools),
        "running": info.running,
        "memory": info.memory,
        "stopping": info.stopping,
        "output_blocked": info.output_blocked,
        "started_at": iso_time(info.started),
        "seen_at": iso_time(info.seen),
    }


def moved(state: AppState) -> list[dict[str, Any]]:
    """Return the jobs that workers have moved to isolated processes."""
    return [
        {"name": name, "cause": move.cause, "reason": move.reason, "at": iso_time(move.at)}
        for name, move in moved_jobs.read(state).items()
    ]


def schedule(state: AppState, info: ScheduleInfo) -> dict[str, Any]:
    call = Call(info.job, info.args, info.kwargs)
    masker = masker_for(state, call)
    plain = ("name", "source", "cron", "timezone", "description", "job", "enabled", "last_job_id")
    return {key: getattr(info, key) for key in plain} | {
        **masked_arguments(state, call, masker),
        "catch_up": info.catch_up,
        "every": info.every.total_seconds() if info.every else None,
        "start": iso_time(info.start.timestamp()) if info.start else None,
        "end": iso_time(info.end.timestamp()) if info.end else None,
        "jitter": info.jitter.total_seconds(),
        "last_at": iso_time(info.last_at.timestamp()) if info.last_at else None,
        "fired_at": iso_time(info.fired_at.timestamp()) if info.fired_at else None,
        "fired_job_id": info.fired_job_id,
        "version": info.version,
        "ended": info.ended,
        "next_at": iso_time(info.next_at.timestamp()) if info.next_at else None,
        "error": _masked_reason(masker, info.error or ""),
    }


def _basics_and_progress(state: AppState, job: JobData, masker: Masker | None) -> dict[str, Any]:
    progress = job.details.progress._asdict() if job.details.progress else None
    if progress and masker and job.details.progress_message:
        progress["message"] = masker.text(job.details.progress_message)
    return basics(state, job.record) | {"attempt": _last_attempt(job), "progress": progress}


def _last_attempt(job: JobData) -> int:
    """Include a run that was cancelled, although it does not count against the job's retries."""
    record, errors = job.record, job.details.errors
    # No error has ended the last run, and the job has not become due again since it began.
    was_running = (errors[-1].timestamp if errors else 0) < record.started_at >= record.due_at
    return job.attempt + (record.status == CANCELLED and was_running)


def _summary(state: AppState, job: JobData, call: Call, masker: Masker) -> dict[str, Any]:
    reason = {"reason": _masked_reason(masker, job.record.reason)}
    return _basics_and_progress(state, job, masker) | masked_arguments(state, call, masker) | reason


def _masked_reason(masker: Masker, line: str) -> str | None:
    """Mask a stored reason or error.

    Release 0.1 cut long texts without masking them or marking the cut. So a text of the maximum
    length may end with the start of a secret.
    """
    return masker.text(line, cut_at_end=len(line) >= MAX_REASON - 1) or None
