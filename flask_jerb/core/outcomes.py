"""Every change of a job's status.

Each function returns a guarded ``Change``, which the store applies only if the job still has the
status and the claim token that the caller saw.
"""

from __future__ import annotations

import math
import random

from msgspec.structs import replace

from .. import backoff
from ..config.options import Options
from ..config.parsing import read_name
from ..details import Details, Waiting, parse_attempts, parse_details, read_details, write_details
from ..errors import Fail, JerbError, Retry, Snooze, to_seconds
from ..ids import created_at, is_id, new_token
from ..masking import Masker
from ..records import (
    BLOCKED,
    CANCELLED,
    EMITTED,
    FAILED,
    FINISHED,
    HELD,
    MERGED,
    READY,
    RETRYING,
    RUNNING,
    SCHEDULED,
    SUCCEEDED,
    Change,
    Record,
    guarded,
    is_job,
)
from . import failures
from .fair.lists import blocked_list, is_listed, listed

#: The first failure and the latest ones are kept, so that endless retries stay small.
MAX_ERRORS = 100
#: After this many crashes, a job runs in a process of its own. A single crash is usually the
#: machine's fault, and isolating every job that was running then would be slow.
CRASHES_TO_ISOLATE = 2
MAX_CRASHES_ALONE = 2
#: This limit fails a job that takes the whole machine down, and so never crashes alone.
MAX_CRASHES = 20
#: The longest delay, in seconds, before a job that keeps crashing is run again.
MAX_CRASH_DELAY = 900.0
#: Seconds for which a job waits for a worker whose code fits it, and the most between two tries.
MISMATCH_PATIENCE, MAX_MISMATCH_DELAY = 86400.0, 300.0
#: Seconds until a job is offered again after a worker could not run it.
POSTPONEMENT = 5.0
#: Seconds between a job's checks of whether a cancelled run has stopped.
STOP_POLL = 0.25
AWAITS_STOP = "Waits for a cancelled run to stop"
#: The ``waits_on`` of a held job that ``wait_for`` has suspended. See ``workflows/suspension.py``.
SUSPENDING = "suspending"


class JobCrashed(JerbError):
    """The process that ran the job crashed repeatedly."""


def waiting_status(due_at: float, now: float) -> str:
    return READY if due_at <= now else SCHEDULED


def succeeded(record: Record, now: float, result: str) -> Change:
    change = Change(record.id, record.status, record.token, SUCCEEDED, now, result or None)
    if record.key:
        change.key = ""
    if record.reason:
        change.reason = ""
    if record.waits_on:
        change.waits_on = ""
    return change


def raised(
    record: Record,
    details: Details,
    options: Options,
    error: BaseException,
    now: float,
    *,
    final: bool = False,
    masker: Masker | None = None,
) -> Change:
    """Snooze, retry or fail a job whose attempt raised an exception.

    :param final: Fail the job even if it has retries left.
    :param masker: The job's masker. Only errors that Jerb creates itself can do without one.
    """
    if isinstance(error, Snooze):
        return _requeue(
            record, SCHEDULED, now + to_seconds(error.seconds, "Snooze"), now, "Snoozed"
        )
    details = replace(
        details, spent=details.spent + 1, errors=[*details.errors], crashes=0, crashes_alone=0
    )
    details.mismatch_since = None
    reason = note_error(details, error, details.spent, now, masker or Masker())
    asked_for_retry = isinstance(error, Retry)
    must_fail = final or (not asked_for_retry and isinstance(error, (Fail, *options.fail_on)))
    failed_attempts = details.spent - details.spent_at_step
    if must_fail or failed_attempts > options.retries:
        change = listed(record, guarded(record, status=FAILED, at=now, key="", reason=reason))
    else:
        if isinstance(error, Retry) and error.after is not None:
            delay = to_seconds(error.after, "Retry(after=...)")
        else:
            delay = backoff.delay_for(options.backoff, failed_attempts)
        change = _requeue(record, RETRYING, now + delay, now, reason)
        if isinstance(error, Retry) and error.queue is not None:
            change.queue = read_name(error.queue, "Retry(queue=...)")
            listed(record, change)
    change.details = write_details(details)
    return change


