"""The interface that every store implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

from ..chunking import chunks
from ..errors import JerbError
from ..records import Cell as Cell
from ..records import Change, Record
from .additions import ADDITIONS_VERSION, Additions

if TYPE_CHECKING:
    from flask import Flask
    from sqlalchemy import Connection, Engine

#: The version of the stored format. A store records it in ``setup``.
FORMAT_VERSION: Final = 1
#: Seconds after which a call to a store that does not answer raises ``StoreUnavailable``.
DEADLINE: Final = 4.0
#: The group of cells whose names are the paused queues.
PAUSED: Final = "paused"


class Query(NamedTuple):
    """Which records :meth:`Store.find` returns. Every filter that is given must hold."""

    statuses: Sequence[str]
    queue: str | None = None
    name: str | None = None
    batch: str | None = None
    #: Only records whose ``watched`` is set.
    watched: bool = False
    #: The order is by ``(at, id)``, and descending unless this is set.
    oldest_first: bool = False
    #: Only records that come strictly after this ``(at, id)`` in that order.
    cursor: tuple[float, str] | None = None


class Count(NamedTuple):
    """How many records share a status, queue and name."""

    status: str
    queue: str
    name: str
    total: int
    #: The lowest ``at`` among these records.
    oldest: float


#: What :meth:`Store.search` looks for. A text must contain one of the strings of every term. ASCII
#: letters are given in lower case, and match in either case.
Terms = Sequence[Sequence[str]]


class Searched(NamedTuple):
    """The result of :meth:`Store.search`."""

    #: The records that may contain the terms, in order and without their bodies.
    records: Sequence[Record]
    #: Roughly how many records were looked at.
    examined: int
    #: The cursor that continues the search, or ``None`` if no records are left.
    cursor: tuple[float, str] | None


class Receipt(NamedTuple):
    """The result of :meth:`Store.exchange`."""

    #: The ids of the changes that were not applied.
    refused: Sequence[str]
    #: The records as they are after the claim, bodies included; per queue, in claim order.
    claimed: Sequence[Record]
    #: Whether an applied change left a record both finished and ``watched``.
    watched: bool


class Shares(NamedTuple):
    """What :meth:`Store.exchange_from_lists` claims."""

    queue: str
    priority: int
    #: Maps a ``waits_on`` value to the most records to claim from it, which is at least one.
    lists: Mapping[str, int]


class Round(NamedTuple):
    """What :meth:`Store.exchange_in_turns` claims."""

    queue: str
    priority: int
    #: The lists whose names start with this take part.
    prefix: str
    #: The name of the list that had the last turn, or an empty string.
    position: str
    #: The number of turns, which is at least one.
    turns: int


class Outlook(NamedTuple):
    """The work that is available after :meth:`Store.promote`."""

    #: The queues that have a ready record and are not paused.
    queues: Sequence[str]
    #: The lowest ``due_at`` of the records that are still scheduled or retrying.
    next_due: float | None


class Memory(NamedTuple):
    """The memory use and limit, in bytes, of a server that keeps all of its data in memory."""

    used: int
    limit: int


class Swap(NamedTuple):
    """Replace a cell's value if it is still ``old``. ``None`` stands for no cell."""

    group: str
    name: str
    old: str | None
    new: str | None


