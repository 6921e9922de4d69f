"""Enforcing timeouts, cancellations and shutdowns on the jobs that run in greenlets.

If a job yields to the event loop, an exception is thrown into its greenlet. If it does not yield, a
native thread notices that and sends a signal, whose handler raises the exception. A job that is
still running ``GRACE`` seconds later can only be stopped by ending its process.
"""

from __future__ import annotations

import logging
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from itertools import repeat
from operator import attrgetter
from types import FrameType
from typing import Any

import gevent
import greenlet
from gevent.monkey import get_original

from ...compat.asyncio import running_loop
from ...errors import JobInterrupted, JobTimeout
from ..attempt import Attempt
from ..children.protocol import BLOCKED_AFTER, GRACE, INTERRUPT
from ..children.shared_state import SharedState
from ..coroutines import LoopSwitcher
from ..stopping import StopReason, reason_to_stop
from . import ownership, statements
from .blocking import BlockingWarnings, stack_samples
from .computing import ComputeMeter
from .ownership import ThreadPoolTask

#: Seconds between the event loop's checks of the running jobs.
_TICK = 0.1


class Watchdog:
    """Tracks which job is executing, and interrupts the jobs that must stop.

    :param on_tick: Called from the event loop ten times a second.
    :param on_stuck: Called at each tick for a job that has not stopped within ``GRACE`` seconds.
    """

    def __init__(
        self,
        shared_state: SharedState,
        on_tick: Callable[[], None],
        on_stuck: Callable[[Attempt], None],
        meter: ComputeMeter,
    ) -> None:
        self._meter = meter
        self.running: set[Attempt] = set()
        self._shared_state = shared_state
        self._on_tick = on_tick
        self._on_stuck = on_stuck
        self._hub: Any = gevent.get_hub()
        self._loops = LoopSwitcher(self._hub)
        self._timer = self._hub.loop.timer(_TICK, _TICK)
        #: The attempt whose code is executing, and when the last greenlet switch happened.
        self._current: Attempt | None = None
        self._since = time.monotonic()
        #: The job that a blocking shared thread probably works for, and when the blocking began.
        self._guess: tuple[Attempt | None, float] = None, 0.0
        self._tracking = ExitStack()
        self._blocking = BlockingWarnings()
        self._raised_at: dict[Attempt, float] = {}
        self._stopped_tasks: list[ThreadPoolTask] = []
        self._watching = self._signalled = self._shutting_down = False

    def start(self) -> None:
        self._watching = True
        self._outer_trace = greenlet.settrace(self._on_switch)
        self._outer_handler = signal.signal(INTERRUPT, self._on_signal)
        self._tracking.enter_context(ownership.tracking(self._on_new_owner))
        self._timer.start(self._tick)
        thread = get_original("_thread", "get_ident")()
        get_original("_thread", "start_new_thread")(self._watch, (thread,))

    def close(self) -> None:
        self._watching = False
        self._timer.stop()
        greenlet.settrace(self._outer_trace)
        signal.signal(INTERRUPT, self._outer_handler)
        self._tracking.close()

    def enter(self, attempt: Attempt) -> None:
        """Begin to watch an attempt. Call this in the attempt's greenlet."""
        # Greenlets that the job spawns inherit this dict, and so count as part of the job. The dict
        # must be new, because a slot's original dict is shared with the hub and all other slots.
        attempt.greenlet.spawn_tree_locals = {Attempt: attempt}
        self._current = attempt
        self.running.add(attempt)
        if self._shutting_down:
            self.stop(attempt, StopReason.SHUTDOWN)

    def leave(self, attempt: Attempt) -> None:
        attempt.greenlet.spawn_tree_locals[Attempt] = self._current = None
        self._shared_state.changed(None)
        self.running.discard(attempt)
        meter, now = self._meter, time.monotonic()
        if now > meter.next_sample_at:
            meter.sample(attempt, now)
        if attempt.record.name in meter.suspects:
            meter.finish(attempt, now)
        if attempt.stop is not None:
            self._raised_at.pop(attempt, None)
            self._publish_overdue()

    def stop(self, attempt: Attempt, reason: StopReason) -> None:
        """Request a stop. The exception is raised in the job at the next tick."""
        if attempt.stop is None:
            attempt.request_stop(reason)
            if reason is StopReason.TIMEOUT:
                self._publish_overdue()

    def stop_all(self) -> None:
        """Stop the running jobs, and those that are claimed but have not started yet."""
        self._shutting_down = True
        for attempt in self.running:
            self._must_stop(attempt)
            self.stop(attempt, StopReason.SHUTDOWN)

    def abandon(self) -> None:
        """Stop watching in a forked child, so that no tick resumes one of the parent's jobs."""
        if not self._watching:
            return
        self._watching = False
        greenlet.settrace(self._outer_trace)
        self._timer.stop()
        self._shared_state.detach()

    def _publish_overdue(self) -> None:
        self._shared_state.overdue = [
            a.record.id for a in self.running if isinstance(a.stop, JobTimeout)
        ]

    def _on_switch(self, event: Any, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if self._loops.detached or running_loop() is not None:
            self._loops.on_switch(origin, target)
        now, was = time.monotonic(), self._current
        if now > self._meter.next_sample_at:
            self._meter.sample(was, now)
        if (held := now - self._since - _TICK / 2) > 0 and origin is not self._hub:
            self._extend_other_deadlines(origin, held)
        tree = getattr(target, "spawn_tree_locals", None)
        self._since, self._current = now, tree.get(Attempt) if tree else None
        if self._current is not was:
            self._shared_state.changed(self._current)
        if self._outer_trace is not None:
            self._outer_trace(event, greenlets)

    def _on_new_owner(self) -> None:
        """Like ``_on_switch``, for a pool thread that begins or ends a task without a switch."""
        now, current = time.monotonic(), greenlet.getcurrent()
        if now > self._meter.next_sample_at:
            self._meter.sample(self._current, now)
        if (held := now - self._since - _TICK / 2) > 0:
            self._extend_other_deadlines(current, held)
        self._since, self._current = now, ownership.owner(current)
        self._shared_state.changed(self._current)

    def _extend_other_deadlines(self, blocker: Any, seconds: float) -> None:
        """Give the other jobs back the time for which this greenlet blocked the event loop."""
        charged = self._current
        if self._guess[1] == self._since:
            charged = self._guess[0]
            self._shared_state.changed(None)
        elif charged is None:
            charged = ownership.likely_owner(blocker.gr_frame, self.running)
        for attempt in self.running - {charged}:
            attempt.extend_deadline(seconds)

    def _tick(self) -> None:
        self._on_tick()
        # The native thread may have published a guess just after the blocking had ended.
        self._shared_state.changed(None)
        if self._blocking.pending:
            gevent.spawn(self._blocking.log)
        now = time.monotonic()
        for attempt in [a for a in self.running if a.stop is not None or a.deadline < now]:
            if attempt not in self.running or not self._must_stop(attempt):
                continue
            overdue = attempt.interruptible or attempt.deadline < now
            if overdue and time.monotonic() - attempt.stopped_at > GRACE:
                self._on_stuck(attempt)
            if error := self._begin_interrupt(attempt):
                attempt.greenlet.throw(error)
        while self._stopped_tasks:
            self._stopped_tasks.pop().interrupt()

    def _must_stop(self, attempt: Attempt, revoked: str = "") -> bool:
        if reason := reason_to_stop(attempt.record.id, attempt.deadline, time.monotonic(), revoked):
            self.stop(attempt, reason)
        return attempt.stop is not None

    def _begin_interrupt(self, attempt: Attempt) -> JobInterrupted | None:
        """Return the exception to raise in the job now, if there is one."""
        now = time.monotonic()
        # A second exception right after the first would cut short the job's own cleanup.
        if now - self._raised_at.get(attempt, 0) < GRACE * 0.6:
            return None
        if error := attempt.begin_interrupt():
            self._raised_at[attempt] = now
            self._stopped_tasks += ownership.stop_tasks(attempt)
            if programs := ownership.programs_of(attempt):
                programs.note_descendants()
        return error

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # The handler runs in whichever greenlet is executing, which may have changed since the
        # signal was sent.
        attempt = self._current
        statements.halt_if_asked(self._shared_state)
        if callable(self._outer_handler) and not self._signalled:
            self._outer_handler(number, frame)
        self._signalled = False
        # An exception in a trace function would switch the tracing off.
        tracing = any(f.f_code is _TRACER for f, _ in traceback.walk_stack(frame))
        if tracing:
            return
        if self._shared_state.stop_at < time.monotonic():
            self.stop_all()
        if attempt is None:
            # No job owns the executing greenlet, so it may be a thread that jobs share. An
            # exception could end that thread, and later jobs would wait for it forever. So unless
            # the process is shutting down anyway, only record the timeout, and let the supervisor
            # replace the process.
            attempt = self._guess[0] if self._guess[1] == self._since else None
            if attempt is not None and not self._shutting_down:
                self._must_stop(attempt)
                return
        if (
            attempt is not None
            and attempt in self.running
            and self._must_stop(attempt, self._shared_state.revoked)
            and (error := self._begin_interrupt(attempt))
        ):
            raise error

    def _watch(self, thread: int) -> None:
        """Run in a native thread, and signal the main thread if a blocking job must stop."""
        states = map(attrgetter("_current", "_since"), repeat(self))
        logging_since = None
        for (attempt, since), now, place in stack_samples(states, thread, 2 * _TICK):
            if not self._watching:
                return
            if now - since < 2 * _TICK:
                logging_since = None
                continue
            logging_since = (logging_since or now) if place[0] == logging.__file__ else None
            if logging_since and now - logging_since > GRACE:
                self._give_up_if_overdue(attempt, now)
            if (attempt := attempt or self._guess_owner(thread, since)) is None:
                continue
            revoked, stop_at = self._shared_state.revoked, self._shared_state.stop_at
            reason = reason_to_stop(attempt.record.id, attempt.deadline, now, revoked, stop_at)
            if reason or attempt.stop:
                self._signalled = True
                signal.pthread_kill(thread, INTERRUPT)
            if now - since > BLOCKED_AFTER:
                # The log handlers use gevent's locks, so warnings are logged from outside the event
                # loop only if the blocking goes on for another sample.
                self._blocking.log_in_background()
                self._blocking.add(attempt.record, now - since, place)

    def _guess_owner(self, thread: int, since: float) -> Attempt | None:
        if self._guess[1] != since:
            attempt = ownership.likely_owner(sys._current_frames().get(thread), self.running)
            if self._since != since:
                return None
            self._guess = attempt, since
            self._shared_state.changed(attempt)
        return self._guess[0]

    def _give_up_if_overdue(self, blocker: Attempt | None, now: float) -> None:
        """Ask to be replaced if a blocked log handler keeps other jobs past their timeouts."""
        if any(other.deadline < now for other in list(self.running) if other is not blocker):
            self._shared_state.give_up()


_TRACER = Watchdog._on_switch.__code__