def mismatched(
    record: Record,
    details: Details,
    options: Options,
    error: BaseException,
    now: float,
    masker: Masker,
) -> Change:
    """This worker's code does not fit the stored call, but during a deploy another's may.

    The job spends no attempt, and is offered again at intervals that grow with its wait.
    """
    since = details.mismatch_since or now
    waited = now - since
    if options.expires is not None and can_expire(details) and waited > options.expires:
        return cancelled(record, now, f"Expired: no worker could read it in {options.expires:g} s")
    if waited >= MISMATCH_PATIENCE:
        return raised(record, details, options, error, now, final=True, masker=masker)
    delay = min(max(waited / 10, 1.0), MAX_MISMATCH_DELAY)
    reason = f"Waits for a worker whose code can read it. {masker.text(str(error))}"
    change = _requeue(record, SCHEDULED, now + delay, now, reason)
    change.details = write_details(replace(details, mismatch_since=since))
    return change


def unwritable(outcome: Change, now: float) -> Change:
    """The smallest change that ends an attempt whose own outcome cannot be stored."""
    status, reason = FAILED, "The outcome of its last attempt could not be stored"
    if outcome.status == SUCCEEDED:
        status, reason = SUCCEEDED, "Its result could not be stored"
    return Change(outcome.id, outcome.was, outcome.claim, status, now, key="", reason=reason)


def note_error(
    details: Details, error: BaseException, attempt: int, now: float, masker: Masker
) -> str:
    """Add the error to the job's list, and return it in one line."""
    failure = failures.describe(error, attempt, now, masker)
    details.errors.append(failure)
    del details.errors[1 : max(1, len(details.errors) - MAX_ERRORS + 1)]
    return failures.reason(failure.summary)


def handed_back(record: Record) -> Change:
    """Return a claimed job to its old position in the queue, without counting an attempt."""
    return listed(record, guarded(record, status=READY))


def parked(record: Record, gate: str, reason: str) -> Change:
    """Block a job on a limit or a rate. It keeps its due time, and so its position in the queue."""
    return guarded(record, status=BLOCKED, waits_on=gate, reason=failures.reason(reason))


def parked_by_key(record: Record, gate: str, reason: str) -> Change:
    """Like :func:`parked`, but a fair job waits in a list of its own key."""
    return parked(record, blocked_list(record, gate), reason)


def unparked(record: Record) -> Change:
    return listed(record, guarded(record, status=READY, waits_on="", reason=""))


def fired(record: Record, now: float) -> Change:
    """Release a job that was blocked until its schedule confirmed it. ``at`` includes jitter."""
    status = waiting_status(record.at, now) if record.at > record.due_at else READY
    status = HELD if read_details(record).unique_key else status
    change = guarded(record, status=status, due_at=record.at, waits_on="", reason="", token="")
    return listed(record, change)


def postponed(record: Record, now: float, reason: str) -> Change:
    return _requeue(record, SCHEDULED, now + POSTPONEMENT, now, reason)


def awaiting_stop(record: Record, now: float) -> Change:
    """Delay a job briefly, because a cancelled run of the same work has not stopped yet."""
    return _requeue(record, SCHEDULED, now + STOP_POLL, now, AWAITS_STOP)


def suspended(record: Record, waiting: Waiting, reason: str, now: float) -> Change:
    """A sleeping job is scheduled. A waiting job is held until it is registered as a waiter."""
    change = guarded(record, due_at=now, at=now, reason=failures.reason(reason))
    if waiting.sleep:
        change.status, change.due_at, change.at = SCHEDULED, waiting.until, waiting.until
    else:
        change.status, change.waits_on = HELD, SUSPENDING
        return change
    return listed(record, change)


def left_waiting(record: Record, until: float | None, job: str = "") -> Change:
    """A registered waiter is scheduled for its timeout, or blocked if it has none."""
    if until is None:
        # Release 0.1 also wakes a job whose ``waits_on`` names a job that has finished.
        return guarded(record, status=BLOCKED, waits_on=job)
    return listed(record, guarded(record, status=SCHEDULED, due_at=until, at=until, waits_on=""))


