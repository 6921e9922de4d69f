"""Running jobs in isolated processes, for jobs that block and jobs that may crash."""

from __future__ import annotations

import contextlib
import heapq
import socket
import subprocess
import time
from collections.abc import Callable, Sequence

import gevent
import gevent.pool
import psutil

from ...core import outcomes
from ...core.state import AppState
from ...errors import JobInterrupted, JobTimeout
from ...log import logger
from ..attempt import Attempt, Submit
from ..children.journal import ISOLATED_SECTIONS, Journal
from ..children.protocol import GRACE, INTERRUPT, PORT_IN_USE
from ..children.shared_state import SharedState
from ..children.spawn import Child, Role
from ..maintenance import recovery
from ..stopping import StopReason, reason_to_stop
from .base import Executor
from .capacity import read_resources
from .channel import Channel, Report, Task

#: Seconds after which an idle process is shut down, to free its memory.
_IDLE_TIMEOUT = 300.0
#: The same for a process beyond the capacity, which was started while another one's job waited.
_SURPLUS_IDLE_TIMEOUT = 5.0
#: A job that waits for another job keeps its process, but lets a further one start. For jobs other
#: than the awaited one, that stops at this multiple of the capacity.
_MAX_OVERCOMMIT = 2
#: Seconds that a new process gets to load the app.
_START_TIMEOUT = 300.0
#: Seconds to wait after a process failed to start, before another is tried.
_RESTART_INTERVAL = 15.0
_POLL_INTERVAL = 0.1
#: Seconds that the receivers of ``worker_stopping`` get.
_STOP_TIMEOUT = 2.0


class ProcessUnavailable(Exception):
    """No isolated process can be started. The message becomes the waiting job's reason."""


class _Process(Child):
    def __init__(self, program: Sequence[str], journal: Journal, *, avoids_ports: bool) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            role = Role(journal=journal.descriptor, channel=theirs.fileno())
            role.avoids_ports = avoids_ports
            super().__init__(role, program)
        self.channel = Channel(ours)
        self.used_at = time.monotonic()

    def kill(self) -> None:
        super().kill()
        self.channel.close()

    def shut_down(self) -> None:
        """End an idle process, after giving it time to send ``worker_stopping``."""
        try:
            with contextlib.suppress(OSError):
                self.channel.send(None)
                self.channel.readable(_STOP_TIMEOUT)
        finally:
            self.kill()

    @property
    def memory(self) -> int:
        with contextlib.suppress(psutil.Error):
            return int(self.job_process.memory_info().rss)
        return 0


