"""``jerb.drain()``: running due jobs one by one in the calling process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..client import gates, history, workflows
from ..client.presence import PoolInfo
from ..client.reading import write
from ..errors import JobInterrupted, Retry, Snooze
from ..ids import new_token
from ..policy import outcomes
from ..policy.shares import Shares
from ..records import FAILED, Record
from . import preflight, recovery, reporting
from .attempt import Attempt, Timer
from .heartbeat import Heartbeat, introduce, new_worker_id
from .scribe import DirectScribe
from .upkeep import Upkeep, prune_if_due

if TYPE_CHECKING:
    from ..client.runtime import Runtime

_PREFIX = "drain-"


def drain(runtime: Runtime, advance: float, raise_errors: bool) -> int:
    preflight.load_jobs(runtime)
    reporting.tag_log_records()
    worker_id, clock, ran = _PREFIX + new_worker_id(), runtime.clock, 0
    skipped, recorder = clock.skipped, history.Recorder(runtime)
    try:
        with _as_worker(runtime, worker_id):
            for record in _claims(runtime, worker_id, skipped + advance):
                ran += _run(runtime, recorder, record, raise_errors)
    finally:
        clock.skipped = skipped
        recorder.flush()
    return ran


def _claims(runtime: Runtime, worker_id: str, most_skipped: float) -> Iterator[Record]:
    store, clock, shares = runtime.store, runtime.clock, Shares(runtime.settings.queues)
    workflows.advance(runtime)
    while True:
        outlook = store.promote(runtime.now(), 1000)
        if outlook.queues:
            wants = shares.divide(1, outlook.queues)
            yield from store.exchange([], wants, new_token(worker_id), runtime.now()).claimed
        elif not workflows.advance(runtime):
            times = [*gates.refill(runtime).values()]
            if (outlook := store.promote(runtime.now(), 1000)).queues:
                continue
            times += [] if outlook.next_due is None else [outlook.next_due]
            if not times:
                return
            # Skipping just to the next job keeps retries and snoozes in their true order.
            gap = max(min(times) - runtime.now(), 0.0)
            if clock.skipped + gap > most_skipped:
                return
            clock.skipped += gap


def _run(runtime: Runtime, recorder: history.Recorder, record: Record, raise_errors: bool) -> bool:
    """Say whether the job's function was there to be run."""
    attempt = Attempt(runtime, record, DirectScribe(), Timer())
    attempt.run()
    error = attempt.error
    if isinstance(error, KeyboardInterrupt) and raise_errors:
        write(runtime.store, [outcomes.handed_back(record)])
        raise error
    if runtime.store.exchange([attempt.outcome], {}, "", 0.0).watched:
        workflows.wake(runtime)
    recorder.add([(record, attempt.outcome)])
    steered = (
        isinstance(error, Retry | Snooze | JobInterrupted) and attempt.outcome.status != FAILED
    )
    if error is not None and raise_errors and not steered:
        raise error
    return attempt.function is not None


@contextlib.contextmanager
def _as_worker(runtime: Runtime, worker_id: str) -> Iterator[None]:
    """On a store that others see, hold a lease, and do the upkeep that no worker may be doing."""
    if not runtime.store.shared:
        yield
        return
    recovery.after_silence(runtime, thorough=True, prefix=_PREFIX)
    prune_if_due(runtime)
    heartbeat = Heartbeat(runtime)
    info = introduce(runtime, worker_id, os.getpid(), [PoolInfo(1, None)])

    def beat() -> float:
        heartbeat.beat([info])
        return heartbeat.interval

    upkeep = Upkeep(runtime, heartbeat)
    upkeep.repeat(beat, after=beat())
    try:
        yield
    finally:
        upkeep.stop()
        heartbeat.retire(worker_id)
