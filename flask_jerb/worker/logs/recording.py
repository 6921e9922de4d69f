"""Holding the lines that running jobs have logged, and writing them for many jobs at once."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from ...chunking import chunks
from ...core import job_logs
from ...core.current import RunningJob
from ...core.job_logs import KEPT_LINES, MAX_LINE
from ...core.outages import ErrorSuppressor, is_outage
from ...core.state import AppState
from ...ids import created_at
from ...log import logger, printable, printable_lines
from ...masking import shorten
from ...stores import Entry

#: Seconds between writes of the lines of running jobs.
_INTERVAL = 0.5
_JOBS_PER_WRITE = 50


class _RunLog:
    """The lines of one run that the store has not confirmed.

    A line stays here while it is being written, so that the run's last write never depends on an
    earlier one that is still under way. Writing an entry twice is harmless.
    """

    def __init__(self, job: RunningJob) -> None:
        self.head: list[Entry] = []
        # With the one extra line, a run that overflows is sure to be trimmed and to get the note.
        self.tail: deque[Entry] = deque(maxlen=KEPT_LINES + 1)
        self.count = self.count_at_trim = self.last_number = self.written_number = 0
        #: The lines up to this number have been masked a second time.
        self._masked_number = 0
        job.log = self
        #: How often a line has been replaced, which a write that is under way may have missed.
        self.revision = 0
        #: Retries and snoozes move the due time. Earlier runs may have left lines in the store.
        self.may_have_run = job.attempt > 1 or job.record.due_at > created_at(job.id) + 0.01

    def replace(self, entry: Entry) -> None:
        for lines in (self.tail, self.head):
            for index in reversed(range(len(lines))):
                if lines[index].number == entry.number:
                    lines[index] = entry
                    self.revision += 1
                    self.written_number = min(self.written_number, entry.number - 1)
                    return

    def mask_new_lines(self, job: RunningJob) -> None:
        start, self._masked_number = self._masked_number, self.last_number
        if start == self.last_number:
            return
        for entry in [entry for entry in (*self.head, *self.tail) if entry.number > start]:
            line = job_logs.to_line(entry)
            if (text := job.masker().known_only(line.message)) != line.message:
                fields = line.attempt, line.level, line.logger, shorten(text, MAX_LINE)
                self.replace(job_logs.to_entry(job.id, entry.number, *fields))

    def unwritten(self) -> list[Entry]:
        written = self.written_number
        return [entry for entry in (*self.head, *self.tail) if entry.number > written]

    def needs_trim(self, *, ended: bool) -> bool:
        may_be_long = self.may_have_run or self.count > 2 * KEPT_LINES
        return may_be_long and (ended or self.count - self.count_at_trim >= KEPT_LINES)


#: Only the jobs that have logged something are here.
_logs: WeakKeyDictionary[RunningJob, _RunLog] = WeakKeyDictionary()


def add(
    job: RunningJob, level: str, logger_name: str, text: str, *, replacing: int | None = None
) -> int:
    """Add a line, or replace the one with the given number. Return the line's number."""
    log = _logs.get(job) or _logs.setdefault(job, _RunLog(job))
    # The text is masked now, because a secret cannot be recognised once it has been cut.
    text = shorten(printable_lines(job.masker().excerpt(text, MAX_LINE)), MAX_LINE)
    names = [shorten(printable(str(name)), 200) for name in (level, logger_name)]
    # Time that drain() has skipped is left out, so that the numbers of a later drain() are higher.
    now = int((job.state.clock.estimate() - job.state.clock.skipped) * 1e6)
    number = replacing or max(now, log.last_number + 1)
    entry = job_logs.to_entry(job.id, number, job.attempt, names[0], names[1], text)
    if replacing:
        log.replace(entry)
    else:
        log.last_number = number
        log.count += 1
        (log.head if log.count <= KEPT_LINES else log.tail).append(entry)
    return number


def write_last_lines(state: AppState, jobs: Iterable[RunningJob]) -> None:
    """Complete the logs of runs that have ended. Call this before writing their outcomes.

    This raises only in an outage, and may then be called again.
    """
    if _logs and (logged := [(job, log) for job in jobs if (log := _logs.get(job))]):
        _write(state, logged, ended=True)
        for job, _ in logged:
            _logs.pop(job, None)


def write_for_other_process(state: AppState, lines: Sequence[Entry], token: str) -> None:
    """Like :func:`write_last_lines`, for the unwritten lines of one run in another process."""
    with _giving_up_on_errors(1):
        if lines and state.store.missing_additions() is None:
            state.store.append_entries(lines, {lines[0].job: token})
            job_logs.trim(state.store, lines[0].job, token)


@contextlib.contextmanager
def writing_regularly(state: AppState) -> Iterator[None]:
    """Write the lines of running jobs from a background thread."""
    closed, outages = threading.Event(), ErrorSuppressor(quiet=True)

    def keep_writing() -> None:
        while not closed.wait(_INTERVAL):
            with outages:
                _write_running(state)

    if state.settings.job_logs is not None:
        threading.Thread(target=keep_writing, name="jerb-job-logs", daemon=True).start()
    try:
        yield
    finally:
        closed.set()


def _write_running(state: AppState) -> None:
    # Unlike iterating over the dictionary, `keyrefs` is safe while other threads add to it.
    jobs = [job for ref in _logs.keyrefs() if (job := ref()) and job.state is state]
    logs = [(job, log) for job in jobs if (log := _logs.get(job))]
    _write(state, [pair for pair in logs if pair[1].last_number > pair[1].written_number])


def _write(
    state: AppState, logs: Sequence[tuple[RunningJob, _RunLog]], *, ended: bool = False
) -> None:
    # If this process has claimed a job twice, only the newer claim can still be valid.
    newest = {job.id: (job, log) for job, log in sorted(logs, key=lambda p: p[0].claimed_at)}
    for chunk in chunks(list(newest.values()), _JOBS_PER_WRITE):
        revisions = {log: log.revision for _, log in chunk}
        unwritten = {log: entries for _, log in chunk if (entries := log.unwritten())}
        with _giving_up_on_errors(len(chunk)):
            if state.store.missing_additions() is None:
                _store(state, chunk, unwritten, ended=ended)
        for log, entries in unwritten.items():
            if log.revision == revisions[log]:
                log.written_number = max(log.written_number, entries[-1].number)


@contextlib.contextmanager
def _giving_up_on_errors(job_count: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        # The lines are given up, because they must not hold up the jobs' outcomes.
        logger.exception("The log lines of %d jobs could not be stored", job_count)


def _store(
    state: AppState,
    logs: Sequence[tuple[RunningJob, _RunLog]],
    unwritten: dict[_RunLog, list[Entry]],
    *,
    ended: bool,
) -> None:
    counts = [log.count for _, log in logs]
    if unwritten:
        claims = {job.id: job.record.token for job, log in logs if log in unwritten}
        state.store.append_entries([e for entries in unwritten.values() for e in entries], claims)
    for (job, log), count in zip(logs, counts, strict=True):
        if log.needs_trim(ended=ended):
            job_logs.trim(state.store, job.id, job.record.token)
            log.count_at_trim = count