class ProcessExecutor(Executor):
    """Runs each job in a child process that runs one job at a time, and is reused.

    :param max_memory: A process that uses more bytes than this after a job is replaced.
    :param program: Returns the command that starts a process, if it is not the worker's own.
    :param workers: How many worker processes share the machine's memory.
    :param takes_moved_jobs: Whether jobs with ``isolated="auto"`` may be moved here.
    """

    def __init__(
        self,
        state: AppState,
        journal: Journal,
        *,
        max_memory: int | None = None,
        program: Callable[[], Sequence[str]] = tuple,
        workers: int = 1,
        takes_moved_jobs: bool = True,
    ) -> None:
        resources, app_size = read_resources(), psutil.Process().memory_info().rss
        setting = state.settings.isolated_processes
        self.capacity = setting or resources.processes(app_size, workers)
        self._computing_capacity = setting or resources.usable_cores
        in_memory = max(resources.processes_in_memory(app_size, workers), self.capacity)
        self._max_processes = min(_MAX_OVERCOMMIT * self.capacity, in_memory)
        self.takes_moved_jobs = takes_moved_jobs
        #: The running jobs, those of them that have lent their slots, and those that only compute.
        self.running: set[Attempt] = set()
        self.waiting: set[Attempt] = set()
        self.computing: set[Attempt] = set()
        #: Called with the id that a job has begun to wait for, and with "" when the wait is over.
        self.on_wait: Callable[[Attempt, str], None] = lambda attempt, job_id: None
        self._state = state
        self._max_memory = max_memory
        self._program = program
        #: Why the last process failed to start, and the time until which no other is tried.
        self._failure, self._failed_until = "", 0.0
        #: Set only once a port has kept the app from loading. An app that handles that error itself
        #: may use the port to do something in just one process.
        self._avoids_ports = False
        self._journal = journal
        self._free_sections = list(range(1, 1 + ISOLATED_SECTIONS))
        self._idle: list[_Process] = []
        self._busy: dict[Attempt, _Process] = {}
        #: The greenlet that starts a process ahead of need, and whether a job waits for that one.
        self._spare, self._spare_is_taken = gevent.pool.Group(), False

    @property
    def can_start(self) -> bool:
        """False for a while after a process has failed to start."""
        return time.monotonic() > self._failed_until

    @property
    def has_room_for_awaited_job(self) -> bool:
        """Such a job may exceed the capacity by one, if another job took the place lent to it."""
        return len(self.running - self.waiting) <= self.capacity and bool(self._free_sections)

    def room(self, *, computing: bool) -> int:
        """Return how many more jobs may start.

        :param computing: Whether the jobs only compute, so that the cores limit them too.
        """
        active = self.running - self.waiting
        room = min(self.capacity - len(active), self._max_processes - len(self.running))
        if computing:
            room = min(room, self._computing_capacity - len(active & self.computing))
        return max(room, 0)

    def start(self, attempt: Attempt, submit: Submit) -> None:
        """The caller must have checked that there is room for the job."""
        task = Task(attempt.record, heapq.heappop(self._free_sections))
        self.running.add(attempt)
        try:
            self._run(attempt, task, submit)
        except JobInterrupted as stop:
            attempt.end_with(outcomes.handed_back(attempt.record))
            attempt.submit_with(submit)
            logger.info("%s %s was stopped. %s", attempt.record.name, attempt.record.id, stop)
        except ProcessUnavailable as reason:
            now = self._state.clock.estimate()
            attempt.end_with(outcomes.postponed(attempt.record, now, str(reason)))
        finally:
            heapq.heappush(self._free_sections, task.section)
            self.running.remove(attempt)
            self._busy.pop(attempt, None)
            self.computing.discard(attempt)

    def shared_states(self) -> list[SharedState]:
        """Return the shared pages of the processes that run jobs. Any thread may call this."""
        return [process.shared_state for process in self._busy.copy().values()]

    def start_spare(self) -> None:
        """Start a process in the background if there is none, since a job may need one soon."""
        if self.can_start and not (self._idle or self.running or self._spare):
            self._spare_is_taken = False
            self._spare.spawn(self._start_spare)

    def interrupt(self, attempt: Attempt, reason: StopReason) -> None:
        # The greenlet that waits for the job's process sees the request, and sends the signal.
        attempt.request_stop(reason)

    def close_idle(self) -> None:
        """Shut down the process that has been idle longest, if that is too long."""
        surplus = len(self._idle) + len(self.running) > self.capacity
        timeout = _SURPLUS_IDLE_TIMEOUT if surplus else _IDLE_TIMEOUT
        if self._idle and time.monotonic() - self._idle[0].used_at > timeout:
            gevent.spawn(self._idle.pop(0).shut_down)

    def close(self) -> None:
        self._spare.kill()
        idle, self._idle = self._idle, []
        gevent.joinall([gevent.spawn(process.shut_down) for process in idle])

    def _run(self, attempt: Attempt, task: Task, submit: Submit) -> None:
        process = self._busy[attempt] = self._ready_process(attempt)
        try:
            process.channel.send(task)
            while (report := self._wait_for_report(process, attempt)).wants_answer:
                attempt.end_with(report.outcome, report.gates)
                process.channel.send(attempt.submit_with(submit))
        except (OSError, EOFError, JobInterrupted) as error:
            process.kill()
            if attempt.submitted:
                name, id = attempt.record.name, attempt.record.id
                logger.warning("%s %s had finished when its process was lost.", name, id)
                return
            if isinstance(error, JobTimeout):
                ending = recovery.timed_out(self._state, attempt.record)
            elif isinstance(error, JobInterrupted):
                raise
            elif attempt.stop is not None:
                raise attempt.stop from None
            else:
                ending = recovery.crashed(
                    self._state, attempt.record, process.exit_description, alone=True
                )
            attempt.end_with(ending.change)
            if attempt.submit_with(submit):
                ending.report()
            return
        if report.interrupted or (self._max_memory and process.memory > self._max_memory):
            process.shut_down()
        else:
            process.used_at = time.monotonic()
            self._idle.append(process)
        attempt.end_with(report.outcome, report.gates)

    def _start_spare(self) -> None:
        # If this fails, so will the start for the first job, which reports the cause.
        with contextlib.suppress(OSError, EOFError):
            self._idle.append(self._start_process(self._program(), None))

    def _ready_process(self, attempt: Attempt) -> _Process:
        if self._spare and not self._spare_is_taken:
            self._spare_is_taken = True
            while not self._spare.join(_POLL_INTERVAL):
                if attempt.stop is not None:
                    raise attempt.stop
        while self._idle:
            if (process := self._idle.pop()).process.poll() is None:
                return process
            process.kill()
        if self.can_start:
            program: Sequence[str] = ()
            try:
                return self._start_process(program := self._program(), attempt)
            except ProcessUnavailable as reason:
                why, remedy = str(reason), "Run `flask jerb worker`"
            except (OSError, EOFError) as error:
                why = "it could not load the app" if isinstance(error, EOFError) else str(error)
                remedy = "Run `flask jerb worker`" if program else "See the worker's log"
            self._failure = f"Needs a process of its own, but {why}. {remedy}"
            self._failed_until = time.monotonic() + _RESTART_INTERVAL
            logger.error("%s %s waits. %s.", attempt.record.name, attempt.record.id, self._failure)
        raise ProcessUnavailable(self._failure)

    def _start_process(self, program: Sequence[str], attempt: Attempt | None) -> _Process:
        avoids_ports = self._avoids_ports
        process = _Process(program, self._journal, avoids_ports=avoids_ports)
        try:
            while not process.channel.readable(_POLL_INTERVAL):
                if attempt is not None and attempt.stop is not None:
                    raise attempt.stop
                if time.monotonic() - process.used_at > _START_TIMEOUT:
                    raise TimeoutError("the app did not load")
            process.channel.receive(bool)
        except BaseException as error:
            if isinstance(error, EOFError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.process.wait(1)
            process.kill()
            if process.process.returncode != PORT_IN_USE:
                raise
            if avoids_ports:
                raise OSError("the app opens a port as it loads, and that is in use") from None
            logger.info("The app opens a port as it loads. Isolated processes get another one.")
            self._avoids_ports = True
            return self._start_process(program, attempt)
        return process

    def _wait_for_report(self, process: _Process, attempt: Attempt) -> Report:
        """Wait for the next report. If the job must stop, signal it, and raise if it does not."""
        signalled_at, awaited = None, ""
        while not process.channel.readable(_POLL_INTERVAL):
            if process.process.poll() is not None:
                raise EOFError
            if awaited != process.shared_state.awaited:
                self.on_wait(attempt, awaited := process.shared_state.awaited)
            now = time.monotonic()
            reason = reason_to_stop(attempt.record.id, process.shared_state.job[1], now)
            # Once the job has finished, only a timeout interrupts its receivers and teardown.
            if reason is None and attempt.stop is not None and not attempt.submitted:
                reason = attempt.stop_reason
            if reason is None:
                continue
            if signalled_at is None:
                signalled_at = now
                claim_lost = reason is StopReason.CLAIM_LOST
                process.shared_state.revoked = attempt.record.id if claim_lost else ""
                process.send(INTERRUPT)
            elif now - signalled_at > GRACE - 1:
                raise attempt.stop_error(reason)
        return process.channel.receive(Report)
