"""The engine, which claims and runs jobs in one process. gevent's patch must be applied."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Sequence, Set
from contextlib import ExitStack
from typing import Any, Protocol

import gevent
import gevent.pool
from gevent.event import Event
from gevent.lock import Semaphore

from .. import signals
from ..chunking import chunks
from ..compat import multiprocessing
from ..compat.gevent import replace_hub, watch_children_before_fork
from ..core import outages
from ..core.fleet import PoolInfo, live_workers
from ..core.outages import ErrorSuppressor, keep_running
from ..core.state import AppState, BoundJob
from ..errors import JobInterrupted
from ..limits import gates
from ..log import logger
from ..monitoring import history
from ..records import RUNNING, Record
from ..stores.base import DEADLINE
from ..workflows import dependencies
from . import reporting
from .attempt import Attempt
from .children.journal import Journal
from .children.protocol import GRACE, SQL_STOP_TIMEOUT
from .children.shared_state import ProcessStatus, SharedState
from .dispatcher import Dispatcher
from .entry_writer import Primitives
from .executors import forks, gevent_support, ownership, signal_calls
from .executors.computing import ComputeMeter
from .executors.greenlets import GreenletExecutor, Pool
from .executors.placement import Placement
from .executors.processes import ProcessExecutor
from .executors.statements import Statements
from .executors.timeouts import Watchdog
from .followups import BackgroundFollowUps
from .lending import Lender
from .logs import capture, recording, streams
from .logs.context import tag_log_records
from .maintenance import recovery
from .poller import QueuePoller
from .progress import BackgroundWriter
from .queue_weights import WeightedQueues
from .stopping import StopReason

_CLAIM_CHECK_INTERVAL = 0.5
#: If the log lines of this many exchanges wait for a slow handler, no more jobs are claimed.
_LOG_BACKLOG = 20
#: Seconds after which blocked output is reported. A slow reader blocks it only for moments.
_OUTPUT_PATIENCE = 2.0
_PRIMITIVES = Primitives(Event, Semaphore)


class Bridge(Protocol):
    """Brings jobs in from another system."""

    def run(self) -> None:
        """Move jobs in an endless loop. The engine runs this in a greenlet, and later kills it."""

    def pending(self) -> bool:
        """Whether there is work left that ``--burst`` should wait for."""

    def close(self) -> None: ...


class Engine:
    """Connects the dispatcher, the poller and the executors, and runs their background loops.

    :param on_stuck: Called, repeatedly, for a job that was interrupted and has not stopped.
    """

    def __init__(
        self,
        state: AppState,
        worker_id: str,
        pools: Sequence[PoolInfo],
        shared_state: SharedState,
        journal: Journal,
        isolated: ProcessExecutor,
        on_stuck: Callable[[Attempt], None],
    ) -> None:
        self._state = state
        self._id = worker_id
        self._shared_state = shared_state
        self._journal = journal
        shared_state.on_finished = journal.add
        self._finished = 0
        self._needs_collection = False
        self._output_flowed_at = time.monotonic()
        self._outages = ErrorSuppressor(quiet=True)
        self._pools = [
            Pool(info, WeightedQueues(state.settings.queues), self._run) for info in pools
        ]
        self._dispatcher = Dispatcher(state, worker_id, self._pools, self._on_receipt)
        self._poller = QueuePoller(state, self._dispatcher)
        self._writer = BackgroundWriter(state, self._outages, _PRIMITIVES)
        self._placement = Placement(state, isolated)
        self._dispatcher.handover.free_processes = self._placement.free_processes
        self._lender = Lender(state, self._dispatcher, isolated)
        meter = ComputeMeter(self._placement.on_computing_run)
        self._watchdog = Watchdog(shared_state, self._publish_status, on_stuck, meter)
        self.statements = Statements(
            state.app,
            shared_state,
            lambda: ownership.owner(gevent.getcurrent()),
            isolated.shared_states,
        )
        self._patches = ExitStack()
        self._greenlets = GreenletExecutor(self._pools, self._watchdog)
        self._processes = isolated
        self._logging = gevent.pool.Group()
        self._dispatcher.is_output_blocked = self._is_output_blocked
        self._job_logs = ExitStack()
        self._follow_ups = BackgroundFollowUps(state)
        self._bridge: Bridge | None = (
            state.make_bridge(worker_id, self._free_slots) if state.make_bridge else None
        )
        self._loops: list[Any] = []
        self._started_at = self._abandoned_until = 0.0

    def start(self) -> None:
        """Send ``worker_started``, and begin to claim jobs. This returns at once."""
        gevent_support.make_cooperative(self._state)
        self.statements.start()
        self._patches.callback(self.statements.close)
        multiprocessing.patch()
        watch_children_before_fork()
        self._patches.enter_context(signal_calls.refused(self._placement.on_signal_call))
        self._state.while_waiting = self._lender.while_waiting
        tag_log_records()
        capture.start(self._state)
        self._job_logs.enter_context(recording.writing_regularly(self._state))
        self._started_at = time.monotonic()
        reporting.notify(self._state.app, signals.worker_started)
        self._publish_status()
        self._watchdog.start()
        self._on_fork = forks.FirstInChild(self._after_fork)
        self._placement.sync()
        loops = [
            *self._dispatcher.loops(),
            self._poller.keep_polling,
            self._poller.listen,
            self._follow_ups.keep_waking,
            self._follow_ups.keep_refilling,
            self._placement.keep_syncing,
            self._lender.keep_lending,
            self._check_claims,
            self._flush_history,
            *([self._bridge.run] if self._bridge else []),
        ]
        self._loops = [gevent.spawn(keep_running, loop, may_exit=True) for loop in loops]

    @property
    def busy(self) -> bool:
        """Whether any job is running."""
        return bool(self._watchdog.running)

    def is_done(self) -> bool:
        """Whether no job is due or running, so that a worker with ``--burst`` can exit."""
        if not self._is_idle():
            return False
        finished = self._finished
        with self._outages:
            pending = (
                self._may_have_to_recover()
                or dependencies.advance(self._state)
                or (self._bridge is not None and self._bridge.pending())
                or any(map(self._free_slots, gates.waiting_queues(self._state.store)))
                or self._poller.poll()
                or self._dispatcher.handover.poll()
            )
            return not pending and self._is_idle() and finished == self._finished
        return False

    def stop(self, out_of_time: Callable[[], bool]) -> None:
        """Stop claiming, let jobs finish until ``out_of_time``, and hand back the rest."""
        self._dispatcher.claiming = False
        reporting.notify(self._state.app, signals.worker_stopping)
        _wait_until(lambda: self._is_idle() or out_of_time())
        self.hand_back(GRACE)
        _wait_until(lambda: self._dispatcher.flushed and not self._logging, DEADLINE)
        self._follow_ups.write_pending()
        self._placement.save()
        with self._outages:
            if self._finished:
                dependencies.wake(self._state)
                self._follow_ups.history.flush()
        gevent.killall(self._loops, timeout=DEADLINE)
        if self._bridge is not None:
            self._bridge.close()
        self._writer.close()
        self._job_logs.close()
        self._on_fork.close()
        self._greenlets.close()
        self._processes.close()
        self._patches.close()

    def hand_back(self, patience: float, but: Attempt | None = None) -> None:
        """Stop the running jobs, and wait up to ``patience`` seconds for their outcomes.

        :param but: A job that is stuck, and so is not waited for.
        """
        self._dispatcher.claiming = False

        def stopped() -> bool:
            self._watchdog.stop_all()
            stuck = 0 if but is None else 1
            return self._jobs_held() <= stuck and self._dispatcher.flushed

        _wait_until(stopped, patience)

    def _may_have_to_recover(self) -> bool:
        """Whether a running job may belong to a dead worker, which takes a lease to find out."""
        if time.monotonic() < self._abandoned_until:
            return True
        if found := recovery.may_be_abandoned(self._state, self._id, self._started_at):
            # The search reads all running jobs, so it gets rarer the longer the wait lasts.
            now = time.monotonic()
            self._abandoned_until = now + min((now - self._started_at) / 5, 2.0)
        return found

    def _after_fork(self) -> None:
        """Keep a forked child from running its parent's jobs and background loops."""
        self._dispatcher.claiming = False
        self._watchdog.abandon()
        forks.exit_after_job(self._watchdog.running)
        # If no job is running, the fork came from the app that embeds this worker. The child then
        # keeps the default event loop, which gevent needs to start subprocesses.
        if not self._is_idle():
            replace_hub()

    def _run(self, pool: Pool, record: Record) -> None:
        """Run one claimed job. A pool calls this in the greenlet of the job's slot."""
        attempt = Attempt(self._state, record, self._writer, self._shared_state)
        self._watchdog.enter(attempt)
        try:
            if attempt.function is None:
                attempt.end_with(self._dispatcher.handover.pass_on(record))
            elif self._placement.wants_process(attempt):
                self._run_isolated(pool, attempt, attempt.function)
            else:
                self._greenlets.start(attempt, self._submit)
        except Exception as error:
            _log_unexpected(attempt, error)
            if not attempt.submitted:
                attempt.end_with_error(error)
        if not attempt.submitted:
            self._before_write(attempt)
        self._watchdog.leave(attempt)
        if attempt.error is not None:
            self._needs_collection |= attempt.interrupted
            attempt.release_error()
        if attempt in self._lender.awaited:
            self._lender.take_back(attempt)
        self._finished += 1
        self._dispatcher.finish(pool, attempt)

    def _run_isolated(self, pool: Pool, attempt: Attempt, job: BoundJob) -> None:
        """Run the job in an isolated process. If none is free, the job waits in the store."""
        record, handover = attempt.record, self._dispatcher.handover
        if record.token in self._dispatcher.awaited_tokens:
            may_start = self._processes.has_room_for_awaited_job
        else:
            has_room = self._placement.free_processes(job.name) > 0
            may_start = has_room and not handover.would_overtake(record)
        if may_start:
            self.statements.answer_parent()
            if self._placement.only_computes(job):
                self._processes.computing.add(attempt)
            with self._lender.while_isolated(attempt, pool):
                self._processes.start(attempt, self._submit)
        else:
            like_all_calls = self._placement.isolates(job)
            attempt.end_with(handover.wait_for_process(record, like_all_calls=like_all_calls))
        self._dispatcher.suggest(handover.offer_processes())

    def _submit(self, attempt: Attempt) -> bool:
        self._before_write(attempt)
        return self._dispatcher.submit(attempt)

    def _before_write(self, attempt: Attempt) -> None:
        """End a stopped job's subprocesses and tasks, and save the outcome in the journal.

        Once this has returned, the outcome may be written and the job's next run may start.
        """
        try:
            was_stopped = attempt.error is not None and isinstance(attempt.error, JobInterrupted)
            if was_stopped:
                if left := ownership.programs_of(attempt):
                    left.kill()
                ownership.wait_for_stopped_tasks(attempt, SQL_STOP_TIMEOUT)
            self._journal.add(attempt)
        except Exception as error:
            _log_unexpected(attempt, error)

    def _on_receipt(
        self, attempts: Sequence[Attempt], refused: Set[Attempt], watched: bool
    ) -> None:
        self._journal.forget(attempts)
        gate_names = [name for a in attempts if a.gates for name in a.gates]
        accepted = [a for a in attempts if a not in refused] if refused else attempts
        self._follow_ups.after_outcomes(
            [(attempt.record, attempt.outcome) for attempt in accepted],
            [attempt.record for attempt in refused],
            watched=watched,
            gate_names=gate_names,
        )
        if gate_names:
            # A gate's marker is only sure to last for a second after the blocked job's claim.
            late = self._state.clock.estimate() - gates.MARKER_GRACE / 2
            slow = (a.outcome for a in attempts if a.gates and a.job.claimed_at < late)
            self._follow_ups.mark_again(change.waits_on for change in slow if change.waits_on)
        if unlogged := [a for a in attempts if a.report is not None and not a.submitted]:
            self._logging.spawn(_log_outcomes, unlogged, refused)
        if refused:
            ids = sorted(attempt.record.id for attempt in refused)
            message = "Outcomes not written, as their claims had ended: %s"
            self._logging.spawn(logger.debug, message, ids)

    def _is_output_blocked(self) -> bool:
        return len(self._logging) >= _LOG_BACKLOG or streams.are_blocked()

    def _flush_history(self) -> None:
        """Write the history regularly, and count the workers that share each pool's queue."""
        while True:
            finished = self._finished
            gevent.sleep(history.FLUSH_INTERVAL)
            if self._needs_collection:
                # A job that was interrupted inside SQLAlchemy can leave a connection in a reference
                # cycle. It keeps its locks and its place in the pool until it is collected.
                self._needs_collection = False
                gc.collect()
            with self._outages:
                outages.publish(self._state)
                self._follow_ups.history.flush()
                if self._finished > finished:
                    workers = live_workers(self._state.store, self._state.now())
                    for pool in self._pools:
                        pool.workers = sum(worker.serves(pool.last_queue) for worker in workers)

    def _free_slots(self, queue: str) -> int:
        """How many more jobs from this queue could start here now."""
        claiming = self._dispatcher.claiming and not self._is_output_blocked()
        return sum(max(pool.free, 0) for pool in self._pools if claiming and pool.serves(queue))

    def _check_claims(self) -> None:
        before: set[Attempt] = set()
        while True:
            gevent.sleep(_CLAIM_CHECK_INTERVAL)
            running = set(self._watchdog.running)
            with self._outages:
                # Only jobs that were also running at the last check are looked up, so that short
                # jobs cost no store call.
                self._stop_lost_claims(running & before)
                self._dispatcher.release_unanswered_claims()
            before = running
            self._processes.close_idle()

    def _stop_lost_claims(self, attempts: Set[Attempt]) -> None:
        """Stop the jobs that were cancelled, deleted, or given to another worker."""
        held = {
            (record.id, record.token)
            for ids in chunks(list({attempt.record.id for attempt in attempts}))
            for record in self._state.store.get(ids, bodies=False)
            if record.status == RUNNING
        }
        for attempt in attempts:
            # An attempt that has submitted its outcome has ended its claim itself.
            if (attempt.record.id, attempt.record.token) not in held and not attempt.submitted:
                is_isolated = attempt in self._processes.running
                executor = self._processes if is_isolated else self._greenlets
                executor.interrupt(attempt, StopReason.CLAIM_LOST)

    def _publish_status(self) -> None:
        failing_since = self._dispatcher.outages.since or self._poller.outages.since
        held = len(self._watchdog.running)
        now = time.monotonic()
        if not self._is_output_blocked():
            self._output_flowed_at = now
        blocked = now - self._output_flowed_at > _OUTPUT_PATIENCE
        self._shared_state.beat(ProcessStatus(now, failing_since, held, self._finished, blocked))

    def _jobs_held(self) -> int:
        lent = len(self._lender.loans) + len(self._lender.without_slot)
        return self._greenlets.slots_in_use + lent

    def _is_idle(self) -> bool:
        return not self._jobs_held() and self._dispatcher.flushed


def _log_unexpected(attempt: Attempt, error: Exception) -> None:
    outages.note(error)
    name, id = attempt.record.name, attempt.record.id
    logger.error("The worker met an unexpected error with %s %s", name, id, exc_info=error)


def _log_outcomes(attempts: Sequence[Attempt], refused: Set[Attempt]) -> None:
    for attempt in attempts:
        attempt.log_outcome(attempt not in refused)


def _wait_until(condition: Callable[[], bool], patience: float = float("inf")) -> None:
    deadline = time.monotonic() + patience
    while not condition() and time.monotonic() < deadline:
        gevent.sleep(0.01)
