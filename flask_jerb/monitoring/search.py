"""Reads a user's filters, and walks through the jobs that match them."""

from __future__ import annotations

import base64
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

import msgspec

from ..config.options import read_tag
from ..config.parsing import is_blank, read_datetime, read_name, read_seconds, wrong
from ..core import labels
from ..core.state import AppState
from ..errors import ConfigError
from ..ids import read_id
from ..records import SCHEDULED, Record
from ..stores import Count, Query, Store
from ..stores.helpers import PAGE, load, resolve
from . import error_kinds, queries, search_text, tagged

FILTERS: Final = (
    *("status", "queue", "name", "exception", "code", "batch", "id", "tag"),
    *("search", "since", "until"),
)
#: A store searches more records at a time while a call takes less than this many seconds.
_QUICK_CALL = 0.02
_FIRST_SEARCHED, _MOST_SEARCHED = 500, 16_000
#: After this many seconds, a search leaves the store to the workers for half of the time.
_FULL_SPEED = 1.0
#: Seconds that may pass between the time in a job's record and the moment when it is written.
_WRITE_DELAY = 5.0
_LOWEST_ID = "00000000-0000-0000-0000-000000000000"

Position = tuple[float, str]


class Filter(NamedTuple):
    query: Query
    exception: str | None = None
    ids: Sequence[str] | None = None
    tag: str | None = None
    code: str | None = None
    search: str | None = None
    since: float = -math.inf
    until: float = math.inf

    def position(self, record: Record) -> Position:
        """Return the cursor that continues after this job."""
        return (record.at, record.id) if self.tag is None else tagged.position(record)

    def matches(self, record: Record) -> bool:
        """Check all but the tag and the search, which need more than the record."""
        return (
            tagged.matches(self.query, record)
            and self.since <= record.at < self.until
            and (not self.exception or self.exception == error_kinds.exception_of(record.reason))
            and (not self.code or self.code == error_kinds.code_of(record.reason))
        )


class Part(NamedTuple):
    """What one read of the store has found."""

    #: The matching records, without their bodies.
    records: Sequence[Record]
    #: How many jobs were looked at.
    examined: int
    #: Where to continue, or ``None`` if no jobs are left.
    cursor: Position | None


def read_filter(**given: Any) -> Filter:
    """Validate the filters that are named in ``FILTERS``.

    A blank value counts as absent. ``status`` and ``id`` may each list several values.
    """
    given = {
        key: value for key, value in given.items() if value is not None and not is_blank(value)
    }
    if not isinstance(status := given.get("status"), str | list | tuple | None):
        raise wrong("status", "a status or a list of them", status)
    query = queries.query(status, given.get("queue"), given.get("name"))
    if "batch" in given:
        query = query._replace(batch=_read_id(given["batch"], "batch"))
    readers = {
        "exception": read_name,
        "code": read_name,
        "tag": read_tag,
        "search": search_text.read_search,
        "since": _read_time,
        "until": _read_time,
    }
    fields: dict[str, Any] = {k: read(given[k], k) for k, read in readers.items() if k in given}
    if (id := given.get("id")) is not None:
        ids = id if isinstance(id, list | tuple) else str(id).replace(",", " ").split()
        fields["ids"] = [_read_id(one, "id") for one in ids]
    return Filter(query, **fields)


def total(matching: Filter, counts: Iterable[Count]) -> int | None:
    """Return how many jobs match, or ``None`` if the counts cannot tell for this filter."""
    query = matching.query
    if matching != Filter(query) or query.batch:
        return None
    return sum(
        count.total
        for count in counts
        if count.status in query.statuses
        and query.queue in (None, count.queue)
        and query.name in (None, count.name)
    )


def scan(state: AppState, matching: Filter, after: Position | None) -> Iterator[Sequence[Record]]:
    """Yield pages of the matching records, oldest first and without their bodies."""
    return (part.records for part in walk(state, matching, after, oldest_first=True))


def walk(
    state: AppState,
    matching: Filter,
    after: Position | None,
    *,
    oldest_first: bool,
    size: int = PAGE,
) -> Iterator[Part]:
    """Look at all jobs that may match, in parts that each take a short time.

    :param size: How many jobs the caller expects to need.
    """
    store, query = state.store, matching.query._replace(oldest_first=oldest_first, cursor=after)
    if not query.statuses:
        return
    parts: Iterable[Part]
    if matching.ids is not None:
        parts = [_named(store, matching, matching.ids, query)]
    elif matching.tag is not None:
        pages = tagged.pages(store, matching.tag, query, size)
        parts = (Part(page, len(page), tagged.position(page[-1])) for page in pages)
    elif matching.search is not None and not query.batch:
        parts = _searched(store, query, matching.search)
    else:
        parts = _listed(store, query, matching, size)
    for part in parts:
        records = [record for record in part.records if matching.matches(record)]
        if matching.search is None:
            yield part._replace(records=records)
            continue
        for loaded in filter(None, load(store, [record.id for record in records])):
            found = _containing(state, loaded, matching.search)
            yield Part(found, len(loaded), matching.position(loaded[-1]))
        yield Part([], max(part.examined - len(records), 0), part.cursor)


