"""A job's log lines, as the command line, the API and the dashboard show them."""

from __future__ import annotations

from typing import Any

from ..config.parsing import read_int
from ..core import job_logs
from ..core.job import JobData
from ..core.secrets import masker_for
from ..core.state import AppState
from ..records import FINISHED, Record
from .formatting import iso_time


def page(state: AppState, record: Record, cursor: object = None) -> dict[str, Any]:
    """Return the job's ``logs``, and a ``next_cursor`` for later lines unless it has finished.

    :param record: Read before this call, so that no line of a finished job is missed.
    :param cursor: The ``next_cursor`` of an earlier call.
    """
    start = 0 if cursor is None else read_int(cursor, "cursor", most=2**53)
    entries = list(job_logs.read(state.store, record.id, start))
    lines = []
    if entries:
        # Lines were masked when they were logged, but a result may have revealed more secrets.
        masker = masker_for(state, JobData(state, record), read_parents=True, read_steps=True)
        lines = [
            vars(line) | {"at": iso_time(line.at.timestamp()), "message": masker.text(line.message)}
            for line in map(job_logs.to_line, entries)
        ]
        start = entries[-1].number + 1
    return {"logs": lines, "next_cursor": None if record.status in FINISHED else str(start)}
