"""The stored list of a job's steps, sleeps and waits.

Each is one entry, numbered from 0 in the order in which the job reached them. Entries are never
deleted before their job is, because a deletion cannot be guarded by a claim. To forget steps,
``run_now`` starts a new *generation* instead. Its entries overwrite the forgotten ones, and the
list ends where the generation goes down.
"""

from __future__ import annotations

from typing import Any, Final

import msgspec
from msgspec import Struct

from ..details import Details
from ..errors import DecodeError, NotFound
from ..records import Record
from ..stores import Entry, Store

#: The kind of the store's entries that hold the list.
KIND: Final = "step"
# These are the kinds of a ``StepEntry``.
STEP: Final = "step"
SLEEP: Final = "sleep"
EVENT: Final = "event"
JOBS: Final = "jobs"
#: This kind is no step. It notes that a step's name has occurred a second time.
REPEATED: Final = "repeated"
_PAGE = 2000


class StoredObject(Struct, omit_defaults=True):
    """What is kept of an exception's attribute that cannot be stored, such as an HTTP response."""

    type: str
    is_true: bool
    #: Its public attributes that are whole numbers or booleans. Text could hold secrets.
    numbers: dict[str, int | bool] = {}


class StoredError(Struct, omit_defaults=True):
    """An exception that the job caught, and that each replay has to raise again."""

    #: The module and the qualified name of its class and of each base class.
    classes: list[tuple[str, str]]
    message: str
    #: The codec's text for each of its ``args`` and attributes.
    args: list[str] = []
    attributes: dict[str, str] = {}
    #: The attributes that are exceptions themselves, and the others that the codec refused.
    inner: dict[str, StoredError] = {}
    objects: dict[str, StoredObject] = {}
    #: The exceptions in an exception group.
    members: list[StoredError] = []


class StepEntry(Struct, omit_defaults=True, gc=False):
    number: int
    name: str
    #: How often the run had already reached this name.
    occurrence: int = 0
    kind: str = STEP
    generation: int = 0
    started_at: float = 0.0
    #: This is 0 for a sleep or a wait that is not over.
    finished_at: float = 0.0
    #: When a sleep ends or a wait times out.
    until: float | None = None
    #: The codec's text for the result. It is empty for ``None``.
    result: str = ""
    error: StoredError | None = None
    #: A digest of each argument, by position or keyword.
    fingerprints: dict[str, str] = {}
    #: Whether the step's function is not ``async def``, and yet returned something to await.
    awaitable: bool = False
    #: The ids of the jobs and batches in the result.
    returned: list[str] = []
    #: In a wait for jobs: the jobs' names, nested in the same way as their results.
    job_names: Any = None
    #: How many further entries hold jobs that the step enqueued, which may not be stored yet.
    undelivered: int = 0
    #: How many of the job's attempts were over when the step finished.
    spent: int = 0

    @property
    def is_finished_step(self) -> bool:
        return bool(self.finished_at) and self.kind != REPEATED


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(StepEntry).decode


def to_entry(job: str, step: StepEntry) -> Entry:
    return Entry(job, KIND, step.number, _encode(step).decode())


def parse(text: str) -> StepEntry:
    try:
        return _decode(text)
    except msgspec.DecodeError as error:
        raise DecodeError(f"The job's stored steps are damaged: {error}") from None


def may_exist(record: Record, details: Details) -> bool:
    """Whether the job may have steps. A job's first run saves a read if it has none."""
    # Release 0.1 erases ``has_steps`` when it rewrites the details. Each occasion on which it does
    # so leaves one of the other traces.
    return bool(
        details.has_steps
        or details.spent
        or details.crashes
        or details.mismatch_since
        or details.renewed_at
        or record.watched
    )


def read(store: Store, job: str, details: Details, start: int = 0) -> list[StepEntry]:
    """Return the job's entries from the number ``start`` on, without the forgotten ones."""
    steps: list[StepEntry] = []
    restart_at, new_generation = details.restart or (0, 0)
    generation = 0
    while page := store.read_entries(job, KIND, start + len(steps), _PAGE):
        for entry in page:
            step = parse(entry.value)
            if step.number >= restart_at:
                generation = max(generation, new_generation)
            if step.generation < generation:
                return steps
            if step.number != (expected := start + len(steps)):
                raise DecodeError(f"The store has lost step number {expected + 1} of the job.")
            generation = step.generation
            steps.append(step)
    return steps


def finished(store: Store, record: Record, details: Details) -> list[StepEntry]:
    """Return the steps, sleeps and waits that are over, for display."""
    if not may_exist(record, details) or store.missing_additions():
        return []
    return [step for step in read(store, record.id, details) if step.is_finished_step]


def number_of(store: Store, record: Record, details: Details, name: str) -> int:
    """Return the position of the first step with this name, or raise ``NotFound``."""
    store.require_additions("durable steps")
    steps = read(store, record.id, details)
    if found := next((s for s in steps if s.name == name and s.kind != REPEATED), None):
        return found.number
    if name and name == details.failed_step:
        return len(steps)
    names = ", ".join(repr(s.name) for s in steps[:20] if s.kind != REPEATED) or "none"
    raise NotFound(f"The job {record.id} has no step {name!r:.200}. Its first steps: {names}.")
