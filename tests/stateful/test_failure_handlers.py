"""Each final failure gets one handler job, wherever processes pause or die."""

from collections import Counter

import pytest
from flask import Flask
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from flask_jerb import Jerb
from tests.support.project import close_app

from .internals import Internals
from .world import Task, World, make_pausable


class FailingApp(World):
    """An app with one job, which always fails."""

    def __init__(self, config, monkeypatch):
        self.app = Flask(__name__)
        self.app.config.update(config, JERB_KEEP={"failed": 0})
        self.jerb = Jerb(self.app)
        self.time, self.handled = self.jerb.store.now(), []
        self.internals = Internals(self.app, monkeypatch, self.now)
        self.store = self.jerb.store
        make_pausable(self.store, monkeypatch)
        self.doomed = self.jerb.job(name="doomed", retries=0)(lambda: 1 / 0)
        self.doomed.on_failure(lambda job, error: self.handled.append((job.id, type(error))))


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.failures, self.tasks = world, [], []
        world.jerb.clear()
        world.handled.clear()

    def run_next_job(self):
        if record := self.world.claim("worker"):
            self.world.write(self.world.internals.attempt(record))
            if record.name == "doomed":
                self.failures.append((record.id, ZeroDivisionError))
        return record

    def begin(self, function, store_calls):
        self.tasks.append(Task(function))
        self.tasks[-1].proceed(store_calls)

    @rule()
    def enqueue_and_work(self):
        self.world.doomed.delay()
        self.run_next_job()

    @rule()
    def work(self):
        self.run_next_job()

    @rule(chore=st.sampled_from(["wake_children", "prune"]), store_calls=st.integers(1, 12))
    def begin_a_chore(self, chore, store_calls):
        self.begin(getattr(self.world.internals, chore), store_calls)

    @rule(store_calls=st.integers(1, 12))
    def begin_a_retry(self, store_calls):
        if self.failures:
            id, _ = self.failures[-1]
            self.begin(lambda: self.world.jerb.run_now(id), store_calls)

    @rule(pick=st.integers(0, 3), store_calls=st.integers(1, 12))
    def continue_a_paused_process(self, pick, store_calls):
        if paused := [task for task in self.tasks if not task.dead]:
            paused[pick % len(paused)].proceed(store_calls)

    def teardown(self):
        # The processes that are still paused have died.
        for task in self.tasks:
            task.throw()
        self.world.internals.wake_children()
        while self.run_next_job():
            self.world.internals.wake_children()
        assert Counter(self.world.handled) == Counter(self.failures)


@pytest.mark.stores("sqlite")
def test_each_failure_is_handled_once(backend, monkeypatch):
    world = FailingApp(backend.config, monkeypatch)
    quick = settings(
        max_examples=25, stateful_step_count=15, derandomize=True, deadline=None, database=None
    )
    try:
        run_state_machine_as_test(lambda: Machine(world), settings=quick)
    finally:
        close_app(world.app)
