"""Failed and retrying jobs by name and exception, so that thousands read as a few problems."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from ...records import FAILED, RETRYING, Record
from ...stores import Count, Query
from .. import counting
from . import views
from .search import OTHER, exception_of

if TYPE_CHECKING:
    from ..runtime import Runtime

#: Past this many jobs, the latest few stand for the rest.
SAMPLES = {FAILED: 5_000, RETRYING: 1_000}
_FEW = 1_000
#: Names that the sample misses get a small one of their own, up to this many of them.
_MORE_NAMES, _SMALL_SAMPLE = 10, 50
_EXAMPLES = 50


def groups(runtime: Runtime, counts: list[Count] | None = None) -> list[dict[str, Any]]:
    """Failed before retrying, and the largest first.

    ``count`` is an estimate unless ``exact``. ``exception`` is None for a name that was not
    looked into. ``example`` is the latest job, as ``views.summary`` has it, in the first groups.
    """
    counts = counting.counts(runtime) if counts is None else counts
    found = [group for status in SAMPLES for group in _groups(runtime, status, counts)]
    ids = [group["example"] for group in found[:_EXAMPLES] if group["example"]]
    examples = {record.id: views.summary(runtime, record) for record in runtime.store.get(ids)}
    return [group | {"example": examples.get(group["example"])} for group in found]


def _groups(runtime: Runtime, status: str, counts: list[Count]) -> list[dict[str, Any]]:
    store, size = runtime.store, SAMPLES[status]
    if counting.by_status(counts)[status] > size:
        size = min(size, _FEW)
    sample = store.find(Query([status]), size, bodies=False)
    totals: Counter[str] = Counter()
    if len(sample) == size:
        for count in counts:
            totals[count.name] += count.total if count.status == status else 0
    seen = Counter(record.name for record in sample)
    missed = [name for name, total in totals.most_common() if total and name not in seen]
    for name in missed[:_MORE_NAMES]:
        sample += (more := store.find(Query([status], name=name), _SMALL_SAMPLE, bodies=False))
        seen[name] = len(more)
    alike: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in sample:
        alike[record.name, exception_of(record) or OTHER].append(record)
    found: list[tuple[int, str, str | None, str | None]] = [
        (round(len(same) * max(totals[name] / seen[name], 1)), name, exception, same[0].id)
        for (name, exception), same in alike.items()
    ]
    found += [(totals[name], name, None, None) for name in missed[_MORE_NAMES:]]
    return [
        {
            "status": status,
            "name": name,
            "exception": exception,
            "count": total,
            "exact": exception is None or totals[name] <= seen[name],
            "example": example,
        }
        for total, name, exception, example in sorted(found, key=lambda g: (-g[0], g[1]))
    ]
