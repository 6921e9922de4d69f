"""Debounced calls with tags, which arrive in any order while workers claim and run their jobs."""

import os
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from flask_jerb import Debounce, Limit, current_job
from flask_jerb.enqueue import submit
from flask_jerb.enqueue.function import spec_of
from flask_jerb.enqueue.pending import new_job

from .machine import choose, picks
from .world import Task, World

keys = st.sampled_from([0, 0, 0, 1])
store_calls = st.none() | st.integers(0, 8)


@dataclass
class Call:
    number: int
    key: int
    id: str
    #: How many runs had started before the call began to be stored.
    runs_before: int = 0
    #: Whether the call was stored as held, so that several processes may merge it at once.
    held: bool = False


class Machine(RuleBasedStateMachine):
    def __init__(self, world, runs):
        super().__init__()
        self.world, self.jerb, self.runs = world, world.jerb, runs
        self.jerb.clear()
        runs.clear()
        self.calls, self.unsent, self.tasks = [], [], []

    def function(self, key):
        return self.jerb.registry["save"].using(unique_key=key, tags=[f"call:{len(self.calls)}"])

    def begin(self, function, calls):
        self.tasks.append(Task(function))
        self.go_on(0, calls)

    @precondition(lambda self: self.tasks)
    @rule(pick=picks, calls=store_calls)
    def go_on(self, pick, calls):
        task = choose(self.tasks, pick)
        task.proceed(calls)
        if task.dead:
            self.tasks.remove(task)

    @rule(key=keys)
    def call(self, key):
        job = self.function(key).delay(len(self.calls))
        self.calls.append(Call(len(self.calls), key, job.id, len(self.runs)))

    @rule(key=keys)
    def call_in_a_transaction(self, key):
        state = self.world.app.extensions["jerb"]
        job = new_job(state, spec_of(self.function(key)), (len(self.calls),), {})
        self.calls.append(Call(len(self.calls), key, job.id, held=True))
        self.unsent.append((self.calls[-1], job))

    @precondition(lambda self: self.unsent)
    @rule(pick=picks, calls=store_calls, dies=st.booleans())
    def commit(self, pick, calls, dies):
        call, job = choose(self.unsent, pick)
        self.unsent.remove((call, job))
        call.runs_before = len(self.runs)
        self.world.store.insert(submit.records_for([job]))
        if not dies:
            self.begin(lambda: submit.mark_stored(job.state, [job]), calls)

    @rule(calls=store_calls, wait=st.sampled_from([31, 0, 10]))
    def work(self, calls, wait):
        self.claim(calls, wait)

    def claim(self, calls, wait):
        self.world.time += wait
        if record := self.world.claim("worker"):
            self.begin(lambda: self.world.write(self.world.internals.attempt(record)), calls)
        return record

    @rule(calls=store_calls)
    def upkeep(self, calls):
        self.begin(self.world.internals.wake_children, calls)
        self.begin(self.world.internals.wake_limited_jobs, None)

    def teardown(self):
        while self.unsent:
            self.commit(0, None, False)
        while self.tasks:
            self.go_on(0, None)
        self.upkeep(None)
        while self.claim(None, 31):
            self.upkeep(None)
        for call in self.calls:
            job = self.jerb.get(call.id)
            tagged = self.jerb.jobs(tag=f"call:{call.number}")
            assert job in tagged and (call.held or tagged == [job])
            assert {self.calls[other.args[0]].key for other in tagged} == {call.key}
            (number,) = [number for id, number in self.runs[call.runs_before :] if id == job.id]
            assert number >= call.number and self.calls[number].key == call.key


@pytest.mark.stores("sqlite", "redis")
def test_every_call_is_followed_by_a_run_with_arguments_at_least_as_new(backend, monkeypatch):
    world, runs = World(backend.config, monkeypatch), []

    @world.jerb.job(name="save", debounce=Debounce(30, max_wait=60), limit=Limit(1))
    def save(number):
        runs.append((current_job.id, number))

    examples = int(os.environ.get("JERB_STATEFUL_EXAMPLES", 15))
    chosen = settings(
        max_examples=examples,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    machine = seed(int(os.environ.get("JERB_STATEFUL_SEED", 1)))(lambda: Machine(world, runs))
    with world.app.app_context():
        run_state_machine_as_test(machine, settings=chosen)
