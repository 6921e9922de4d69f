"""A job's details: the JSON field of its record that no store looks into.

The field is empty for a job that uses no optional feature.
"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, TypedDict

import msgspec
from msgspec import Struct

from .errors import DecodeError
from .records import Record
from .stored_json import StoredJson


class Failure(Struct, frozen=True, omit_defaults=True):
    """The error of one failed attempt, as listed in :attr:`Job.errors`.

    :param attempt: The number of the attempt, counted from 1.
    :param timestamp: When the attempt failed, as Unix time. :attr:`at` gives a datetime.
    :param type: The name of the exception's class.
    :param message: The exception's message, with secrets masked.
    :param traceback: The formatted traceback, with secrets masked.
    """

    attempt: int
    timestamp: float
    type: str
    message: str
    traceback: str = ""
    #: Fields that a later release added. See ``StoredJson``.
    unknown: str = ""

    @property
    def at(self) -> datetime:
        """When the attempt failed, in UTC."""
        return datetime.fromtimestamp(self.timestamp, UTC)

    @property
    def summary(self) -> str:
        """The exception's class and message, without the traceback."""
        return f"{self.type}: {self.message}" if self.message else self.type

    def __str__(self) -> str:
        return self.traceback or self.summary


class Amounts(NamedTuple):
    """Progress as it is stored. Release 0.1 refuses a third item."""

    done: int | float
    total: int | float | None


class Progress(Amounts):
    """The progress that a job last reported. It unpacks as ``(done, total)``.

    :param done: How many units of work are finished.
    :param total: How many units there are in all, or ``None`` if that is not known.
    :param message: What the job said that it is doing, or ``None``.
    """

    message: str | None

    def __new__(cls, done: float, total: float | None, message: str | None = None) -> Self:
        progress = super().__new__(cls, done, total)
        progress.message = message
        return progress


class ErrorParts(Struct, omit_defaults=True):
    """What ``core/stored_errors.py`` keeps of an exception."""

    #: The module and the qualified name of its class.
    path: str
    args: list[Any] = []
    attributes: dict[str, Any] = {}


class Debounced(Struct, omit_defaults=True):
    """What a debounced job knows of the calls that it stands for."""

    #: The time and the id of the latest call.
    latest: tuple[float, str]
    #: The latest time at which the job may be due, if the calls have a ``max_wait``.
    deadline: float | None = None
    #: This is not in ``Details.key``, where release 0.1 would merge calls and drop their arguments.
    key: str = ""
    #: Fields that a later release added. See ``StoredJson``.
    unknown: str = ""


class GivenOptions(TypedDict, total=False):
    """The options given to ``using`` that a worker needs. None stands for no limit."""

    retries: int
    backoff: float
    timeout: float | None
    expires: float | None
    isolated: bool


class Waiting(Struct, omit_defaults=True):
    """What a suspended job waits for: the end of a sleep, an event, or jobs and batches."""

    sleep: str = ""
    event: str = ""
    jobs: list[str] = []
    until: float | None = None
    #: Fields that a later release added. See ``StoredJson``.
    unknown: str = ""


class Details(Struct, omit_defaults=True):
    #: Attempts that are over, not counting one that succeeded.
    spent: int = 0
    errors: list[Failure] = []
    #: How many processes have died while running this job since its last attempt ended, and how
    #: many of those were running no other job.
    crashes: int = 0
    crashes_alone: int = 0
    #: When a worker first found that the stored call does not fit its code.
    mismatch_since: float | None = None
    options: GivenOptions = {}
    #: The unique key that the job should hold, and whether it keeps it while it runs.
    key: str = ""
    until_finished: bool = False
    #: In a next run that still waits for the job that enqueued it: that job's id. See ``unique``.
    follows: str = ""
    debounce: Debounced | None = None
    #: When the call was committed, or a duplicate that was merged into it was due or committed.
    #: Expiry counts from this time if it is later than the due time.
    renewed_at: float = 0.0
    #: Whether a job with ``expires`` has started in time. Such a job never expires afterwards.
    started: bool = False
    #: Whether the job was rerun after a cancellation. Its cancelled run may still be going on.
    was_cancelled: bool = False
    #: The ids of the jobs and batches that this job depends on.
    after: list[str] = []
    after_finished: list[str] = []
    #: The codec's text for ``job.meta`` and for the last checkpoint.
    meta: str = ""
    checkpoint: str = ""
    #: The parts of the arguments that the job which enqueued this one knew to be secrets.
    secrets: list[str] = []
    progress: Amounts | None = None
    progress_message: str = ""
    #: In a failed job that has an ``on_failure`` handler, and in the handler's job: the exception.
    final_error: ErrorParts | None = None
    #: In a handler's job: the number of the attempt whose failure it handles.
    handles_attempt: int = 0
    #: The schedule that enqueued this job, and the scheduled time that the job is for.
    schedule: str = ""
    slot: float | None = None
    #: The scheme, host and path prefix of the request that led to this job.
    url_root: str = ""
    #: Whether the job has reached a step. The steps themselves are entries; see ``step_log``.
    has_steps: bool = False
    #: The value of ``spent`` when a step last finished. Retries are counted from there.
    spent_at_step: int = 0
    waiting: Waiting | None = None
    #: The name of the step whose error ended the latest attempt.
    failed_step: str = ""
    #: The number of the first step that ``run_now`` has forgotten, and the generation from there.
    restart: tuple[int, int] | None = None
    #: The job's fairness key. A label has it too, because release 0.1 erases this field.
    fair: str = ""
    #: In a duplicate's record: the id of the job that it was merged into.
    survivor: str = ""
    #: In a batch's header: the number of members, the number that were deleted without having
    #: succeeded, and the ids of members that are about to be deleted in that way.
    total: int = 0
    dropped: int = 0
    leaving: list[str] = []
    #: Fields that a later release added. See ``StoredJson``.
    unknown: str = ""

    @property
    def unique_key(self) -> str:
        """The key that the job should hold now: as a unique job, a next run or a debounced job."""
        if self.follows:
            return f"{self.key}:{self.follows}"
        return self.debounce.key if self.debounce else self.key


_json = StoredJson(Details)


def parse_details(text: str) -> Details:
    try:
        return _json.read(text) if text else Details()
    except msgspec.DecodeError as error:
        raise DecodeError(f"The job's stored details are damaged: {error}") from None


def read_details(record: Record) -> Details:
    """Return empty details for damaged ones, so that the job can still be listed and deleted."""
    try:
        return parse_details(record.details)
    except DecodeError:
        return Details()


class _ErrorTime(Struct, gc=False):
    timestamp: float


class Attempts(Struct, gc=False):
    """A part of the details, which is much quicker to parse than all of them."""

    spent: int = 0
    errors: list[_ErrorTime] = []

    @property
    def last_failed_at(self) -> float:
        return self.errors[-1].timestamp if self.errors else 0.0


_decode_attempts = msgspec.json.Decoder(Attempts).decode


def parse_attempts(text: str | None) -> Attempts:
    """Read details that this process has written, and that therefore cannot be damaged."""
    return _decode_attempts(text or "{}")


def write_details(details: Details) -> str:
    text = _json.write(details)
    return "" if text == "{}" else text
