"""Waking the jobs that wait at gates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from ..policy import outcomes
from ..policy.limits import gate_prefix
from ..records import BLOCKED, Record
from .pausing import paused_queues
from .presence import live_workers
from .reading import PAGE, write

if TYPE_CHECKING:
    from .runtime import Runtime


def wake(runtime: Runtime, room: Mapping[str, int], *, thorough: bool) -> set[str]:
    """Wake up to so many jobs at each gate, and return the gates that had any.

    With ``thorough``, a job that will not take up its room is woken without being counted.
    """
    store, left, wants, busy = runtime.store, dict(room), dict(room), set[str]()
    passes_by = None
    while wants and (jobs := [job for job in store.waiting(wants) if job.status == BLOCKED]):
        if thorough:
            passes_by = passes_by or _passers_by(runtime)
        woken, again = [], set()
        for job in jobs:
            if passes_by and passes_by(job):
                again.add(job.waits_on)
                woken.append(job)
            elif left[job.waits_on] > 0:
                left[job.waits_on] -= 1
                woken.append(job)
        write(store, [outcomes.unparked(job) for job in woken])
        busy.update(job.waits_on for job in woken)
        wants = {name: min(wants[name] * 10, PAGE) for name in again if left[name] > 0}
    return busy


def _passers_by(runtime: Runtime) -> Callable[[Record], bool]:
    """A test for jobs that no worker will take, that have expired, or whose gate has changed."""
    store, now = runtime.store, runtime.now()
    paused = paused_queues(store)
    workers = live_workers(store, now)

    @cache
    def stalled(queue: str) -> bool:
        return queue in paused or (bool(workers) and not any(w.serves(queue) for w in workers))

    @cache
    def terms(name: str) -> tuple[tuple[str, ...], float | None]:
        if (function := runtime.registry.by_any_name.get(name)) is None:
            return ("",), None
        options = runtime.options(function)
        bounds = [bound for bound in (options.limit, options.rate) if bound is not None]
        return tuple(gate_prefix(bound, function.name) for bound in bounds), options.expires

    def passes_by(job: Record) -> bool:
        prefixes, expires = terms(job.name)
        expired = expires is not None and now - job.due_at > expires
        return expired or stalled(job.queue) or not job.waits_on.startswith(prefixes)

    return passes_by
