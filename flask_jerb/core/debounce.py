"""How debounced calls are merged into the job that holds their key. ``unique.py`` handles the keys.

A job holds its key until just before its function starts. Calls can reach the store in any order,
so each is stamped with the time when it was made, and the latest stamp decides the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec.structs import replace

from ..config.debounce import Debounce
from ..details import Debounced, read_details, write_details
from ..ids import exact_time, is_id, new_token
from ..records import BLOCKED, CANCELLED, HELD, READY, SCHEDULED, Change, Record, guarded
from ..stores import Label, Store
from ..stores.helpers import resolve, update
from . import labels
from .outcomes import waiting_status

#: A smaller correction of the clock is noise, which could swap two calls from one process.
_CLOCK_NOISE = 0.05


def postpone(record: Record, option: Debounce, skipped: float) -> Debounced:
    """Make a new job due after the wait, and return what its details have to store.

    :param skipped: How far ``drain(advance=)`` has moved the clock. It sets the clock back
        afterwards, and later calls must still count as later.
    """
    deadline = None if option.max_wait is None else record.due_at + option.max_wait
    record.due_at = record.at = record.due_at + option.seconds
    record.status = SCHEDULED
    return Debounced((exact_time(record.id) - skipped, record.id), deadline)


def correct_clock(call: Debounced, shift: float) -> None:
    """Correct a call that was made with a guess at the store's time."""
    if abs(shift) > _CLOCK_NOISE:
        call.latest = call.latest[0] + shift, call.latest[1]
    if call.deadline is not None:
        call.deadline += shift


def merge(store: Store, holder: str, calls: Sequence[Record], now: float) -> Record | None:
    """Merge the calls into the job that holds their key, and return that job.

    A job that a worker has claimed has read its arguments already. It loses the key instead, and
    the result is ``None``, so that one of the calls can take the key.
    """
    key = _stamp(calls[0]).key

    def decide(survivor: Record) -> Change | None:
        if survivor.key != key:
            return None
        details = read_details(survivor)
        waits = survivor.status in (SCHEDULED, READY, BLOCKED, HELD)
        if not waits or details.spent or details.debounce is None:
            return guarded(survivor, key="")
        return _merged(survivor, calls, now)

    for survivor in update(store, store.get([holder]), decide):
        if survivor.key:
            store.add_labels([Label(labels.DEBOUNCE + key, holder, _stamp(survivor).latest[0])])
            return survivor
    return None


def make_latest(store: Store, call: Record, holder: str) -> None:
    """Order a call that is being made right now after the holder's, whatever the clocks say."""
    details = read_details(call)
    for survivor in store.get([holder]):
        own, other = details.debounce, read_details(survivor).debounce
        if own and other and own.latest <= other.latest:
            own.latest = math.nextafter(other.latest[0], math.inf), call.id
            call.details = write_details(details)


def adopt_later_arguments(store: Store, call: Record, change: Change) -> None:
    """If a later call reached the store first, have this change copy that call's arguments.

    The later call's job may have run already. This call still needs a run, because its transaction
    may have committed since, but that run must not go back to older arguments.
    """
    details, own = read_details(call), _stamp(call)
    newest = store.find_labels(labels.DEBOUNCE + own.key, 1)
    for other in resolve(
        store, [label.job for label in newest if label.at > own.latest[0]]
    ).values():
        stamp = read_details(other).debounce
        if stamp and stamp.latest > own.latest and other.status != CANCELLED:
            details.debounce = replace(own, latest=stamp.latest)
            change.payload, change.details = other.payload, write_details(details)


def _merged(survivor: Record, calls: Sequence[Record], now: float) -> Change:
    stamped = [(_stamp(record), record) for record in (survivor, *calls)]
    # Of equal stamps, the one that is due later belongs to the call itself, not to a copy.
    stamp, latest = max(stamped, key=lambda pair: (pair[0].latest, pair[1].due_at))
    deadline = min((s.deadline for s, _ in stamped if s.deadline is not None), default=None)
    due_at = latest.due_at if deadline is None else min(latest.due_at, deadline)
    details = read_details(latest)
    details.debounce = replace(stamp, deadline=deadline)
    # An earlier call may be the last one to commit.
    commits = (read_details(call).renewed_at for call in calls)
    details.renewed_at = max(details.renewed_at, latest.due_at, *commits)
    # The new token makes a concurrent merge read the job again.
    change = guarded(survivor, token=new_token(), due_at=due_at, at=due_at)
    change.details = write_details(details)
    if latest is not survivor:
        change.payload, change.queue, change.priority = (
            latest.payload,
            latest.queue,
            latest.priority,
        )
    # A job that waits for its parents goes on waiting. One that waits for a limit asks again later.
    if survivor.status != HELD and not is_id(survivor.waits_on):
        change.status, change.waits_on, change.reason = waiting_status(due_at, now), "", ""
    return change


def _stamp(record: Record) -> Debounced:
    return read_details(record).debounce or Debounced((0.0, ""))
