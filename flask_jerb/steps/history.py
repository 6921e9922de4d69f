"""The steps that a running job has finished: loading them, and recording new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..core import edges, step_log
from ..core.current import RunningJob, claim_lost
from ..core.job import JobData, read_through_outage
from ..core.step_log import StepEntry
from ..enqueue import submit
from ..errors import Fail, StoreUnavailable
from ..log import logger
from ..records import Record
from ..stores import Entry
from . import deliveries

if TYPE_CHECKING:
    from .transaction import StepSession

#: The most steps, sleeps and waits in one job, and the most characters that their results may take
#: together. A replay holds them all in memory.
MAX_STEPS, MAX_SIZE = 100_000, 64 << 20
#: The most characters in one step's entry.
MAX_ENTRY = 5 << 20


class TooManySteps(Fail):
    """A job has reached the limit on the number or the size of its steps."""


class History:
    def __init__(self, job: RunningJob) -> None:
        self._job = job
        self._id = job.record.id
        self.steps: list[StepEntry] = []
        #: The same steps, by kind, name and occurrence.
        self.by_identity: dict[tuple[str, str, int], StepEntry] = {}
        self.generation = job.details.restart[1] if job.details.restart else 0
        self._size = 0

    def load(self, session: StepSession | None) -> None:
        """Read the steps of earlier runs, and complete what a crash has left half done."""
        job = self._job
        if not step_log.may_exist(job.record, job.details):
            return
        for step in read_through_outage(
            lambda: step_log.read(job.state.store, self._id, job.details)
        ):
            self._remember(step)
        while session and (entries := self._next_receipt(session)):
            self.append(entries)
            self._remember(step_log.parse(entries[0].value))
        if self.steps:
            last = self.steps[-1]
            job.details.spent_at_step = max(job.details.spent_at_step, last.spent)
            self._complete(last, None)

    def mark_job(self) -> None:
        """Store that the job has steps. Until then, its next run would not look for them."""
        job = self._job
        if job.details.waiting or job.details.failed_step:
            job.details.waiting, job.details.failed_step, job.edited = None, "", True
        if not job.details.has_steps:
            job.details.has_steps = True
            self._save_details()

    def new(self, kind: str, name: str, occurrence: int) -> StepEntry:
        """Begin the next entry. It takes its number only if it is recorded."""
        if len(self.steps) >= MAX_STEPS:
            raise TooManySteps(
                f"The job has reached the limit of {MAX_STEPS:,} steps. Do more work in each step,"
                " or enqueue another job that carries on."
            )
        now = self._job.state.clock.estimate()
        return StepEntry(len(self.steps), name, occurrence, kind, self.generation, now)

    def entry_of(self, step: StepEntry) -> Entry:
        """Return the step as the store keeps it, or raise if it does not fit the limits."""
        step.spent = self._job.details.spent
        entry = step_log.to_entry(self._id, step)
        if len(entry.value) > MAX_ENTRY or self._size + len(step.result) > MAX_SIZE:
            raise TooManySteps(
                f"The result of the step {step.name!r} is too large. A job's steps may store"
                f" {MAX_SIZE >> 20} MiB together, and 4 MiB each. Return an id, not the data."
            )
        return entry

    def record(self, step: StepEntry) -> None:
        """Store a step that has neither written to the app's database nor enqueued anything."""
        self.append([self.entry_of(step)])
        self.recorded(step, ())

    def append(self, entries: Sequence[Entry]) -> None:
        if not self._job.writer.append(self._job, entries):
            raise claim_lost()

    def recorded(self, step: StepEntry, records: Sequence[Record]) -> None:
        """Call this once the step's entry is in the store.

        :param records: What was given to ``deliveries.pack``.
        """
        self._remember(step)
        # A step may have quoted its result, whose secrets are known only now.
        self._job.mask_progress()
        if step.result and self._job.log:
            self._job.log.mask_new_lines(self._job)
        details = self._job.details
        if step.finished_at and (details.spent > details.spent_at_step or details.crashes):
            # The counts start again. They are stored now, since a timeout may kill this process.
            details.spent_at_step, details.crashes, details.crashes_alone = details.spent, 0, 0
            self._save_details()
        if step.returned or step.undelivered:
            self._complete(step, records)

    def _next_receipt(self, session: StepSession) -> list[Entry]:
        """Read the next step's receipt. As for the store, an outage must not cost an attempt."""
        try:
            return session.receipt(self.generation, len(self.steps))
        except StoreUnavailable as error:
            if not self._job.waits_for_store:
                raise
            logger.warning("The job waits for the app's database before it resumes. %s", error)
        return read_through_outage(lambda: session.receipt(self.generation, len(self.steps)))

    def _remember(self, step: StepEntry) -> None:
        self.steps[step.number : step.number + 1] = [step]
        self.by_identity[step.kind, step.name, step.occurrence] = step
        self._size += len(step.result)
        if step.result:
            self._job.add_secrets_of(step)
        if step.generation > self.generation:
            self.generation = step.generation

    def _complete(self, step: StepEntry, records: Sequence[Record] | None) -> None:
        """Do the work that follows a step's entry. It is safe to repeat."""
        state, id = self._job.state, self._id
        # The edges keep retention from removing these jobs before this one has their results.
        read_through_outage(lambda: edges.add(state.store, [(j, id) for j in step.returned]))
        if not step.undelivered:
            return
        found = records or read_through_outage(lambda: deliveries.unpack(state, id, step))
        read_through_outage(lambda: deliveries.insert(state, id, step, found))
        emptied = deliveries.emptied(id, step)
        self.append([step_log.to_entry(id, step), *emptied])
        if records is None:
            # The jobs may have moved on since an earlier run inserted them, so they are read again.
            ids = [record.id for record in found]
            stored = read_through_outage(lambda: state.store.get(ids))
            submit.after_insert(state, [JobData(state, record) for record in stored])

    def _save_details(self) -> None:
        job = self._job
        was_edited, job.edited = job.edited, True
        if not job.writer.save(job, None):
            raise claim_lost()
        job.edited = was_edited
