"""Jobs count and time themselves in shared memory, so that watching them costs no store call."""

import mmap
import os
import struct
import time
from typing import NamedTuple

_LAYOUT = struct.Struct("ddd")


class Reading(NamedTuple):
    count: int
    first: float
    last: float

    @property
    def rate(self):
        return self.count / (self.last - self.first)


class Meter:
    """One file for each process. All processes share the monotonic clock."""

    def __init__(self, folder):
        self._folder = folder
        self._memory = None

    def tick(self):
        memory, now = self._memory or self._open(), time.monotonic()
        count, first, _ = _LAYOUT.unpack_from(memory)
        # pack_into would blank the memory first, which a reader could see.
        memory[:] = _LAYOUT.pack(count + 1, first or now, now)

    def read(self):
        parts = [Reading(*_LAYOUT.unpack(path.read_bytes())) for path in self._files()]
        counts, firsts, lasts = zip(*[p for p in parts if p.count] or [(0, 0, 0)], strict=True)
        return Reading(int(sum(counts)), min(firsts), max(lasts))

    def reset(self):
        """Only while no job runs."""
        for path in self._files():
            with path.open("r+b") as file:
                file.write(bytes(_LAYOUT.size))

    def _files(self):
        return self._folder.glob("*.meter")

    def _open(self):
        with (draft := self._folder / str(os.getpid())).open("w+b") as file:
            file.truncate(_LAYOUT.size)
            self._memory = mmap.mmap(file.fileno(), 0)
        draft.rename(draft.with_suffix(".meter"))
        return self._memory
