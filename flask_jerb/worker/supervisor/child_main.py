"""The main function of a worker process, which runs the engine until a signal stops it."""

from __future__ import annotations

import gc
import logging
import math
import os
import signal
from collections.abc import Sequence

import gevent
from gevent.event import Event

from ...core.fleet import PoolInfo
from ...core.state import AppState
from ..attempt import Attempt
from ..children.journal import Journal
from ..children.protocol import HURRY, RETIRE
from ..children.shared_state import SharedState, ShutdownDeadline
from ..children.spawn import Role, kill_descendants
from ..engine import Engine
from ..executors.processes import ProcessExecutor
from ..logs import streams


class WorkerMain:
    """Runs jobs in a child of the supervisor, and obeys the supervisor's signals."""

    def __init__(self, state: AppState, role: Role, pools: Sequence[PoolInfo]) -> None:
        self._shutdown_timeout = state.settings.shutdown_timeout
        self._shared_state = SharedState(role.shared_state, role.wake_up)
        os.set_inheritable(role.journal, False)
        journal = Journal(role.journal)
        isolated = ProcessExecutor(state, journal, max_memory=role.max_memory, workers=role.workers)
        self._engine = Engine(
            state, role.worker_id, pools, self._shared_state, journal, isolated, self._on_stuck
        )
        self._stopping = Event()
        self._deadline = ShutdownDeadline(self._shared_state)
        self._giving_up = False

    def run(self, *, burst: bool) -> None:
        # Each signal may arrive twice: from the supervisor, and through the process group.
        gevent.signal_handler(signal.SIGTERM, self._stop_within, self._shutdown_timeout)
        gevent.signal_handler(RETIRE, self._stop_within, math.inf)
        gevent.signal_handler(HURRY, self._stop_within, 0)
        # The app's objects live as long as the process, and most objects of jobs are freed soon
        # without the garbage collector. With the default settings, a busy process would spend a
        # tenth of its time scanning both kinds.
        gc.freeze()
        gc.set_threshold(max(gc.get_threshold()[0], 2000))
        self._engine.start()
        while not self._stopping.wait(0.05 if burst else None) and not self._engine.is_done():
            pass
        self._engine.stop(self._deadline.has_passed)
        if self._engine.busy:
            self._exit()

    def _stop_within(self, seconds: float) -> None:
        self._deadline.shorten_to(seconds)
        self._stopping.set()

    def _on_stuck(self, attempt: Attempt) -> None:
        if not self._giving_up:
            self._giving_up = True
            gevent.spawn(self._give_up, attempt)

    def _give_up(self, attempt: Attempt) -> None:
        """Hand back the other jobs and exit, because nothing else will stop this job.

        The supervisor then records the outcome of the stuck job.
        """
        self._engine.hand_back(0.7, but=attempt)
        self._exit()

    def _exit(self) -> None:
        """Exit without the interpreter's cleanup, which would wait for the remaining jobs."""
        self._shared_state.give_up()
        try:
            streams.finish()
            for handler in logging.getLogger().handlers:
                handler.flush()
            # Nothing after this yields, so no job can start another statement.
            self._engine.statements.stop_before_exit()
            kill_descendants(os.getpid())
        finally:
            os._exit(1)