class Store(Additions, ABC):
    """Keeps records and cells.

    Creating a store connects to nothing. Its methods may be called from many threads or
    greenlets, after a fork, and after an earlier call was interrupted by any exception. They
    take any number of items, raise ``StoreUnavailable`` when the server fails or is silent
    for ``DEADLINE`` seconds, and work again once it is back. A write that has returned is
    as durable as the server is set up to make it.

    The methods that this class inherits from ``Additions`` are optional.
    """

    #: Whether :meth:`search` orders by id, so that a job keeps its place when it changes.
    searches_by_id = False
    #: How many concurrent calls to :meth:`exchange` one worker process can benefit from.
    overlap: int = 2
    #: False if no other process can see these jobs, so that a worker would be of no use.
    shared: bool = True
    #: The prefix that separates these jobs from other apps' jobs on the same server, if any.
    namespace: str | None = None
    #: Whether the store implements :meth:`exchange_from_lists`.
    claims_from_lists: bool = False

    def _serve(self, app: Flask) -> None:
        """Learn which app uses the store. Only a store that connects as the app does cares."""
        return

    @abstractmethod
    def setup(self) -> None:
        """Create missing tables and indexes, and record ``FORMAT_VERSION``.

        Jerb calls this before any other method, possibly from many processes at once. Raise an
        error if the stored format is newer than ``FORMAT_VERSION``.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the connections that the store opened. A later call opens new ones."""

    @abstractmethod
    def now(self) -> float:
        """The server's time, in Unix seconds."""

    @abstractmethod
    def insert(self, records: Sequence[Record]) -> Mapping[str, str]:
        """Store each record unless its id or its key is taken. A crash stores all or none.

        Return ``{id: holder's id}`` for those whose key another record holds. A record whose
        id exists is skipped and not reported, so that an insert is safe to repeat.
        """

    @abstractmethod
    def exchange(
        self, changes: Sequence[Change], wants: Mapping[str, int], token: str, now: float
    ) -> Receipt:
        """Apply each change whose guard holds, then claim up to ``wants[queue]`` ready records.

        Each change is atomic, and no two name the same id. Claim order is highest
        ``priority``, then lowest ``due_at``, then lowest id. A claim sets the status to
        running, ``token`` and ``started_at=now``; it never gives one record to two callers,
        and passes over a queue that has a cell in the ``PAUSED`` group. A record that these
        changes make ready may be left for the next exchange.
        """

    @abstractmethod
    def promote(self, now: float, limit: int) -> Outlook:
        """Make ready up to ``limit`` scheduled or retrying records that are due, oldest first."""

    @abstractmethod
    def get(self, ids: Sequence[str], *, bodies: bool = True) -> list[Record]:
        """Return the records with these ids, in any order. Unknown ids are left out.

        :param bodies: If false, ``payload``, ``details`` and ``result`` are returned empty.
        """

    @abstractmethod
    def find(self, query: Query, limit: int, *, bodies: bool = True) -> list[Record]:
        """Return the first ``limit`` records that match the query.

        The cost must not grow with the number of records that do not match.

        :param bodies: If false, ``payload``, ``details`` and ``result`` are returned empty.
        """

    @abstractmethod
    def waiting(self, limits: Mapping[str, int]) -> list[Record]:
        """Return the first records, in claim order and without bodies, that wait on each value.

        :param limits: Maps a ``waits_on`` value to the most records to return for it.
        """

    @abstractmethod
    def holders(self, keys: Sequence[str]) -> Mapping[str, str]:
        """Return ``{key: id}`` for each of these unique keys that a record holds."""

    @abstractmethod
    def count(self, batch: str | None = None) -> list[Count]:
        """Count all records, or the records of one batch. Counts of zero are left out.

        Each member of a batch must be counted exactly once, even while its status changes, because
        jobs that wait for the batch rely on the count.
        """

    @abstractmethod
    def read_cells(self, groups: Sequence[str], names: Sequence[str] | None = None) -> list[Cell]:
        """Return the cells in these groups, in any order.

        :param names: If given, return only the cells with these names.
        """

    @abstractmethod
    def swap_cells(self, swaps: Sequence[Swap]) -> list[bool]:
        """Do each swap atomically, and return whether each succeeded. No two name the same cell."""

    @abstractmethod
    def wait(self, timeout: float) -> bool:
        """Return true as soon as there may be new work, or false after ``timeout`` seconds.

        New work is a record that an insert or a change made ready, scheduled or retrying, or a
        queue that was resumed, since the last call returned. The result is only a hint, because
        workers also poll. Only one caller waits at a time.
        """

    @abstractmethod
    def clear(self) -> None:
        """Remove every record and cell."""

    def exchange_from_lists(
        self, changes: Sequence[Change], shares: Shares, token: str, now: float
    ) -> Receipt | None:
        """Like :meth:`exchange`, but claim from the front of each of these lists.

        Of each list's first records, claim those that are ready and have this queue and priority.
        Claim nothing if the queue is paused or has a ready record of a higher priority. A claim
        empties the stored ``waits_on``, but the returned record still names its list.

        A store may do nothing and return ``None``, for example if the changes are very large.
        Workers then read the lists and claim with guarded changes, which takes more round trips.
        """
        return None

    def exchange_in_turns(
        self, changes: Sequence[Change], round: Round, token: str, now: float
    ) -> tuple[Receipt, str] | None:
        """Like :meth:`exchange_from_lists`, but also work out the shares, to save a round trip.

        Turns go to the lists in the order of their names, from the one after ``position``, and from
        the first again after the last. Also return the name of the list that had the last turn.
        A store may do nothing and return ``None``. Workers then work out the shares themselves.
        """
        return None

    def sizes(self, ids: Sequence[str]) -> Mapping[str, int]:
        """``{id: bytes}`` for the records that exist: the size of their three bodies in UTF-8.

        This version reads the records, a few at a time. Override it if the server can measure
        them without sending them.
        """
        return {
            record.id: sum(len(b.encode()) for b in (record.payload, record.details, record.result))
            for chunk in chunks(ids, 8)
            for record in self.get(chunk)
        }

    def search(self, query: Query, terms: Terms, limit: int) -> Searched:
        """Look at about ``limit`` records, and return the query's matches that have the terms.

        The terms can be in the payload, details and reason, or in the name of a label. Returning
        other records too is allowed, because Jerb checks each. This version returns them all.
        A store may order by id alone, and ignore the time in the cursor: see ``searches_by_id``.
        """
        found = self.find(query, limit, bodies=False)
        cursor = (found[-1].at, found[-1].id) if len(found) == limit else None
        return Searched(found, len(found), cursor)

    def count_members(self, batch: str) -> dict[str, int]:
        """Count the records of one batch by status, with the same guarantee as :meth:`count`.

        This version also has the store group them by queue and name, which may take much longer.
        """
        totals = Counter[str]()
        for count in self.count(batch):
            totals[count.status] += count.total
        return dict(totals)

    def sample_cells(self, groups: Sequence[str], limit: int) -> list[Cell]:
        """Return any ``limit`` cells of up to 500 distinct groups, or all if they have fewer.

        This version reads all the cells, which is slow for a job with very many children.
        """
        return self.read_cells(groups)[:limit]

    def memory(self) -> Memory | None:
        """Return the server's memory use, if the server keeps jobs in memory.

        Jerb uses the result to delete finished jobs before the server is full.
        """
        return None

    def check_writes(self) -> None:
        """Raise ``StoreUnavailable`` if the server answers but would refuse a new job.

        This version writes a cell. Override it if a full server still accepts cells.
        Do not raise if only this user may not write, as a dashboard's user often may not.
        """
        group, name = "upkeep", "write check"
        old = next((cell.value for cell in self.read_cells([group], [name])), None)
        self.swap_cells([Swap(group, name, old, "1" if old == "0" else "0")])

    def tidy(self) -> None:
        """Do maintenance that is due. Workers call this every few seconds. It may be slow."""
        return

    def describe(self) -> str:
        """Return the store's name for logs and error messages, without its password."""
        return type(self).__name__

    def warnings(self) -> list[str]:
        """Describe each setting that risks losing jobs or slows them down, and how to fix it."""
        return []

    def lives_in(self, engine: Engine) -> bool:
        """Whether :meth:`insert_within` works on this engine's connections."""
        return False

    def insert_within(self, connection: Connection, records: Sequence[Record]) -> None:
        """Store new records without keys as part of the caller's transaction."""
        raise NotImplementedError


def check_format(found: int, store: Store) -> None:
    """Raise an error if a later release wrote the data, because this release could damage it."""
    if found > FORMAT_VERSION:
        raise JerbError(
            f"The jobs in {store.describe()} are stored in format {found}, and this release of"
            f" Flask-Jerb reads formats up to {FORMAT_VERSION}. Upgrade Flask-Jerb."
        )


def check_additions(found: int, store: Store) -> None:
    """Raise an error if a later release wrote the additions, which this release could damage."""
    if found > ADDITIONS_VERSION:
        raise JerbError(
            f"The jobs in {store.describe()} use version {found} of the additions to the stored"
            f" format, and this release of Flask-Jerb reads versions up to {ADDITIONS_VERSION}."
            " Upgrade Flask-Jerb."
        )


def record_size(record: Record) -> int:
    """Estimate how many characters a record adds to a statement."""
    return len(record.payload) + len(record.details) + len(record.result) + 300


def change_size(change: Change) -> int:
    """Estimate how many characters a change adds to a statement."""
    return len(change.result or "") + len(change.details or "") + len(change.payload or "")


def swap_size(swap: Swap) -> int:
    """Estimate how many characters a swap adds to a statement."""
    return len(swap.old or "") + len(swap.new or "")
