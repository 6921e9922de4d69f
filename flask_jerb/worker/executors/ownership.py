"""Finding the job that a greenlet, a thread pool task or a subprocess belongs to.

The watchdog uses this to charge blocking time to the right job, and to stop a job's tasks and
subprocesses together with the job.
"""

from __future__ import annotations

import contextlib
import functools
import subprocess
import time
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from operator import attrgetter
from types import FrameType
from typing import Any

import greenlet
from gevent.monkey import get_original

from ...compat import green_libraries
from ...compat.multiprocessing import serves_others
from ...errors import JobInterrupted
from ..attempt import Attempt
from .programs import Programs

#: A greenlet whose innermost frame is in one of these modules is waiting for I/O.
_IO_MODULES = (
    *("gevent._socket", "gevent.socket", "gevent.ssl", "gevent.select", "gevent.os"),
    *("gevent.subprocess", "gevent._fileobject", "selectors", green_libraries.__name__),
)
_thread_id = get_original("_thread", "get_ident")


def owner(of: Any) -> Attempt | None:
    """Return the running job that a greenlet belongs to, or that spawned the greenlet."""
    tree = getattr(of, "spawn_tree_locals", None)
    return tree.get(Attempt) if tree else None


def likely_owner(frame: FrameType | None, running: Iterable[Attempt]) -> Attempt | None:
    """Guess the job for which a shared thread or greenlet is running the code in ``frame``.

    The owner must be waiting for the result, on a lock, a queue or a future, or else by polling. If
    several jobs are waiting, the one with the most time left is chosen, so that no job is stopped
    too early.
    """
    modules = [_module(caller) for caller, _ in traceback.walk_stack(frame)] if frame else []
    if not modules or modules[-1].startswith(("flask_jerb.", "gevent.hub")):
        return None
    places = {attempt: _module(attempt.greenlet.gr_frame) for attempt in list(running)}
    waiting = [
        a for a, place in places.items() if a.interruptible and not place.startswith(_IO_MODULES)
    ]
    not_sleeping = [attempt for attempt in waiting if places[attempt] != "gevent.hub"]
    return max(not_sleeping or waiting, key=attrgetter("deadline"), default=None)


@contextlib.contextmanager
def tracking(on_change: Callable[[], None]) -> Iterator[None]:
    """Record which job submits each ``ThreadPoolExecutor`` task and starts each subprocess.

    :param on_change: Called when the current greenlet begins or ends a task for a job.
    """
    executor: Any = ThreadPoolExecutor
    submit, thread = executor.submit, _thread_id()

    def run_for(tree: Any, task: ThreadPoolTask) -> Any:
        if _thread_id() != thread:
            return task.run(interruptible=False)
        current: Any = greenlet.getcurrent()
        try:
            current.spawn_tree_locals = tree
            on_change()
            return task.run(interruptible=True)
        finally:
            current.spawn_tree_locals = {}
            on_change()

    @functools.wraps(submit)
    def tracked_submit(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tree = getattr(greenlet.getcurrent(), "spawn_tree_locals", {})
        # A subclass may send its tasks to another interpreter, where they must arrive unchanged.
        if type(self).__module__ == "concurrent.futures.interpreter":
            return submit(self, function, *args, **kwargs)
        task = ThreadPoolTask(functools.partial(function, *args, **kwargs))
        if tree.get(Attempt) is not None:
            # A weak reference is enough, because the thread pool holds a task until it ends.
            tree.setdefault(ThreadPoolTask, weakref.WeakSet()).add(task)
        return submit(self, run_for, tree, task)

    def add_pool(programs: Programs, pool: Any) -> None:
        programs.pools.made.add(pool)

    def add_process(programs: Programs, process: Any) -> None:
        programs.add_process(process.pid)

    executor.submit = tracked_submit
    try:
        with (
            _recording(subprocess.Popen, "__init__", Programs.add),
            _recording(BaseProcess, "start", add_process, unless=serves_others),
            _recording(Pool, "__init__", add_pool),
            _recording(ProcessPoolExecutor, "__init__", add_pool),
        ):
            yield
    finally:
        executor.submit = submit


@contextlib.contextmanager
def _recording(
    cls: type,
    name: str,
    add: Callable[[Programs, Any], None],
    unless: Callable[[Any], bool] = lambda instance: False,
) -> Iterator[None]:
    """After a job has called this method, add the instance to the job's programs."""
    method = getattr(cls, name)

    @functools.wraps(method)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> None:
        is_exempt = unless(self)
        method(self, *args, **kwargs)
        if not is_exempt and (attempt := owner(greenlet.getcurrent())) is not None:
            add(attempt.greenlet.spawn_tree_locals.setdefault(Programs, Programs()), self)

    setattr(cls, name, recorded)
    try:
        yield
    finally:
        setattr(cls, name, method)


def programs_of(attempt: Attempt) -> Programs | None:
    tree = getattr(attempt.greenlet, "spawn_tree_locals", {})
    return tree.get(Programs)


def stop_tasks(attempt: Attempt) -> list[ThreadPoolTask]:
    """Keep a stopped job's tasks from starting, and return those that may need an interrupt.

    Tasks that the job submits afterwards are part of its cleanup, and run as usual.
    """
    tasks = list(attempt.greenlet.spawn_tree_locals.get(ThreadPoolTask, ()))
    for task in tasks:
        task.stop = attempt.stop
    return [task for task in tasks if not task.is_executing]


def wait_for_stopped_tasks(attempt: Attempt, timeout: float) -> None:
    """Let a stopped job's tasks end, which includes stopping their SQL statements."""
    tasks = list(attempt.greenlet.spawn_tree_locals.get(ThreadPoolTask, ()))
    deadline = time.monotonic() + timeout
    while any(task.is_stopping for task in tasks) and time.monotonic() < deadline:
        time.sleep(0.005)


def _module(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__", "")) if frame else ""


class ThreadPoolTask:
    """A call that a job has submitted to a ``ThreadPoolExecutor``, and that stops with the job.

    The pool's threads keep running, since other jobs may share them. It is safe to raise an
    exception in a task, because the pool passes it to the task's future.
    """

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call
        #: The exception that stops the task, once its job has been stopped.
        self.stop: JobInterrupted | None = None
        self._greenlet: Any = None

    def run(self, *, interruptible: bool) -> Any:
        if self.stop is not None:
            raise self.stop
        try:
            self._greenlet = greenlet.getcurrent() if interruptible else None
            return self._call()
        finally:
            self._greenlet = None

    @property
    def is_executing(self) -> bool:
        return self._greenlet is greenlet.getcurrent()

    @property
    def is_stopping(self) -> bool:
        return self.stop is not None and self._greenlet is not None

    def interrupt(self) -> None:
        """Raise ``stop`` in the task if it is running. Call this from the event loop."""
        if self._greenlet is not None:
            self._greenlet.throw(self.stop)
