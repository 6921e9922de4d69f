"""The jobs that have left a Resque queue and have no outcome yet, kept in Resque's Redis.

A job enters in the same step that takes it off its queue, under the id that it will have in
Jerb's store. So any worker can finish a transfer, and a repeated one stores nothing new.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha1
from itertools import chain
from typing import NamedTuple

from ...records import Record
from .server import Server

#: Seconds without a word from a job's follower, after which another worker adopts it.
LEASE = 5
#: Bounds on one script, so that it never holds up the server for long.
MOST_JOBS, _MOST_BYTES = 200, 1 << 20


@dataclass(slots=True)
class Entry:
    id: str
    #: The Resque queue.
    source: str
    payload: bytes
    #: Whether it is known to have reached Jerb's store.
    stored: bool = False
    #: As last read from there, without its bodies.
    record: Record | None = None


class Prospects(NamedTuple):
    adoptable: int
    unstored: int
    #: The queues that have a job to take, in the order given.
    sources: list[str]


class Ledger:
    def __init__(self, server: Server, name: str) -> None:
        self._server = server
        self.name = name

    def look(self, sources: Sequence[str]) -> Prospects:
        adoptable, unstored, found = self._server.run("look", self.name, *sources)
        return Prospects(adoptable, unstored, [source.decode() for source in found])

    def peek(self, source: str, count: int) -> list[bytes]:
        return list(self._server.run("peek", source, min(count, MOST_JOBS), _MOST_BYTES))

    def take(self, source: str, entries: Sequence[Entry]) -> list[Entry]:
        """Return those that no other worker took first."""
        pairs = ((e.id, sha1(e.payload, usedforsecurity=False).hexdigest()) for e in entries)
        taken = set(self._server.run("take", self.name, LEASE * 1000, source, *chain(*pairs)))
        return [entry for entry in entries if entry.id.encode() in taken]

    def adopt(self) -> list[Entry]:
        entries = []
        found = self._server.run("adopt", self.name, LEASE * 1000, MOST_JOBS, _MOST_BYTES)
        for id, text, unstored in found:
            source, _, payload = text.partition(b"\n")
            entries.append(Entry(id.decode(), source.decode(), payload, not unstored))
        return entries

    def keep(self, seconds: Mapping[str, float]) -> None:
        """Note that these jobs are stored, and for how long nobody is to adopt each."""
        if seconds:
            pairs = ((id, int(wait * 1000)) for id, wait in seconds.items())
            self._server.run("keep", self.name, *chain.from_iterable(pairs))

    def settle(self, failures: Mapping[str, bytes], worker: str) -> None:
        """Count these jobs and forget them. Those that did not fail have empty failures."""
        if failures:
            self._server.run("settle", self.name, worker, *chain.from_iterable(failures.items()))
