"""A page of shared memory that shows a parent what its child process is doing.

The parent can read the page even while a job blocks the child, when the child could not answer a
message.
"""

from __future__ import annotations

import contextlib
import enum
import math
import mmap
import os
import struct
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

from ..attempt import Attempt, DeadlineObserver
from . import shared_memory

_STATUS = struct.Struct("ddqqq")
_JOB = struct.Struct("36sd")
_TIME = struct.Struct("d")
_JOB_AT = _STATUS.size
_REVOKED = slice(_JOB_AT + _JOB.size, _JOB_AT + _JOB.size + 36)
_GAVE_UP = _REVOKED.stop
_OVERDUE = slice(_GAVE_UP + 1, _GAVE_UP + 1 + 37 * 100)
_AWAITED = slice(_OVERDUE.stop, _OVERDUE.stop + 36)
_SQL = _AWAITED.stop
# This field is aligned to 8 bytes, so that the reader never sees half of a write.
_STOP_AT = slice(4088, 4096)
_SIZE = _STOP_AT.stop
_NO_JOB = bytes(36)


class ProcessStatus(NamedTuple):
    """What a worker process regularly reports about itself. Times are from the monotonic clock."""

    #: When the event loop last ran, or 0 if it has not started.
    tick: float
    #: When the process's store calls began to fail, or 0 if they work.
    failing_since: float
    running: int
    finished: int
    #: Whether the process has been unable to write its output for some seconds.
    output_blocked: bool = False


class SQLState(enum.IntEnum):
    """The stages in which a parent has its child stop all SQL statements, before it kills it."""

    UNUSED = 0
    #: The child's jobs may have connections to a database server.
    IN_USE = 1
    STOP_REQUESTED = 2
    STOPPED = 3


class SharedState(DeadlineObserver):
    """The shared page. The parent creates it, and the child opens it by its file descriptor.

    :param wake_up: The child's end of a pipe, with which the parent wakes a thread in the child.
    """

    def __init__(self, descriptor: int | None = None, wake_up: int = -1) -> None:
        if descriptor is None:
            descriptor = shared_memory.create()
            shared_memory.allocate(descriptor, _SIZE).close()
            wake_up, self._parents_end = os.pipe()
            weakref.finalize(self, os.close, self._parents_end).atexit = False
        self.descriptor, self.wake_up = descriptor, wake_up
        self.on_finished: Callable[[Attempt], None] | None = None
        self._memory = mmap.mmap(descriptor, _SIZE)

    @property
    def status(self) -> ProcessStatus:
        return ProcessStatus(*_STATUS.unpack_from(self._memory))

    def beat(self, status: ProcessStatus) -> None:
        # ``pack_into`` would zero the bytes first, and the parent could read those zeros.
        self._memory[:_JOB_AT] = _STATUS.pack(*status)

    def changed(self, attempt: Attempt | None) -> None:
        """Record which job is executing now, if any."""
        if attempt is None:
            _JOB.pack_into(self._memory, _JOB_AT, _NO_JOB, math.inf)
        else:
            _JOB.pack_into(self._memory, _JOB_AT, attempt.record.id.encode(), attempt.deadline)

    def finished(self, attempt: Attempt) -> None:
        if self.on_finished is not None:
            self.on_finished(attempt)

    @property
    def job(self) -> tuple[str, float]:
        """The id and deadline of the job that is executing now, or ``""`` and infinity."""
        id, deadline = _JOB.unpack_from(self._memory, _JOB_AT)
        return ("", math.inf) if id == _NO_JOB else (id.decode(), deadline)

    @property
    def revoked(self) -> str:
        """The id of a job that is blocking the process although it has lost its claim."""
        return self._memory[_REVOKED].rstrip(b"\0").decode()

    @revoked.setter
    def revoked(self, id: str) -> None:
        self._memory[_REVOKED] = id.encode() or _NO_JOB

    @property
    def awaited(self) -> str:
        """The id of the job that an isolated process's job is waiting for, if any."""
        return self._memory[_AWAITED].rstrip(b"\0").decode()

    @awaited.setter
    def awaited(self, id: str) -> None:
        self._memory[_AWAITED] = id.encode() or _NO_JOB

    @property
    def overdue(self) -> list[str]:
        """The ids of the jobs that still run although they have timed out."""
        return self._memory[_OVERDUE].rstrip(b"\0").decode().split()

    @overdue.setter
    def overdue(self, ids: list[str]) -> None:
        size = _OVERDUE.stop - _OVERDUE.start
        self._memory[_OVERDUE] = " ".join(ids).encode().ljust(size, b"\0")[:size]

    @property
    def stop_at(self) -> float:
        """When the shutdown timeout ends.

        The supervisor writes the time here because a blocked process handles signals late.
        """
        return float(_TIME.unpack(self._memory[_STOP_AT])[0]) or math.inf

    @stop_at.setter
    def stop_at(self, deadline: float) -> None:
        self._memory[_STOP_AT] = _TIME.pack(deadline)

    @property
    def gave_up(self) -> bool:
        """Whether the process is exiting because a job would not stop, which is not a crash."""
        return bool(self._memory[_GAVE_UP])

    def give_up(self) -> None:
        self._memory[_GAVE_UP] = 1

    @property
    def sql(self) -> SQLState:
        return SQLState(self._memory[_SQL])

    @sql.setter
    def sql(self, state: SQLState) -> None:
        self._memory[_SQL] = state

    def request_sql_stop(self) -> None:
        if self.sql is SQLState.IN_USE:
            self.sql = SQLState.STOP_REQUESTED
            with contextlib.suppress(BrokenPipeError):
                os.write(self._parents_end, b"!")

    def wait_for_sql_stop_request(self) -> bool:
        """Block this thread until the parent asks. Return ``False`` if there is no parent."""
        return self.wake_up >= 0 and bool(os.read(self.wake_up, 1))

    def detach(self) -> None:
        """Switch to private memory, so that a forked copy cannot overwrite the original's state."""
        self._memory = mmap.mmap(-1, _SIZE)

    def close(self) -> None:
        """Close the parent's copies of the descriptors that are meant for the child."""
        # The mapping stays, because another thread may still read it.
        os.close(self.descriptor)
        os.close(self.wake_up)
        self.wake_up = -1


class ShutdownDeadline:
    """When a stopping worker interrupts its running jobs. The deadline only ever moves earlier."""

    def __init__(self, shared_state: SharedState) -> None:
        self._shared_state = shared_state
        self._deadline = math.inf

    def shorten_to(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def has_passed(self) -> bool:
        return time.monotonic() >= min(self._deadline, self._shared_state.stop_at)