def is_waiting(record: Record) -> bool:
    """Whether a job that has steps may be suspended, rather than blocked by a limit, for one."""
    if record.status == HELD:
        return record.waits_on == SUSPENDING
    is_free = not record.waits_on or bool(is_id(record.waits_on)) or is_listed(record)
    return record.status in (BLOCKED, SCHEDULED) and is_free


def woken(record: Record, now: float) -> Change:
    return listed(record, guarded(record, status=READY, due_at=now, at=now, waits_on="", reason=""))


def forget_steps(details: Details, first: int, now: float) -> None:
    """Begin a new generation of steps, from the one with this number."""
    # The time gives a higher generation even if release 0.1 has erased the last one.
    generation = max(int(now * 1000), details.restart[1] + 1 if details.restart else 0)
    details.restart, details.waiting, details.failed_step = (first, generation), None, ""


def crashed(record: Record, now: float, cause: str, *, alone: bool = False) -> Change:
    """Requeue a job whose process crashed, without using an attempt. Repeated crashes fail it."""
    details = read_details(record)
    was_isolated = is_suspect(details)
    details.crashes += 1
    details.crashes_alone += alone
    if details.crashes_alone >= MAX_CRASHES_ALONE or details.crashes >= MAX_CRASHES:
        error = JobCrashed(f"its process crashed {details.crashes} times; the last time it {cause}")
        return raised(record, details, Options(), error, now, final=True)
    change = handed_back(record)
    if was_isolated and not alone:
        # The whole worker went down, and any of its jobs may be the cause. Random delays make
        # them run at different times, so that the healthy ones can finish.
        delay = random.SystemRandom().uniform(0, min(2.0**details.crashes, MAX_CRASH_DELAY))
        change = _requeue(record, SCHEDULED, now + delay, now, f"Its worker {cause}")
    change.details = write_details(details)
    return change


def is_suspect(details: Details) -> bool:
    return details.crashes >= CRASHES_TO_ISOLATE


def cancelled(record: Record, now: float, reason: str) -> Change:
    return guarded(
        record,
        status=CANCELLED,
        at=now,
        key="",
        waits_on="",
        watched=True,
        reason=failures.reason(reason),
    )


def rerun(record: Record, now: float) -> Change | None:
    """What ``run_now`` does. A job that is ready or running is left alone."""
    if record.status in (READY, RUNNING) or not is_job(record):
        return None
    change = guarded(record, status=READY, due_at=now, at=now, waits_on="", reason="")
    change.token = new_token()
    if record.name == EMITTED:
        change.status, change.waits_on = BLOCKED, EMITTED
        return change
    details = read_details(record)
    if record.status in FINISHED:
        if record.status == SUCCEEDED:
            # Drop the checkpoint, or the new run would do only the last part of the work.
            details.spent, details.checkpoint, details.progress = details.spent + 1, "", None
            if details.has_steps:
                forget_steps(details, 0, now)
                details.spent_at_step = details.spent
        # The user asks for this very call, so it must not be merged with later ones.
        details.debounce = None
        details.was_cancelled |= record.status == CANCELLED and bool(record.started_at)
        change.details, change.result = write_details(details), ""
        # The job's children may have been blocked since it failed, and must be woken later.
        change.watched = True
        if wants_key(record, details) or has_parents(details):
            change.status = HELD
    elif details.follows:
        # A next run must not overlap the job that enqueued it, so it goes on waiting for that job.
        change.status = HELD
    return listed(record, change)


def brought_forward(record: Record, due_at: float, now: float) -> Change | None:
    """When a duplicate is merged into a job, the job takes the earlier of the two due times.

    That holds only for a due time that a caller chose. Once a job has been claimed, its due time is
    the end of a backoff, a snooze, a sleep or a wait, which other calls must not cut short.
    """
    is_waiting_to_start = record.status in (SCHEDULED, HELD, BLOCKED) and not record.started_at
    if not is_waiting_to_start or record.due_at <= due_at:
        return None
    change = guarded(record, due_at=due_at, at=due_at, token=new_token())
    if record.status == SCHEDULED and due_at <= now:
        change.status = READY
    return change


