"""Unique jobs: a job takes its unique key, or is merged into the job that holds the key.

The job that holds the key is called the survivor. A call that is stored at once tries to take the
key in its insert. A call that is stored as ``held`` takes the key afterwards. If that call is a
duplicate, its record becomes ``merged`` and points to the survivor, so that its id stays valid.

An ``until_finished`` job that repeats its own call enqueues its *next run*. Merging that call into
the job would end the chain, so it waits for the job, as a child does for a parent. Meanwhile it
holds a key of its own, which merges the calls that the job's later attempts make. When the job has
finished, the next run is held again, and takes the usual key like any other call.

Debounced jobs use their keys in the same way, but ``core/debounce.py`` merges their calls.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from .codec import EncodedCall
from .core import debounce, edges, labels, outcomes
from .core.job import JobData
from .core.state import AppState
from .details import Details, read_details, write_details
from .ids import new_token
from .records import CANCELLED, FINISHED, HELD, MERGED, RUNNING, Change, Record, apply, guarded
from .stores.additions import labels_in
from .stores.helpers import bounded_tries, split_by_size, update, write

_KEY_WITHOUT_JOB = "a unique key is taken, but no job holds it"
#: Seconds by which a renewal of ``expires`` reaches ahead, so that the next calls need no write.
#: Each write changes the job's token, and a stream of them would defeat a limit that wakes the job.
_RENEWAL_MARGIN = 0.1


def key_for(name: str, call: EncodedCall, given_key: str | None, details: Details) -> str:
    """Return the key that equal calls share.

    Stored jobs hold these keys, so the way in which they are computed must not change.
    """
    call_key = call.fingerprint if given_key is None else ("key", given_key)
    # The parents are part of the key, because a job with other parents might start too early.
    identity = ascii((name, call_key, details.after, details.after_finished))
    if details.debounce:
        identity += "debounce"
    return hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()


def is_own_call(caller: JobData, name: str, call: EncodedCall, given_key: str | None) -> bool:
    """Whether a running ``until_finished`` job repeats its own call, whatever their parents are."""
    details = caller.details
    # The job may have been stored under a former name, which is then part of its key.
    function = caller.state.find_job(caller.name)
    return (
        details.until_finished
        and function is not None
        and function.name == name
        and key_for(caller.name, call, given_key, details) == details.key
    )


def insert_or_merge(state: AppState, record: Record) -> Record | None:
    """Insert a record with its key. If another job holds the key, merge and return that job."""
    for _ in bounded_tries(_KEY_WITHOUT_JOB):
        if not (holder := state.store.insert([record]).get(record.id)):
            break
        if read_details(record).debounce:
            debounce.make_latest(state.store, record, holder)
            existing = debounce.merge(state.store, holder, [record], state.now())
        else:
            existing = _merge_calls(state, {holder: [record]}).get(holder)
        if existing:
            labels.copy_to_survivors(state.store, labels_in([record]), {record.id: holder})
            return existing
    return None


def take_keys(state: AppState, records: Sequence[Record]) -> list[Record]:
    """Give held jobs their keys, and return the jobs whose parents still have to be checked."""
    store, now, still_held = state.store, state.now(), []
    for _ in bounded_tries(_KEY_WITHOUT_JOB):
        changes, keys, debounced = [], {}, set()
        for record in records:
            details = read_details(record)
            if outcomes.wants_key(record, details):
                keys[record.id] = details.unique_key
                changes.append(outcomes.took_key(record, details, now))
                if details.debounce and details.unique_key not in debounced:
                    debounced.add(details.unique_key)
                    debounce.adopt_later_arguments(store, record, changes[-1])
            else:
                still_held.append(record)
        refused = write(store, changes)
        by_id = {record.id: record for record in records}
        for change in changes:
            if change.id not in refused:
                apply(change, by_id[change.id])
                if change.status is None:
                    still_held.append(by_id[change.id])
        if not refused:
            break
        _merge_records(state, {id: (by_id[id], keys[id]) for id in refused}, now)
        records = [record for record in store.get(list(refused)) if record.status == HELD]
    return still_held


def _merge_calls(state: AppState, calls: Mapping[str, Sequence[Record]]) -> dict[str, Record]:
    """Update each survivor for the times of the duplicate calls that are merged into it.

    Return the survivors by id, except for those that can no longer stand for a call.
    """
    store, now = state.store, state.now()
    survivors = {survivor.id: survivor for survivor in store.get(list(calls))}

    def decide(survivor: Record) -> Change | None:
        survivors[survivor.id] = survivor
        duplicates = calls[survivor.id]
        change = outcomes.brought_forward(survivor, min(call.due_at for call in duplicates), now)
        details = read_details(survivor)
        known = state.options_named(survivor.name)
        expires = details.options.get("expires", known.expires if known else None)
        # Another service's job may have the option in a decorator that this process cannot see.
        may_expire = expires is not None or known is None
        if not may_expire or survivor.status in FINISHED or not outcomes.can_expire(details):
            return change
        if survivor.status == RUNNING:
            # If the survivor was claimed too late, its worker is about to cancel it. Cancel it here
            # instead, so that the new calls are not merged into it and lost.
            return expiry(survivor, details, expires, now)
        latest = max(_expiry_start(call, read_details(call)) for call in duplicates)
        if latest > details.renewed_at:
            details.renewed_at = latest + _RENEWAL_MARGIN
            change = change or guarded(survivor, token=new_token())
            change.details = write_details(details)
        return change

    update(store, list(survivors.values()), decide)
    return {id: survivor for id, survivor in survivors.items() if _takes_calls(survivor)}


def _takes_calls(survivor: Record) -> bool:
    # A next run that has just given up its own key may be merged into another job at any moment.
    is_between_keys = survivor.status == HELD and not survivor.key
    return not is_between_keys and survivor.status not in (CANCELLED, MERGED)


def expiry(claimed: Record, details: Details, expires: float | None, now: float) -> Change | None:
    """Return the change that cancels a claimed job if it has expired, or else ``None``."""
    if expires is None or not outcomes.can_expire(details):
        return None
    if claimed.started_at - _expiry_start(claimed, details) <= expires:
        return None
    reason = f"Expired: not started within {expires:g} s of its due time"
    return outcomes.cancelled(claimed, now, reason)


def _expiry_start(record: Record, details: Details) -> float:
    return max(record.due_at, details.renewed_at)


def _merge_records(state: AppState, refused: Mapping[str, tuple[Record, str]], now: float) -> None:
    """Merge the stored jobs whose keys were refused into the jobs that hold those keys."""
    holders = state.store.holders(list({key for _, key in refused.values()}))
    calls: dict[str, list[Record]] = {}
    for record, key in refused.values():
        if (survivor := holders.get(key, record.id)) != record.id:
            calls.setdefault(survivor, []).append(record)
    # The following steps are ordered so that a crash between any two of them loses nothing.
    survivor_of = {call.id: survivor for survivor in calls for call in calls[survivor]}
    edges.copy_members(state.store, [refused[id][0] for id in survivor_of], survivor_of)
    debounced = {id for id in calls if read_details(calls[id][0]).debounce}
    survivors = [id for id in debounced if debounce.merge(state.store, id, calls[id], now)]
    for part in split_by_size(state.store, [id for id in calls if id not in debounced]):
        survivors += _merge_calls(state, {id: calls[id] for id in part})
    changes = [outcomes.merged(call, id, now) for id in survivors for call in calls[id]]
    # If another process has meanwhile found the call a different job, both jobs keep its tags. This
    # survivor has taken the call in too, and another call may have given it the same tag.
    their_labels = labels.read(state.store, [change.id for change in changes])
    labels.copy_to_survivors(state.store, their_labels, survivor_of)
    not_merged = write(state.store, changes)
    if unused := [label for label in their_labels if label.job not in not_merged]:
        state.store.remove_labels(unused)
