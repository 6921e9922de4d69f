"""A little shared memory through which a parent sees into a process that cannot answer."""

from __future__ import annotations

import math
import mmap
import os
import struct
import tempfile
from typing import NamedTuple

from .attempt import Attempt, Timer

_VITALS = struct.Struct("ddqq")
_JOB = struct.Struct("36sd")
_JOB_AT = _VITALS.size
_REVOKED = slice(_JOB_AT + _JOB.size, _JOB_AT + _JOB.size + 36)
_NO_JOB = bytes(36)


class Vitals(NamedTuple):
    #: When the event loop last turned, or 0 before it has. All times are monotonic.
    tick: float
    #: When its store calls began to fail, or 0.
    failing_since: float
    running: int
    finished: int


class Pulse(Timer):
    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                file.truncate(_REVOKED.stop)
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _REVOKED.stop)

    @property
    def vitals(self) -> Vitals:
        return Vitals(*_VITALS.unpack_from(self._memory))

    def beat(self, vitals: Vitals) -> None:
        _VITALS.pack_into(self._memory, 0, *vitals)

    def show(self, attempt: Attempt | None) -> None:
        """Say which job has the processor."""
        if attempt is None:
            _JOB.pack_into(self._memory, _JOB_AT, _NO_JOB, math.inf)
        else:
            _JOB.pack_into(self._memory, _JOB_AT, attempt.record.id.encode(), attempt.deadline)

    @property
    def job(self) -> tuple[str, float]:
        """The id and deadline of the job that has the processor, or ``""`` and no deadline."""
        id, deadline = _JOB.unpack_from(self._memory, _JOB_AT)
        return ("", math.inf) if id == _NO_JOB else (id.decode(), deadline)

    @property
    def revoked(self) -> str:
        """The id of a job that is blocking the process although it has lost its claim."""
        return self._memory[_REVOKED].rstrip(b"\0").decode()

    @revoked.setter
    def revoked(self, id: str) -> None:
        self._memory[_REVOKED] = id.encode() or _NO_JOB

    def close(self) -> None:
        # The memory stays readable for as long as another thread holds on to this object.
        os.close(self.descriptor)