def took_key(record: Record, details: Details, now: float) -> Change:
    """A held job takes its unique key. It stays held if its parents still have to be checked."""
    status = None if has_parents(details) else waiting_status(record.due_at, now)
    return listed(record, guarded(record, key=details.unique_key, status=status))


def merged(record: Record, survivor: str, now: float) -> Change:
    """A duplicate call becomes a reference to the job that holds its unique key."""
    return guarded(record, status=MERGED, at=now, details=write_details(Details(survivor=survivor)))


def held_for_parent(child: Record, parent: str, reason: str) -> Change:
    """A child names the parent that it will wait for. It is held until that parent is watched."""
    return guarded(child, status=HELD, waits_on=parent, reason=reason, token=new_token())


def blocked_on_parent(child: Record) -> Change:
    """A held child is blocked, now that the parent that it names is watched."""
    return guarded(child, status=BLOCKED)


def released(child: Record, now: float) -> Change:
    """A job that has no parent left to wait for becomes ready or scheduled."""
    due_at = max(child.due_at, now) if child.waits_on else child.due_at
    # A child with no delay is due now, even if the clock was set back after it was enqueued.
    if due_at > now and math.isclose(due_at - created_at(child.id), 0, abs_tol=0.002):
        due_at = now
    status = waiting_status(due_at, now)
    change = guarded(child, status=status, due_at=due_at, at=due_at, waits_on="", reason="")
    return listed(child, change)


def followed(next_run: Record, now: float) -> Change:
    """The job that enqueued a next run has finished, so the run is held to take that job's key."""
    details = replace(read_details(next_run), follows="")
    due_at = max(next_run.due_at, now) if next_run.waits_on else next_run.due_at
    change = guarded(next_run, status=HELD, due_at=due_at, at=due_at, waits_on="", reason="")
    change.key, change.token, change.details = "", new_token(), write_details(details)
    return change


def claimed_from_list(record: Record, token: str, now: float) -> Change:
    """A worker claims a job that was waiting for a worker that knows its name."""
    return guarded(record, status=RUNNING, token=token, started_at=now, waits_on="", reason="")


def is_retry(claimed: Record, outcome: Change) -> bool:
    """Whether an attempt failed and the job will be tried again."""
    # A retry without a delay is ready at once, but so is a job that snoozed for 0 seconds or was
    # handed back. Of these, only the retry has spent an attempt.
    if outcome.status == READY and outcome.details:
        before = read_details(claimed).spent if claimed.details else 0
        return parse_attempts(outcome.details).spent > before
    return outcome.status == RETRYING


def was_applied(outcome: Change, record: Record | None) -> bool:
    """Whether the record shows that an attempt's outcome was written."""
    if record is None:
        return False
    if (record.status, record.token) == (outcome.status, outcome.claim):
        return outcome.status != CANCELLED or record.reason == outcome.reason
    # A retry may have started since. Its record still lists the error, with the same timestamp.
    may_be_retry = outcome.status in (RETRYING, READY) and outcome.reason and outcome.details
    errors = parse_details(outcome.details or "").errors if may_be_retry else []
    return bool(errors) and errors[-1] in read_details(record).errors


def can_expire(details: Details) -> bool:
    """Only a job's first start can be too late. Cancelling it later would leave work half done."""
    # Release 0.1 does not write `started`, so the other traces of a run count too.
    has_run = details.spent or details.checkpoint or details.progress or details.has_steps
    return not (details.started or has_run)


def wants_key(record: Record, details: Details) -> bool:
    return (
        bool(details.unique_key)
        and not record.key
        and (details.until_finished or not record.started_at)
    )


def has_parents(details: Details) -> bool:
    """Whether the job depends on others. A next run depends on the job that enqueued it."""
    return bool(details.after or details.after_finished or details.follows)


def _requeue(record: Record, status: str, due_at: float, now: float, reason: str) -> Change:
    change = guarded(
        record,
        status=status if due_at > now else READY,
        due_at=max(due_at, now),
        at=max(due_at, now),
        reason=failures.reason(reason),
    )
    return listed(record, change)
