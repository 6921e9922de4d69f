"""The main loop of an isolated process, which runs one job at a time without gevent."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

import greenlet
import psutil

from ... import signals
from ...core.outages import ErrorSuppressor
from ...core.state import AppState
from ...errors import JobInterrupted
from .. import reporting
from ..attempt import Attempt
from ..children.journal import Journal
from ..children.protocol import AVOID_PORTS, INTERRUPT
from ..children.shared_state import SharedState
from ..children.spawn import Role
from ..entry_writer import Primitives
from ..logs import capture, recording, streams
from ..logs.context import running_alone, tag_log_records
from ..progress import BackgroundWriter
from ..stopping import StopReason, reason_to_stop
from . import forks, programs
from .channel import Channel, Report, Task
from .statements import Statements, halt_if_asked


def serve(state: AppState, role: Role) -> None:
    """Run the jobs that the parent sends, until the parent tells this process to stop."""
    shared_state = SharedState(role.shared_state, role.wake_up)
    channel = Channel(socket.socket(fileno=role.channel))
    os.set_inheritable(role.channel, False)
    os.set_inheritable(role.journal, False)
    outages = ErrorSuppressor(quiet=True)
    writer = BackgroundWriter(state, outages, Primitives(threading.Event, threading.Lock))
    attempt: Attempt | None = None
    main = greenlet.getcurrent()
    awaited: list[str] = []
    statements = Statements(state.app, shared_state, lambda: attempt)

    def interrupt(number: int, frame: FrameType | None) -> None:
        halt_if_asked(shared_state)
        if attempt is None:
            return
        id, now = attempt.record.id, time.monotonic()
        reason = reason_to_stop(id, attempt.deadline, now, shared_state.revoked)
        attempt.request_stop(reason or StopReason.SHUTDOWN)
        if greenlet.getcurrent() is not main:
            # The app has applied gevent's patch, and the job is waiting in the event loop.
            sys.modules["gevent"].get_hub().loop.run_callback(throw)
        elif error := attempt.begin_interrupt():
            raise error

    def throw() -> None:
        if attempt is not None and (error := attempt.begin_interrupt()):
            main.throw(error)

    def before_write(ended: Attempt) -> None:
        """End a stopped job's subprocesses and SQL, and save the outcome in the journal."""
        if isinstance(ended.error, JobInterrupted):
            # This process's parent is its reaper, which adopts the job's orphaned processes.
            descendants = psutil.Process(os.getppid()).children(recursive=True)
            programs.kill([process for process in descendants if process.pid != os.getpid()])
            # The job's threads have not been interrupted.
            statements.stop_all()
        # In an outage the last lines are given up, because waiting could cost the job its outcome.
        with outages:
            recording.write_last_lines(state, [ended.job])
        # The supervisor reads the journal if the worker process is blocked by another job, and so
        # cannot read the report.
        journal.add(ended)

    def submit(ended: Attempt) -> bool:
        before_write(ended)
        channel.send(Report(ended.outcome, False, ended.gates, wants_answer=True))
        return channel.receive(bool)

    def after_fork() -> None:
        shared_state.detach()
        forks.exit_after_job([attempt] if attempt else [])

    @contextlib.contextmanager
    def while_waiting(job_id: str) -> Iterator[None]:
        """Show the worker process which job this one waits for, so that it can lend the slot."""
        awaited.append(job_id)
        try:
            shared_state.awaited = job_id
            yield
        finally:
            awaited.remove(job_id)
            shared_state.awaited = "".join(awaited[-1:])

    def reset_signals() -> None:
        """Undo what a job may have left behind, which would hit the next job."""
        signal.alarm(0)
        signal.signal(INTERRUPT, interrupt)
        # SIGTERM is ignored, because the worker process decides when a job has to stop.
        signal.signal(signal.SIGTERM, lambda number, frame: None)

    os.register_at_fork(after_in_child=after_fork)
    state.while_waiting = while_waiting
    reset_signals()
    tag_log_records()
    capture.start(state)
    reporting.notify(state.app, signals.worker_started)
    os.environ.pop(AVOID_PORTS, None)
    channel.send(True)
    with contextlib.suppress(EOFError), recording.writing_regularly(state):
        while task := channel.receive_or_none(Task):
            journal = Journal(role.journal, task.section)
            with outages:
                state.now()
            # An app without a database is spared the memory that SQLAlchemy takes.
            if "sqlalchemy" in sys.modules:
                statements.start()
            attempt = Attempt(state, task.record, writer, shared_state)
            with running_alone(attempt.job):
                attempt.run(submit)
            reset_signals()
            shared_state.changed(None)
            if attempt.report is not None:
                attempt.log_outcome(attempt.submit_with(submit))
            elif not attempt.submitted:
                before_write(attempt)
            sys.stdout.flush()
            interrupted = attempt.stop is not None or isinstance(attempt.error, JobInterrupted)
            report, attempt = Report(attempt.outcome, interrupted, attempt.gates), None
            channel.send(report)
        reporting.notify(state.app, signals.worker_stopping)
        streams.finish()
        channel.send(True)
        # Wait for the worker process to kill this process and whatever its jobs left running.
        channel.receive(bool)
