"""An app whose jobs and chores can be paused, so that one thread can interleave them."""

import time

from flask import Flask
from greenlet import getcurrent, greenlet

from flask_jerb import Fail, Jerb, JobInterrupted, Limit, Snooze, Store, current_job

from .internals import Internals

RETRIES, EXPIRES = 1, 60
#: The options of each job function. Every function takes one argument, `key`.
FUNCTIONS = {
    "plain": {},
    "expiring": {"expires": EXPIRES},
    "unique": {"unique": True},
    "exclusive": {"unique": "until_finished"},
    "limited": {"limit": Limit(1, key=lambda key: key)},
    "unique_limited": {"unique": True, "limit": Limit(2, name="shared")},
    "exclusive_limited": {"unique": "until_finished", "limit": Limit(2, name="shared")},
}
#: How a job's function can end, and what it raises to do so.
ENDINGS = {
    "success": None,
    "error": lambda: ValueError("on purpose"),
    "fail": lambda: Fail("on purpose"),
    "snooze": lambda: Snooze(30),
    "hand_back": lambda: JobInterrupted("The worker is stopping."),
}


class Task(greenlet):
    """A call that runs until it pauses itself, or has made a given number of store calls."""

    calls_left = None

    def proceed(self, store_calls=None):
        self.calls_left = store_calls
        return self.switch()

    def before_store_call(self):
        while self.calls_left == 0:
            self.parent.switch()
        if self.calls_left is not None:
            self.calls_left -= 1


def make_pausable(store, monkeypatch):
    """Let a task pause before any call to the store, including those of optional features."""

    def pausable(method):
        def call(*args, **kwargs):
            if isinstance(task := getcurrent(), Task):
                task.before_store_call()
            return method(*args, **kwargs)

        return call

    for name in dir(Store):
        if not name.startswith("_") and callable(getattr(Store, name)):
            monkeypatch.setattr(store, name, pausable(getattr(store, name)))


def job_function(jerb):
    def work(key):
        try:
            parents = [(parent.id, parent.result) for parent in current_job.parents]
        except Exception as error:
            parents = error
        # The function stays here, in the middle of its work, until it is told how to end.
        # Before that it may be given a delay, with which it repeats its own call.
        ending = getcurrent().parent.switch(parents)
        while isinstance(ending, int):
            ending = getcurrent().parent.switch(
                jerb.registry[current_job.name].delay_in(ending, key)
            )
        if ENDINGS[ending] is not None:
            raise ENDINGS[ending]()
        return current_job.id

    return work


class World:
    def __init__(self, config, monkeypatch):
        self.app = Flask(__name__)
        self.app.config.update(config, JERB_KEEP_COUNT=1)
        self.jerb = Jerb(self.app)
        self.time = time.time()
        self.examples = self.steps = 0
        self.internals = Internals(self.app, monkeypatch, self.now)
        self.store = self.jerb.store
        make_pausable(self.store, monkeypatch)
        for name, options in FUNCTIONS.items():
            self.jerb.job(name=name, retries=RETRIES, backoff=30, **options)(
                job_function(self.jerb)
            )

    def now(self):
        """A clock that ignores the machine's speed. Each reading moves it, so ids have an order."""
        self.time += 0.0011
        return self.time

    def claim(self, worker_id):
        """Claim the next job that is due, if there is one."""
        for queue in self.store.promote(self.now(), 100).queues:
            return self.internals.claim(queue, worker_id)
        return None

    def write(self, outcome):
        self.store.exchange([outcome], {}, "", self.now())