def missed(state: AppState, matching: Filter, began: float) -> list[Record]:
    """Return the matches among the jobs that changed during a search, with the latest first.

    A job that starts or ends moves to the present in a list that is sorted by time, which a search
    from the latest job backwards has passed already. This goes forwards, so no job can pass it.
    """
    if matching.search is None or state.store.searches_by_id:
        return []
    statuses = [status for status in matching.query.statuses if status != SCHEDULED]
    changed = matching._replace(query=matching.query._replace(statuses=statuses))
    parts = walk(state, changed, (began - _WRITE_DELAY, _LOWEST_ID), oldest_first=True)
    found = {record.id: record for part in parts for record in part.records}
    return sorted(found.values(), key=matching.position, reverse=True)


def _named(store: Store, matching: Filter, ids: Sequence[str], query: Query) -> Part:
    found = {record.id: record for record in resolve(store, ids, bodies=False).values()}
    records = sorted(found.values(), key=matching.position, reverse=not query.oldest_first)
    if matching.tag is not None:
        tags = labels.tags_of(store, list(found))
        records = [record for record in records if matching.tag in tags[record.id]]
    if cursor := query.cursor:
        is_beyond = cursor.__lt__ if query.oldest_first else cursor.__gt__
        records = [record for record in records if is_beyond(matching.position(record))]
    return Part(records, len(found), None)


def _listed(store: Store, query: Query, matching: Filter, size: int) -> Iterator[Part]:
    """Read the store's list, which is sorted by time, from one end of the period to the other."""
    start = matching.since if query.oldest_first else matching.until
    cursor = query.cursor or ((start, _LOWEST_ID) if math.isfinite(start) else None)
    while True:
        page = store.find(query._replace(cursor=cursor), size, bodies=False)
        is_last = len(page) < size or not matching.since <= page[-1].at < matching.until
        cursor = None if is_last else (page[-1].at, page[-1].id)
        yield Part(page, len(page), cursor)
        if is_last:
            return
        size = PAGE


def _searched(store: Store, query: Query, search: str) -> Iterator[Part]:
    terms, size, began = search_text.terms(search), _FIRST_SEARCHED, time.monotonic()
    while True:
        called = time.monotonic()
        part = Part(*store.search(query, terms, size))
        took = time.monotonic() - called
        yield part
        if part.cursor is None:
            return
        query = query._replace(cursor=part.cursor)
        size = min(2 * size, _MOST_SEARCHED) if took < _QUICK_CALL else max(size // 2, 100)
        if called - began > _FULL_SPEED:
            time.sleep(took)


def _containing(state: AppState, records: Sequence[Record], search: str) -> list[Record]:
    tags = labels.tags_of(state.store, [record.id for record in records])
    return [
        msgspec.structs.replace(record, payload="", details="", result="")
        for record in records
        if search_text.first_match(state, record, tags[record.id], search)
    ]


def write_cursor(position: Position, began: float = 0.0) -> str:
    packed = msgspec.msgpack.encode((*position, began))
    return base64.urlsafe_b64encode(packed).decode().rstrip("=")


def read_cursor(cursor: object) -> tuple[Position | None, float]:
    """Return the position to continue after, and the time at which a bulk action began."""
    if cursor is None or is_blank(cursor):
        return None, 0.0
    try:
        packed = base64.urlsafe_b64decode(f"{cursor}==")
        at, id, began = msgspec.msgpack.decode(packed, type=tuple[float, str, float])
    except (ValueError, msgspec.DecodeError):
        at, id, began = 0.0, "", 0.0
    if read_id(id) != id or not (abs(at) < 1e12 and abs(began) < 1e12):
        raise wrong("cursor", "the cursor of an earlier answer", cursor)
    return (at, id), began


def _read_id(given: object, what: str) -> str:
    if (id := read_id(given)) is None:
        raise wrong(what, "a whole id, of 36 characters", given)
    return id


def _read_time(given: object, what: str) -> float:
    """Read a time, which is in UTC unless it has a zone, or a duration that ends now."""
    if isinstance(given, datetime):
        return read_datetime(given.replace(tzinfo=given.tzinfo or UTC), what).timestamp()
    text = str(given).strip()
    try:
        if not re.match(r"\d{4}-", text):
            ago = text.removesuffix("ago").strip() if isinstance(given, str) else given
            return time.time() - read_seconds(ago, what)
        # A "+" that was typed into a URL arrives as a space.
        text = re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", re.sub(r" ?UTC$", "Z", text.upper()))
        when = datetime.fromisoformat(text)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    except (ValueError, ConfigError):
        wanted = "a time such as 2030-01-31T09:00Z, or how long ago, such as 2h"
        raise wrong(what, wanted, given) from None
