"""The jobs of a chaos run, and the producer that enqueues them while the faults go on."""

import time
from typing import NamedTuple

from flask_jerb import StoreUnavailable

KEYS, LIMIT, RATE = 4, 2, 20

# Only `flaky` has a retry, so a fault that spent one would fail its job.
SOURCE = f"""
def work(seconds, key=None):
    job = current_job
    run = dict(id=job.id, name=job.name, attempt=job.attempt, claimed=job.record.started_at)
    log("start", **run, key=key, parent=os.getppid())
    time.sleep(seconds)
    log("end", **run)

@jerb.job(retries=0)
def plain(seconds):
    work(seconds)

@jerb.job(retries=1, backoff=0.2)
def flaky():
    work(0.01)
    if current_job.attempt == 1:
        raise ValueError("as planned")

@jerb.job(retries=0, limit=Limit({LIMIT}, key=lambda key: key))
def limited(key):
    work(0.03, key)

@jerb.job(retries=0, rate=Rate({RATE}, per=1))
def rated():
    work(0)

@jerb.job(retries=0, unique=True)
def unique(key):
    work(0.02, key)

@jerb.job(retries=0, unique="until_finished")
def single(key):
    work(0.02, key)
"""


class Accepted(NamedTuple):
    """A call that returned, so that its job has to succeed."""

    id: str
    name: str
    called_at: float
    parents: tuple[str, ...] = ()


class Producer:
    def __init__(self, app, random):
        self.accepted = []
        self.stopped = False
        self._app = app
        self._random = random

    def run(self, count, seconds):
        """Enqueue until `count` calls are accepted, evenly over so many seconds."""
        groups = [self._bulk, self._fan_in, self._chain, self._gated, self._twins, self._singles]
        started = time.monotonic()
        while len(self.accepted) < count and not self.stopped:
            for group in self._random.sample(groups, len(groups)):
                time.sleep(
                    max(started + seconds * len(self.accepted) / count - time.monotonic(), 0)
                )
                try:
                    group()
                except StoreUnavailable:
                    time.sleep(0.2)

    def probe_keys(self):
        """Enqueue a job for every key. It runs only if that key is free."""
        for key in range(KEYS):
            for function in (self._app.limited, self._app.unique, self._app.single):
                self._delay(function, key)
        self._delay(self._app.rated)

    def _bulk(self):
        self._batch([(self._app.plain, self._seconds()) for _ in range(140)])

    def _fan_in(self):
        calls = [(self._app.plain, self._seconds()) for _ in range(15)]
        batch, members = self._batch([*calls, (self._app.flaky,), (self._app.limited, self._key())])
        for _ in range(2):
            self._delay(self._app.plain.using(after=batch), 0, parents=members)

    def _chain(self):
        job = self._delay(self._app.flaky)
        for relation in ("after", "after_finished", "after"):
            job = self._delay(self._app.plain.using(**{relation: job}), 0.01, parents=[job])

    def _gated(self):
        limited = [(self._app.limited, self._key()) for _ in range(10)]
        self._batch([*limited, *[(self._app.rated,)] * 4])

    def _twins(self):
        for function in (self._app.unique, self._app.single):
            key = self._key()
            for _ in range(2):
                self._delay(function, key)

    def _singles(self):
        for _ in range(4):
            self._delay(self._app.plain, self._seconds())
        self._accept([self._app.plain.delay_in(0.5, 0)], time.time())

    def _batch(self, calls):
        called_at = time.time()
        with self._app.jerb.batch() as batch:
            members = [batch.add(*call) for call in calls]
        self._accept(members, called_at)
        return batch, members

    def _delay(self, function, *args, parents=()):
        called_at = time.time()
        job = function.delay(*args)
        self._accept([job], called_at, parents)
        return job

    def _accept(self, jobs, called_at, parents=()):
        ids = tuple(parent.id for parent in parents)
        self.accepted += [Accepted(job.id, job.name, called_at, ids) for job in jobs]

    def _key(self):
        return self._random.randrange(KEYS)

    def _seconds(self):
        return self._random.choices([0, 0.02, 0.2, 1.5], [60, 34, 5, 1])[0]
