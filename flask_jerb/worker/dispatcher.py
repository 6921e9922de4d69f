"""The exchanges with the store. Each writes outcomes, and claims a job for each free slot."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence, Set

import gevent
from gevent.event import AsyncResult, Event

from ..core import outcomes, unknown_jobs
from ..core.outages import ErrorSuppressor
from ..core.state import AppState
from ..ids import new_token
from ..records import Change, Record
from ..stores import PAUSED, Receipt, cells
from .attempt import Attempt
from .executors.greenlets import Pool
from .failed_writes import FailedWrites
from .fair_claims import FairClaims
from .handover import Handover
from .logs import recording
from .unanswered_claims import UnansweredClaims

#: A pool with at least this many slots claims its jobs in several overlapping exchanges.
_SPLIT_FROM = 16
#: The most jobs in one claim. With larger claims, the jobs of a large pool start and end together,
#: and each job waits for all the others.
_MAX_CLAIM = 100
#: This many workers keep the store busy without overlapping their exchanges. Each then makes one
#: large claim, which costs the store less than several small ones.
_MANY_WORKERS = 4
#: No more jobs are claimed while this many outcomes have to be written one by one.
_MAX_FAILED_WRITES = 100
#: Seconds between checks of whether blocked output flows again.
_OUTPUT_CHECK_INTERVAL = 0.02

#: Each pool that takes part in an exchange, with the number of jobs it wants from each queue.
_Plans = list[tuple[Pool, dict[str, int]]]


class Dispatcher:
    """Writes the outcomes of finished attempts, and hands newly claimed jobs to the pools.

    :param on_receipt: Called after each write with the attempts, those among them whose outcomes
    were refused, and whether other jobs depend on any of them.
    """

    def __init__(
        self,
        state: AppState,
        worker_id: str,
        pools: Sequence[Pool],
        on_receipt: Callable[[Sequence[Attempt], Set[Attempt], bool], None],
    ) -> None:
        self.pools = pools
        self.outages = ErrorSuppressor()
        self.handover = Handover(state, lambda queue: any(pool.serves(queue) for pool in pools))
        self.fair = FairClaims(state)
        self.claiming = True
        #: The tokens of the latest claims of jobs that a job in this process waits for.
        self.awaited_tokens: deque[str] = deque(maxlen=100)
        self._unanswered_claims = UnansweredClaims()
        #: Called when a claim has found no job at all.
        self.on_empty_claim: Callable[[], None] = lambda: None
        #: While this returns true, outcomes are written, but jobs are left to other workers.
        self.is_output_blocked: Callable[[], bool] = lambda: False
        self._state = state
        self._worker_id = worker_id
        self._on_receipt = on_receipt
        self._overlap = state.unopened_store.overlap
        self._unsent: list[Attempt] = []
        #: The attempts that submitted their outcomes early and still run, with the store's replies.
        self._submitted: dict[Attempt, AsyncResult[bool]] = {}
        self._failed_writes = FailedWrites(state, self._on_retried_write)
        self._in_progress = 0
        self._work = Event()

    def loops(self) -> list[Callable[[], None]]:
        """Return the endless loops that the engine must run, each in a greenlet."""
        return [
            # While one loop waits for the store, the jobs that another loop has claimed can run.
            *[self._exchange_loop] * self._overlap,
            self._failed_writes.keep_writing,
            lambda: self.handover.keep_polling(self.suggest),
        ]

    @property
    def flushed(self) -> bool:
        """Whether every outcome has been written, and no exchange is in progress."""
        return not (self._unsent or self._in_progress or self._submitted or self._failed_writes)

    def submit(self, attempt: Attempt) -> bool:
        """Write the outcome of an attempt that keeps its slot. Return whether it was accepted."""
        answer = self._submitted[attempt] = AsyncResult()
        self._unsent.append(attempt)
        self._work.set()
        return bool(answer.get())

    def finish(self, pool: Pool, attempt: Attempt) -> None:
        """Free the attempt's slot, and queue its outcome unless that was submitted earlier."""
        # The slot is freed now, so that the exchange that writes this outcome also refills it.
        pool.free += 1
        if attempt.submitted:
            del self._submitted[attempt]
            self._work.set()
            return
        self._unsent.append(attempt)
        if len(self._unsent) == 1:
            self._work.set()

    def suggest(self, queues: Sequence[str] | None = None) -> None:
        """Claim from these queues soon. The default is the queue of each pool's last job."""
        for pool in self.pools:
            for queue in (pool.last_queue,) if queues is None else queues:
                if queue and pool.serves(queue):
                    pool.queues.suggest(queue)
        self._work.set()

    def claim_awaited(self, job: Record, pool: Pool) -> bool:
        """Claim one job ahead of its turn, and start it even if the pool has no free slot."""
        store = self._state.store
        if cells.read(store, PAUSED, job.queue) is not None or not self.claiming:
            return False
        token, claimed = new_token(self._worker_id), []
        self.awaited_tokens.append(token)
        pool.free -= 1
        try:
            claimed = unknown_jobs.claim(store, [job], token, self._state.now())
        except Exception:
            self._unanswered_claims.add(token)
            raise
        finally:
            if claimed:
                pool.start(claimed)
            else:
                pool.free += 1
                self._work.set()
        return bool(claimed)

    def release_unanswered_claims(self) -> None:
        """Hand back the jobs that were claimed by exchanges whose replies never arrived."""
        # While exchanges fail, so would the writes that hand jobs back. If only this process
        # fails, its lease runs out, and other workers recover the jobs.
        if not self.outages.since:
            self._unanswered_claims.hand_back(self._state.store, time.monotonic())

    def _exchange_loop(self) -> None:
        while True:
            self._work.clear()
            may_claim = self.claiming and len(self._failed_writes) < _MAX_FAILED_WRITES
            blocked = self.is_output_blocked()
            plans = self._plan() if may_claim and not blocked else []
            if not plans and not self._unsent:
                self._work.wait(_OUTPUT_CHECK_INTERVAL if blocked else None)
                continue
            self._in_progress += 1
            try:
                exchanged = self._exchange(plans)
            finally:
                self._in_progress -= 1
            if not exchanged:
                gevent.sleep(self.outages.pause)
            for pool, _ in plans:
                pool.all_started.wait()

    def _plan(self) -> _Plans:
        """Reserve free slots for the next claim, and divide them among the queues."""
        plans = []
        for pool in self.pools:
            if pool.free > 0 and pool.queues.has_candidates:
                parts = (
                    self._overlap
                    if pool.size >= _SPLIT_FROM and pool.workers < _MANY_WORKERS
                    else 1
                )
                slots = min(pool.free, math.ceil(pool.size / parts), _MAX_CLAIM)
                pool.free -= slots
                plans.append((pool, pool.queues.divide(slots)))
        return plans

    def _exchange(self, plans: _Plans) -> bool:
        """Write the waiting outcomes and claim the planned jobs. Return whether that worked."""
        attempts, self._unsent = self._unsent, []
        wants = {queue: n for _, shares in plans for queue, n in shares.items()}
        token, receipt = new_token(self._worker_id), None
        if any(pool.free > 0 and pool.queues.has_candidates for pool, _ in plans):
            self._work.set()
        from_lists = {}
        if self.handover.queues:
            from_lists = {queue: wants.pop(queue) for queue in self.handover.take_turns(wants)}
        with self.outages:
            recording.write_last_lines(self._state, (attempt.job for attempt in attempts))
            changes = _newest_changes(attempts)
            receipt = self.fair.exchange(changes, wants, token)
        if receipt is None:
            if self.outages.unexpected_since:
                self._failed_writes.add(attempts)
            else:
                self._unsent[:0] = attempts
            if wants:
                self._unanswered_claims.add(token)
            for pool, shares in plans:
                pool.free += sum(shares.values())
                for queue in shares:
                    pool.queues.suggest(queue)
            return False
        if from_lists:
            self._deliver(plans, [*receipt.claimed, *self._claim_from_lists(from_lists)])
        else:
            self._deliver(plans, receipt.claimed)
        if from_lists or self.handover.queues:
            # A claim tries either a queue's ready jobs or its waiting lists. If the claim found too
            # few jobs, the other place may still have some.
            self.suggest([*from_lists, *self.handover.queues])
        while self.fair.unfinished:
            self.suggest([self.fair.unfinished.pop()])
        self._handle_receipt(attempts, changes, receipt)
        return True

    def _claim_from_lists(self, wants: dict[str, int]) -> list[Record]:
        token = new_token(self._worker_id)
        with self.outages:
            return self.handover.claim(wants, token)
        self._unanswered_claims.add(token)
        self.handover.queues.clear()
        return []

    def _on_retried_write(self, attempt: Attempt, receipt: Receipt) -> None:
        self._handle_receipt([attempt], [attempt.outcome], receipt)
        self._work.set()

    def _handle_receipt(
        self, attempts: Sequence[Attempt], changes: Sequence[Change], receipt: Receipt
    ) -> None:
        """Pass the store's reply to the attempts that wait for it, and to the engine."""
        refused: Set[Attempt] = frozenset()
        if receipt.refused or len(changes) < len(attempts):
            refused = self._refused(attempts, changes, set(receipt.refused))
        if self._submitted:
            for attempt in attempts:
                if attempt.submitted:
                    self._submitted[attempt].set(attempt not in refused)
        self._on_receipt(attempts, refused, receipt.watched)

    def _refused(
        self, attempts: Sequence[Attempt], sent: Sequence[Change], refused_ids: Set[str]
    ) -> set[Attempt]:
        """Return the attempts whose outcomes were not written, either now or earlier."""
        applied = {(change.id, change.claim) for change in sent if change.id not in refused_ids}
        refused = {a for a in attempts if (a.outcome.id, a.outcome.claim) not in applied}
        # The store also refuses an outcome that it already has. The reply to an earlier write may
        # have been lost, or the supervisor may have written it while a job blocked this process.
        outages = ErrorSuppressor(quiet=True)
        while refused and outages.worth_retrying:
            with outages:
                found = self._state.store.get(list({a.record.id for a in refused}))
                records = {record.id: record for record in found}
                return refused - {
                    a for a in refused if outcomes.was_applied(a.outcome, records.get(a.record.id))
                }
            gevent.sleep(outages.pause)
        return refused

    def _deliver(self, plans: _Plans, claimed: Sequence[Record]) -> None:
        by_queue: defaultdict[str, list[Record]] = defaultdict(list)
        for record in claimed:
            by_queue[record.queue].append(record)
        for pool, shares in plans:
            pool.last_claim_was_full = all(
                len(by_queue.get(queue, ())) == n for queue, n in shares.items()
            )
            for queue, wanted in shares.items():
                records = by_queue.get(queue, ())
                if records:
                    pool.last_queue = queue
                    pool.start(records)
                pool.queues.record_claim(queue, wanted, len(records))
                pool.free += wanted - len(records)
        if plans and not claimed:
            self.on_empty_claim()


def _newest_changes(attempts: Sequence[Attempt]) -> list[Change]:
    """Return one outcome per job. A job that this worker claimed twice may have two."""
    changes = {attempt.record.id: attempt.outcome for attempt in attempts}
    if len(changes) < len(attempts):
        in_order = sorted(attempts, key=lambda attempt: attempt.job.claimed_at)
        changes = {attempt.record.id: attempt.outcome for attempt in in_order}
    return list(changes.values())
