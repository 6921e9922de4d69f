"""The supervisor, which starts worker processes, renews their leases and replaces them.

The supervisor runs no jobs and is not patched by gevent, so it keeps working whatever a job does to
a worker process.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType

from ... import schedules
from ...core.fleet import PoolInfo, WorkerInfo
from ...core.outages import ErrorSuppressor
from ...core.state import AppState
from ...log import logger, printable
from ...stores.base import DEADLINE
from .. import startup
from ..children import spawn
from ..children.protocol import GRACE, HURRY, PORT_IN_USE, RETIRE
from ..logs.context import tag_log_records
from ..maintenance import recovery
from ..maintenance.lease import Lease
from ..maintenance.recovery import ProcessExit
from .background_log import BackgroundLog
from .child import WorkerProcess
from .liveness import Liveness
from .ports import release_listening_ports

_CHECK_INTERVAL = 0.1
_MAX_RESTART_DELAY = 30.0
#: With ``--burst``, the supervisor exits after this many failed starts in a row.
_MAX_BURST_STARTS = 3
#: How many seconds the supervisor waits for its last log lines to be written when it exits.
_LOG_FLUSH_TIMEOUT = 2.0


@dataclass(frozen=True)
class SupervisorOptions:
    """The options that ``flask jerb worker`` was given."""

    pools: Sequence[PoolInfo]
    processes: int = 1
    #: A worker process that uses more than this many bytes is replaced.
    max_memory: int | None = None
    burst: bool = False
    alive_file: str | None = None


class Supervisor:
    """Keeps the requested number of worker processes running until a signal stops it."""

    def __init__(self, state: AppState, options: SupervisorOptions) -> None:
        self._state = state
        self._options = options
        self._target_count = options.processes
        self._processes: list[WorkerProcess] = []
        self._exits: deque[ProcessExit] = deque()
        self._exit_noticed = threading.Event()
        self._reports: deque[Callable[[], None]] = deque()
        self._errors = ErrorSuppressor()
        self._lease = Lease(state, self._leased_workers, self._measure)
        self._liveness = Liveness(options.alive_file)
        self._failed_starts = 0
        self._next_start_at = 0.0
        self._stop_requests = 0
        self._requested_at = 0.0
        self._stop_at = float("inf")
        paths = [*spawn.needed_paths(), state.app.root_path]
        self._needed_paths = [path for path in paths if os.path.exists(path)]
        self._exit_status = 0

    def run(self) -> int:
        """Supervise until all worker processes have stopped, and return the exit status."""
        log = BackgroundLog()
        log.start()
        try:
            self._run()
        finally:
            written = log.finish(_LOG_FLUSH_TIMEOUT)
        if not written:
            # A normal exit flushes the log handlers, which would wait for ever on the blocked log.
            os._exit(self._exit_status)
        return self._exit_status

    def _run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            # Under `nohup`, SIGHUP is already ignored and has to stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._request_stop)
        tag_log_records()
        startup.summarize(self._state, self._options.pools, self._options.processes)
        release_listening_ports()
        if self._options.burst:
            self._fire_due_schedules()
        self._start_missing_processes()
        self._lease.start(self._errors)
        for chore in (self._assist_blocked_processes, self._recover_jobs, self._report_outcomes):
            self._lease.chores.repeat(chore)
        try:
            self._supervise()
        finally:
            for process in self._processes:
                process.kill()
            self._liveness.close()
        give_up = time.monotonic() + DEADLINE
        while (self._exits or self._reports) and time.monotonic() < give_up:
            time.sleep(0.01)
        self._lease.chores.stopping.set()
        self._exit_noticed.set()
        self._lease.stop()

    def _fire_due_schedules(self) -> None:
        """Enqueue due schedules before a burst starts.

        The scheduler's thread might do so only after the burst has found no work and exited.
        """
        while not self._stop_requests:
            if not self._errors.worth_retrying:
                return
            with self._errors:
                schedules.tick(self._state)
                return
            time.sleep(self._errors.pause)
        self._target_count = 0

    def _supervise(self) -> None:
        handled, last = 0, time.monotonic()
        while self._processes or self._target_count:
            time.sleep(_CHECK_INTERVAL)
            now = time.monotonic()
            # The elapsed time is capped, so that time in which the supervisor itself was suspended
            # does not count against the worker processes.
            elapsed, last = min(now - last, 5 * _CHECK_INTERVAL), now
            if handled < self._stop_requests:
                handled += 1
                self._stop(hurry=handled > 1)
            for process in list(self._processes):
                self._check(process, elapsed)
            self._start_missing_processes()
            started = [process for process in self._processes if process.started]
            self._liveness.report(bool(started) and not any(p.frozen for p in started))

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        # A wrapper such as `timeout` sends the same signal twice, to this process and to its
        # process group. Signals that arrive together therefore count as one request.
        if time.monotonic() - self._requested_at > 0.05:
            self._stop_requests += 1
        self._requested_at = time.monotonic()

    def _stop(self, *, hurry: bool) -> None:
        self._target_count = 0
        allowed = 0.0 if hurry else self._state.settings.shutdown_timeout
        self._stop_at = min(self._stop_at, time.monotonic() + allowed)
        if hurry:
            logger.info("Stopping now. Running jobs are handed back.")
        else:
            logger.info("Stopping. Running jobs get %g s; signal again to stop now.", allowed)
        for process in self._processes:
            process.shared_state.stop_at, process.info.stopping = self._stop_at, True
            process.send(HURRY if hurry else signal.SIGTERM)

    def _check(self, process: WorkerProcess, elapsed: float) -> None:
        ended = process.check(elapsed, store_works=self._lease.heartbeat.steady_for > 0)
        if ended is None and time.monotonic() > self._stop_at + GRACE + 1:
            process.kill()
            ended = ProcessExit(process.info.id)
        if ended is not None:
            self._processes = [other for other in self._processes if other is not process]
            self._exits.append(process.with_outcomes(ended))
            self._exit_noticed.set()
            self._after_exit(process, ended)
        elif process.started:
            # Only a process that was started after the last failure shows that the app can be
            # loaded again.
            if process.created_at >= self._next_start_at:
                self._failed_starts = 0
            self._limit_memory(process)

    def _after_exit(self, process: WorkerProcess, ended: ProcessExit) -> None:
        if not self._target_count:
            return
        # A process that is being recycled frees its ports when it exits.
        may_be_freed = any(other.retiring for other in self._processes)
        if process.process.returncode == PORT_IN_USE and not (process.started or may_be_freed):
            logger.error(
                "A worker process could not start, because the app opens a port as it loads and"
                " that port is in use. Each worker process loads the app, so run only one, or let"
                " each open a port of its own."
            )
            self._exit_status = 1
            self._stop(hurry=False)
        elif not process.started:
            self._after_failed_start("could not start")
        elif ended.crash:
            logger.error("The worker process %d %s. Replacing it.", process.info.pid, ended.crash)
        elif self._options.burst and process.process.returncode == 0 and not process.retiring:
            self._target_count -= 1

    def _after_failed_start(self, failure: str) -> None:
        """Delay the next start, or stop for good if a deploy has removed this release's files."""
        if gone := [path for path in self._needed_paths if not os.path.exists(path)]:
            logger.error(
                "A worker process %s, and %s no longer exists. Exiting, so that the worker can be"
                " started again from the current release.",
                failure,
                printable(gone[0]),
            )
            self._exit_status = 1
            self._stop(hurry=False)
            return
        self._failed_starts += 1
        pause = min(2.0 ** min(self._failed_starts - 1, 10), _MAX_RESTART_DELAY)
        self._next_start_at = time.monotonic() + pause
        logger.error("A worker process %s. Trying again in %g s.", failure, pause)
        if self._options.burst and self._failed_starts >= _MAX_BURST_STARTS:
            self._target_count, self._exit_status = 0, 1

    def _limit_memory(self, process: WorkerProcess) -> None:
        limit, used = self._options.max_memory, process.info.memory
        # A process must finish a job before it is recycled. Otherwise an app that exceeds the limit
        # as soon as it is loaded would be restarted for ever.
        if limit and used > limit and not process.retiring and process.shared_state.status.finished:
            logger.info(
                "The worker process %d uses %d MB. Recycling it.", process.info.pid, used >> 20
            )
            process.retiring = True
            process.send(RETIRE)

    def _start_missing_processes(self) -> None:
        # A replacement starts while the retiring process finishes its jobs. To bound memory use,
        # there are never more than twice the requested number of processes.
        while (
            sum(not process.retiring for process in self._processes) < self._target_count
            and len(self._processes) < 2 * self._target_count
            and time.monotonic() >= self._next_start_at
        ):
            try:
                process = WorkerProcess(
                    self._state,
                    self._options.pools,
                    self._options.max_memory,
                    self._options.processes,
                )
            except OSError as error:
                self._after_failed_start(f"could not start ({error})")
            else:
                self._processes = [*self._processes, process]

    def _leased_workers(self) -> list[WorkerInfo]:
        return [process.info for process in self._processes if process.keeps_lease]

    def _measure(self) -> None:
        for process in self._processes:
            process.measure()

    def _assist_blocked_processes(self) -> float:
        for process in self._processes:
            if process.blocked:
                self._assist(process)
            else:
                process.timeouts, process.shared_state.revoked = {}, ""
        return 0.25

    def _assist(self, process: WorkerProcess) -> None:
        """Do the store calls that a process with a blocked event loop cannot do for itself.

        This writes the outcomes of its finished jobs, and tells the process if the blocking job has
        lost its claim, for example because the job was cancelled.
        """
        shared = process.shared_state
        tick, (blocker, _) = shared.status.tick, shared.job
        outcomes = process.outcomes()
        held = process.held_jobs(self._state, (tick, blocker, set(outcomes)))
        finished = [record.id for record in held if (record.id, record.token) in outcomes]
        process.note_written(tick, recovery.write_outcomes(self._state, finished, outcomes))
        unfinished = [record.id for record in held if record.id not in finished]
        if not blocker and process.timeouts.keys() != set(unfinished):
            process.timeouts = recovery.timeouts(self._state, unfinished)
        # A job that finished in time may still be running a signal receiver or a teardown function.
        # Its claim has ended, but the job must not be interrupted for that.
        in_teardown = any(id == blocker for id, _ in outcomes) and blocker not in shared.overdue
        shared.revoked = "" if blocker in unfinished or in_teardown else blocker

    def _report_outcomes(self) -> float:
        """Log and signal the outcomes of recovered jobs.

        This has its own thread, because the app's signal receivers may block, for example on a full
        log pipe, and must not delay recovery.
        """
        while self._reports:
            try:
                self._reports[0]()
            finally:
                self._reports.popleft()
        return _CHECK_INTERVAL

    def _recover_jobs(self) -> float:
        """Wait for a worker process to exit, then recover its jobs and release its lease."""
        if not self._exits:
            self._exit_noticed.wait()
        self._exit_noticed.clear()
        while self._exits:
            # Each try reads all running jobs, which is in vain while the store takes no writes.
            if self._lease.heartbeat.failing:
                return _CHECK_INTERVAL
            recovery.recover_after_exit(self._state, self._exits[0], self._reports.append)
            self._lease.release(self._exits[0].worker_id)
            self._exits.popleft()
        return 0.0
