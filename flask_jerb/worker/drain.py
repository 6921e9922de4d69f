"""``jerb.drain()``: running due jobs one by one in the calling process."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from ..core import outcomes
from ..core.fleet import PoolInfo
from ..core.state import AppState
from ..errors import JobInterrupted, Retry, Snooze
from ..ids import new_token
from ..limits import gates
from ..records import BLOCKED, CANCELLED, FAILED, Record
from ..stores import Receipt
from ..stores.helpers import write
from ..workflows import dependencies
from . import startup
from .attempt import Attempt, DeadlineObserver
from .coroutines import outside_running_loop
from .fair_claims import FairClaims
from .followups import FollowUps
from .handover import Handover
from .logs import capture, recording
from .logs.context import running_alone, tag_log_records
from .maintenance import recovery
from .maintenance.chores import prune_if_due
from .maintenance.heartbeat import new_worker_id, new_worker_info
from .maintenance.lease import Lease
from .progress import DirectWriter
from .queue_weights import WeightedQueues

_PREFIX = "drain-"


def drain(
    state: AppState, advance: float, raise_errors: bool, until: Callable[[], bool] = bool
) -> int:
    """Run jobs until none is due within ``advance`` seconds. Return how many attempts ran.

    :param until: Stop as soon as this returns true.
    """
    startup.load_jobs(state)
    tag_log_records()
    worker_id, clock = _PREFIX + new_worker_id(), state.clock
    skipped, follow_ups = clock.skipped, FollowUps(state)
    with (
        capture.capturing(state),
        outside_running_loop(),
        _set_caller_aside(state) as check,
        _as_worker(state, worker_id),
    ):
        try:
            claims = _claims(state, worker_id, skipped + advance, check)
            attempts = 0
            for record in claims:
                attempts += _run(state, follow_ups, record, raise_errors)
                if until():
                    break
            return attempts
        finally:
            clock.skipped = skipped
            follow_ups.history.flush()


def _claims(
    state: AppState, worker_id: str, max_skipped: float, check: Callable[[], None]
) -> Iterator[Record]:
    """Claim one job after another, and yield those that this app knows."""
    weighted, handover = WeightedQueues(state.settings.queues), Handover(state)
    fair = FairClaims(state)
    dependencies.advance(state)
    while queues := _next_queues(state, handover, max_skipped):
        fair.poll(queues)
        for queue in queues:
            weighted.suggest(queue)
        # Listing many queues is slow, so a long list is used for several claims.
        claims_left = 1 + len(queues) // 10
        while claims_left and weighted.has_candidates:
            check()
            wants = weighted.divide(1)
            token = new_token(worker_id)
            claimed: Sequence[Record]
            if handover.take_turns(wants):
                claimed = handover.claim(wants, token)
            else:
                claimed = fair.exchange([], wants, token).claimed
            (queue,) = wants
            weighted.record_claim(queue, 1, len(claimed))
            claims_left -= len(claimed)
            for record in claimed:
                if record.name in state.registry.by_name_or_alias:
                    yield record
                else:
                    write(state.store, [handover.pass_on(record)])


def _next_queues(state: AppState, handover: Handover, max_skipped: float) -> Sequence[str]:
    """Return the queues that have a ready job, after skipping as little time as that takes."""
    store, clock = state.store, state.clock
    while not (queues := store.promote(state.now(), 1000).queues or handover.poll()):
        if dependencies.advance(state):
            continue
        openings = gates.refill(state).values()
        queues, next_due = store.promote(state.now(), 1000)
        times = [time for time in (*openings, next_due) if time is not None]
        if queues or not times:
            break
        # Skipping only as far as the next job keeps retries and snoozes in their real order.
        gap = max(min(times) - state.now(), 0.0)
        if clock.skipped + gap > max_skipped:
            break
        clock.skipped += gap
    return queues


def _run(state: AppState, follow_ups: FollowUps, record: Record, raise_errors: bool) -> bool:
    """Run one claimed job, and return whether it counts as an attempt."""
    attempt = Attempt(state, record, DirectWriter(), DeadlineObserver())
    receipts: list[Receipt] = []

    def submit(attempt: Attempt) -> bool:
        if isinstance(attempt.error, KeyboardInterrupt):
            # The job is handed back below, so its outcome is neither written nor logged.
            attempt.end_with(outcomes.handed_back(record))
            return False
        recording.write_last_lines(state, [attempt.job])
        receipts.append(state.store.exchange([attempt.outcome], {}, "", 0.0))
        return not receipts[0].refused

    try:
        with running_alone(attempt.job, but=threading.enumerate()):
            attempt.run(submit)
        if isinstance(attempt.error, KeyboardInterrupt):
            raise attempt.error
    except KeyboardInterrupt:
        write(state.store, [outcomes.handed_back(record)])
        raise
    outcome, error = attempt.outcome, attempt.error or _teardown_error(attempt)
    if not receipts:
        attempt.log_outcome(attempt.submit_with(submit))
    accepted, refused = ([(record, outcome)], []) if attempt.accepted else ([], [record])
    follow_ups.after_outcomes(accepted, refused, watched=receipts[0].watched)
    is_control_flow = (
        isinstance(error, Retry | Snooze | JobInterrupted) and outcome.status != FAILED
    )
    if error is not None and raise_errors and not is_control_flow:
        raise error
    return not (outcome.status in (BLOCKED, CANCELLED) or attempt.deferred)


def _teardown_error(attempt: Attempt) -> Exception | None:
    if attempt.state.transactions() is None:
        return None
    from ..enqueue.transactions.teardown import unraised

    return unraised.pop(attempt.job, None)


def _set_caller_aside(state: AppState) -> contextlib.AbstractContextManager[Callable[[], None]]:
    if (database := state.transactions()) is None:
        return contextlib.nullcontext(lambda: None)
    from ..enqueue.transactions.draining import set_aside

    return set_aside(database)


@contextlib.contextmanager
def _as_worker(state: AppState, worker_id: str) -> Iterator[None]:
    """On a shared store, hold a lease, and do the maintenance that a worker would do."""
    if not state.store.shared:
        yield
        return
    recovery.recover_expired_leases(state, thorough=True, prefix=_PREFIX)
    prune_if_due(state)
    if outbox := state.outbox():
        with state.app.app_context():
            outbox.flush()
            outbox.maintain()
    info = new_worker_info(state, worker_id, os.getpid(), [PoolInfo(1, None)])
    lease = Lease(state, lambda: [info])
    lease.renew()
    lease.start(chores=False)
    try:
        with recording.writing_regularly(state):
            yield
    finally:
        lease.stop()
        lease.release(worker_id)
