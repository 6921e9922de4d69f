"""What the jobs' own log and the store say about a chaos run."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from .workload import LIMIT, RATE

#: Seconds for which an outcome may wait in its process, not counting the store's outages.
UNWRITTEN = 30
#: A start is logged a moment after it is counted.
RATE_SLACK = 0.3


@dataclass
class Run:
    id: str
    name: str
    attempt: int
    key: int | None
    #: When its claim was sent. A slow one can take effect after one that was sent later.
    claimed: float
    #: Its process, and the one above, which is the worker process if it ran isolated.
    pids: set[int]
    start: float
    end: float | None = None


def read_runs(events):
    """Each job's runs."""
    by_job, latest = defaultdict(list), {}
    for e in events:
        if e["event"] == "start":
            fields = [e[name] for name in ("id", "name", "attempt", "key", "claimed")]
            run = latest[e["id"], e["claimed"]] = Run(*fields, {e["pid"], e["parent"]}, e["at"])
            by_job[run.id].append(run)
        else:
            latest[e["id"], e["claimed"]].end = e["at"]
    return dict(by_job)


class Verdict:
    def __init__(self, accepted, records, runs, faults):
        """`records` maps each accepted id to its record, or to that of the twin that took it."""
        self._accepted, self._records, self._faults = accepted, records, faults
        self._counted = {(record.id, record.started_at) for record in records.values()}
        # The run that has the record's last claim comes last.
        self._runs = {
            id: sorted(some, key=lambda run: (self._counts(run), run.attempt, run.claimed))
            for id, some in runs.items()
        }
        self.lost = [call for call in accepted if not self._succeeded(call.id)]
        by_attempt = (
            list(same)
            for some in self._runs.values()
            for _, same in groupby(some, attrgetter("attempt"))
        )
        self._repeats = [same for same in by_attempt if len(same) > 1]
        self.repeated = len({same[0].id for same in self._repeats})

    def problems(self):
        for call in self.lost:
            yield f"Lost: {call.name} {call.id}, stored as {self._records.get(call.id)}"
        for same in self._repeats:
            unexplained = [
                run
                for run in same
                if self._counts(run) or not any(self._explains(f, run, same) for f in self._faults)
            ]
            if len(unexplained) > 1:
                yield f"Repeated without a fault: {unexplained}"
        for id, runs in self._runs.items():
            attempts = [run.attempt for run in runs]
            if {attempts[-1], max(attempts)} != {2 if runs[-1].name == "flaky" else 1}:
                yield f"Attempts miscounted: {id} ran as attempts {attempts}"
            if len({run.claimed for run in runs}) < len(runs):
                yield f"One claim ran twice: {runs}"
            if any(run.claimed > (runs[-1].end or math.inf) for run in runs):
                yield f"Claimed again after its last run: {runs}"
        yield from self._out_of_order()
        yield from self._over_limit()
        yield from self._over_rate()
        for record in self._records.values():
            if record.key:
                yield f"Still holds its key: {record.name} {record.id}"

    def _counts(self, run):
        return (run.id, run.claimed) in self._counted

    def _succeeded(self, id):
        record = self._records.get(id)
        if record is None or record.status != "succeeded" or record.id not in self._runs:
            return False
        last = self._runs[record.id][-1]
        return self._counts(last) and last.end is not None

    def _out_of_order(self):
        lost = {call.id for call in self.lost}
        for call in self._accepted:
            if call.id in lost:
                continue
            runs = self._runs[self._records[call.id].id]
            for parent in call.parents:
                if parent in lost or min(run.start for run in runs) < self._runs[parent][-1].end:
                    yield f"Started before its parent {parent} had ended: {runs[0]}"
            if call.name == "unique" and runs[-1].start < call.called_at:
                yield f"Absorbed by a twin that had started: {call}"

    def _over_limit(self):
        # Only a job's last run is sure to have held a valid claim throughout.
        last = [runs[-1] for runs in self._runs.values() if runs[-1].name == "limited"]
        steps = [(r.start, 1, r.key) for r in last] + [(r.end or r.start, -1, r.key) for r in last]
        running = defaultdict(int)
        for at, step, key in sorted(steps):
            running[key] += step
            if running[key] > LIMIT:
                yield f"{running[key]} jobs ran at once on the key {key}, at {at}"

    def _over_rate(self):
        rated = [run for runs in self._runs.values() for run in runs if run.name == "rated"]
        starts = sorted(run.start for run in rated if not self._frozen(run))
        for first, last in zip(starts, starts[RATE:], strict=False):
            if last - first < 1 - RATE_SLACK:
                yield f"{RATE + 1} rated jobs started within {last - first:.2f} s, at {first}"

    def _frozen(self, run):
        return any(
            f.pids & run.pids and run.claimed < f.ended and f.began < run.start
            for f in self._faults
        )

    def _explains(self, fault, run, same):
        """Whether the fault hit the process while it held this run, and before another began."""
        if not fault.pids & run.pids:
            return False
        end = run.end or math.inf
        outages = (f for f in self._faults if not f.pids and end < f.ended <= fault.began)
        waited = fault.began - end - sum(f.ended - max(f.began, end) for f in outages)
        # A terminated process works on for a moment, and a thawed one has yet to renew its lease.
        held = run.claimed < fault.ended + 2 and waited < UNWRITTEN
        return held and any(fault.began < other.start for other in same if other is not run)
