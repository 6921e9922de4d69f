"""The journal keeps outcomes that are not yet in the store where the supervisor can read them.

A job that computes for long, or hangs in C code, keeps its process from writing the outcomes of
jobs that finished earlier. The supervisor then writes those outcomes, so that the finished jobs do
not run again if the process has to be killed. The store takes no log lines once a job has its
outcome, so each outcome comes with the lines that are not yet stored.

A journal is a shared file with several sections. The worker process writes the first section, and
each running isolated job has another. A section holds lines of JSON, followed by zeros.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...records import Change
from ...stores import Entry
from ..attempt import Attempt
from . import shared_memory

#: The most isolated jobs of one worker process, including those that wait for another job.
ISOLATED_SECTIONS = 1000
#: The distance between sections. The file is sparse, so only what is written takes memory.
_SPACING = 1 << 34
_CHUNK = 1 << 16
_encode = msgspec.json.Encoder().encode


class Outcome(NamedTuple):
    change: Change
    log: Sequence[Entry]


class _Log(msgspec.Struct):
    """Decodes a job's unwritten log lines, which the journal adds to its outcome's JSON object."""

    log: list[Entry] = []


#: Outcomes, keyed by job id and claim token.
Outcomes = Mapping[tuple[str, str], Outcome]


class Journal:
    """Writes one section of a journal. The section starts out empty."""

    def __init__(self, descriptor: int, section: int = 0) -> None:
        self.descriptor = descriptor
        self._offset = section * _SPACING
        self._unwritten: dict[Attempt, bytes] = {}
        self._allocate(_CHUNK)

    def add(self, attempt: Attempt) -> None:
        fields: object = attempt.outcome
        if (log := attempt.job.log) and (lines := log.unwritten()):
            fields = msgspec.to_builtins(fields) | {"log": lines}
        line = self._unwritten[attempt] = _encode(fields) + b"\n"
        try:
            self._memory.write(line)
        except ValueError:  # The section is full.
            self._rewrite()

    def forget(self, attempts: Iterable[Attempt]) -> None:
        """Forget outcomes that the store has accepted or refused.

        Their lines stay in the file until the section is full and is rewritten.
        """
        for attempt in attempts:
            self._unwritten.pop(attempt, None)

    def _rewrite(self) -> None:
        lines = b"".join(self._unwritten.values())
        if 2 * len(lines) < len(self._memory) <= 4 * len(lines) + _CHUNK:
            # The mapping is reused, because a new one would cost a page fault for each page.
            self._memory[:] = lines.ljust(len(self._memory), b"\0")
            self._memory.seek(len(lines))
        else:
            self._allocate(2 * len(lines) + _CHUNK)
            self._memory.write(lines)

    def _allocate(self, size: int) -> None:
        # The section may have been longer before, so an extra zero marks its new end.
        os.pwrite(self.descriptor, b"\0", self._offset + size)
        self._memory = shared_memory.allocate(self.descriptor, size, self._offset)


def read(descriptor: int) -> Outcomes:
    """Return the outcomes in all sections of a journal.

    Some may be in the store already. Writing those again is harmless, since their claims have
    ended.
    """
    found = {}
    for section in range(1 + os.fstat(descriptor).st_size // _SPACING):
        text = _read_section(descriptor, section)
        # If a second read differs, the writer is active and the text may mix old and new lines.
        if text == _read_section(descriptor, section):
            for line in text.split(b"\n")[:-1]:
                change = msgspec.json.decode(line, type=Change)
                log = msgspec.json.decode(line, type=_Log).log
                found[change.id, change.claim] = Outcome(change, log)
    return found


def _read_section(descriptor: int, section: int) -> bytes:
    text = bytearray()
    while True:
        chunk = os.pread(descriptor, _CHUNK, section * _SPACING + len(text)).partition(b"\0")[0]
        text += chunk
        if len(chunk) < _CHUNK:
            return bytes(text)
