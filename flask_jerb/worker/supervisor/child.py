"""The supervisor's view of one worker process: whether it is healthy, and when to kill it."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from collections.abc import Sequence

import psutil

from ...core.fleet import PoolInfo
from ...core.state import AppState
from ...log import logger
from ...records import Change, Record
from ...stores.base import DEADLINE
from ..children import journal, shared_memory
from ..children.protocol import BLOCKED_AFTER, GRACE
from ..children.spawn import Child, Role
from ..maintenance.heartbeat import new_worker_id, new_worker_info
from ..maintenance.recovery import ProcessExit, held_by
from ..stopping import StopReason, reason_to_stop

#: How many seconds the app may take to load, and code outside any job may block the event loop.
_UNRESPONSIVE_TIMEOUT = 300.0


class WorkerProcess(Child):
    """A worker process that the supervisor has started."""

    def __init__(
        self, state: AppState, pools: Sequence[PoolInfo], max_memory: int | None, workers: int = 1
    ) -> None:
        id = new_worker_id()
        self._journal = shared_memory.create()
        # The journal is closed only when this object is collected, because another thread may still
        # be reading it after the process has ended.
        weakref.finalize(self, os.close, self._journal)
        super().__init__(Role(id, journal=self._journal, max_memory=max_memory, workers=workers))
        self.info = new_worker_info(state, id, self.pid, pools)
        #: The timeouts of the unfinished jobs by job id. Only filled while the process is blocked.
        self.timeouts: dict[str, float] = {}
        #: The process's last tick, and the outcomes that the supervisor has written since then.
        self._written: tuple[float, list[tuple[Record, Change]]] = 0.0, []
        #: The ids of the jobs that the process held, and its activity when they were looked up.
        self._held: tuple[object, list[str]] = None, []
        self.retiring = False
        # These durations add up the supervisor's check intervals instead of reading the clock, so
        # that time in which the supervisor was suspended too does not count.
        self.silent_for = self._stuck_for = self._failing_for = self._exiting_for = 0.0
        #: For how long the event loop has been blocked with no job known to be executing.
        self._silent_outside_job_for = 0.0
        self._tick = 0.0

    @property
    def started(self) -> bool:
        return self.shared_state.status.tick > 0

    @property
    def blocked(self) -> bool:
        # `started` may have become true since the last check. The silence up to that check was
        # then only the time that the app took to load.
        return self._tick > 0 and self.silent_for > BLOCKED_AFTER / 2

    @property
    def keeps_lease(self) -> bool:
        """Whether the supervisor should renew this process's lease.

        Renewal stops once the process's store calls have failed for a whole lease while the
        supervisor's calls worked, so that other workers can take over the jobs.
        """
        return self.started and self._failing_for <= self._max_failing_time

    @property
    def _max_failing_time(self) -> float:
        return max(self.info.lease, 2 * DEADLINE)

    @property
    def frozen(self) -> bool:
        """Whether the event loop is blocked by anything but a job that is within its timeout."""
        return self.blocked and (self._stuck_for > 0 or not self._has_work or self._is_suspended())

    @property
    def _has_work(self) -> bool:
        return bool(self.shared_state.job[0] or self.timeouts)

    def outcomes(self) -> journal.Outcomes:
        return journal.read(self._journal)

    def held_jobs(self, state: AppState, activity: object) -> list[Record]:
        """Return the jobs that this blocked process holds.

        Finding them means reading the running jobs of all workers. A process claims nothing while
        it stands still, so that is done only once, and later calls read those jobs by id.

        :param activity: A value that changes whenever the process starts or finishes a job.
        """
        earlier, ids = self._held
        held = held_by(state, self.info.id, among=ids if activity == earlier else None)
        self._held = activity, [record.id for record in held]
        return held

    def note_written(self, tick: float, written: list[tuple[Record, Change]]) -> None:
        """Remember outcomes that the supervisor wrote while the process was blocked at ``tick``.

        If the event loop runs again, the process logs and signals these outcomes itself. Otherwise
        the supervisor has to, after the process has ended.
        """
        earlier_tick, earlier = self._written
        self._written = tick, (earlier + written if tick == earlier_tick else written)

    def with_outcomes(self, ended: ProcessExit) -> ProcessExit:
        """Add the outcomes that the process left unwritten or unreported to ``ended``."""
        tick, written = self._written
        ended_while_blocked = self.process.returncode < 0 and tick == self.shared_state.status.tick
        unreported = written if ended_while_blocked else []
        return ended._replace(outcomes=self.outcomes(), unreported=unreported)

    def measure(self) -> None:
        status = self.shared_state.status
        self.info.running, self.info.output_blocked = status.running, bool(status.output_blocked)
        with contextlib.suppress(psutil.Error):
            self.info.memory = self.job_process.memory_info().rss

    def check(self, elapsed: float, store_works: bool) -> ProcessExit | None:
        """Check on the process, and kill it if it is stuck. Return how it ended, if it has.

        :param elapsed: The seconds since the last check.
        :param store_works: Whether the supervisor itself can reach the store.
        """
        status, (job, deadline) = self.shared_state.status, self.shared_state.job
        reason = reason_to_stop(job, deadline, time.monotonic(), self.shared_state.revoked)
        overdue = [job] if reason is StopReason.TIMEOUT else []
        self._exiting_for += elapsed if self.shared_state.gave_up else 0.0
        # A process that is trying to exit can hang while it flushes its output to a full pipe.
        if self._exiting_for > 1:
            self.kill()
        if (code := self.process.poll()) is not None:
            if self.shared_state.gave_up:
                logger.error(
                    "The worker process %d was ended, since a job would not stop.", self.pid
                )
                return ProcessExit(self.info.id, overdue=self.shared_state.overdue)
            return ProcessExit(self.info.id, crash=self.exit_description if code or job else "")
        self.silent_for = self.silent_for + elapsed if status.tick == self._tick else 0.0
        self._silent_outside_job_for = (
            self._silent_outside_job_for + elapsed if self.silent_for and not job else 0.0
        )
        self._tick = status.tick
        stuck = self.blocked and job and reason is not None
        self._stuck_for = self._stuck_for + elapsed if stuck else 0.0
        failing = status.failing_since and store_works and not self.blocked
        self._failing_for = self._failing_for + elapsed if failing else 0.0
        if self._stuck_for > GRACE:
            overdue += self.shared_state.overdue
            return self._kill_because(
                f"is stuck in the job {job}", ProcessExit(self.info.id, overdue=overdue)
            )
        if self._failing_for > 2 * self._max_failing_time:
            return self._kill_because("cannot reach the store", ProcessExit(self.info.id))
        if self.silent_for > self.info.lease and self._is_suspended():
            return self._kill_because(
                "has been suspended for longer than its lease", ProcessExit(self.info.id)
            )
        # A thread that the jobs share may be holding the GIL for any one of them, so the process
        # gets the longest of their timeouts.
        if timeouts := self.timeouts:
            if self._silent_outside_job_for > max(timeouts.values()) + GRACE:
                ended = ProcessExit(self.info.id, overdue=list(timeouts))
                return self._kill_because(
                    "has been blocked past the timeouts of all its jobs", ended
                )
        elif self._silent_outside_job_for > _UNRESPONSIVE_TIMEOUT:
            return self._kill_because(
                "does not answer", ProcessExit(self.info.id, crash="stopped answering")
            )
        return None

    def _kill_because(self, why: str, ended: ProcessExit) -> ProcessExit:
        self.kill()
        logger.error("Ended the worker process %d, which %s.", self.pid, why)
        return ended

    def _is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return self.job_process.status() == psutil.STATUS_STOPPED
        return False
