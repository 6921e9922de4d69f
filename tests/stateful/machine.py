"""The steps that users and workers take. To add one, write a rule that ends with `check`."""

import itertools
import sys
from typing import NamedTuple

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from flask_jerb import NotFound, signals

from . import promises
from .model import FINISHED, REMOVED, Batch, Job, Model, Run
from .world import ENDINGS, EXPIRES, FUNCTIONS, RETRIES, Task


class Call(NamedTuple):
    name: str
    key: int
    delay: int
    after: list[int]
    after_finished: list[int]
    fair: str | None = None


#: Picks an item from a list, counting back from the newest.
picks = st.integers(0, 7)
parent_picks = st.just([]) | st.lists(picks, max_size=2, unique=True)
calls = st.builds(
    Call,
    name=st.sampled_from(list(FUNCTIONS)),
    key=st.sampled_from([0, 0, 0, 1]),
    delay=st.sampled_from([0, 0, 0, 30]),
    after=parent_picks,
    after_finished=st.just([]) | parent_picks,
    fair=st.sampled_from([None, None, "a", "b"]),
)
endings = st.sampled_from(["success", *ENDINGS])
#: After how many store calls the process that makes a call dies. Mostly it does not.
deaths = st.none() | st.none() | st.integers(1, 8)
#: A job that is present at many crashes fails, which these tests leave aside.
MOST_CRASHES = 5
CHORES = ["wake_children", "wake_limited_jobs", "prune"]


def choose(items, pick):
    return items[-1 - pick % len(items)]


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.jerb, self.model = world, world.jerb, Model()
        self.jerb.clear()
        world.examples += 1
        self.worker_ids = (f"worker{n}" for n in itertools.count())
        #: The jobs and batches that a new job may name as parents.
        self.handles = []
        self.tasks = []

    def check(self, *targets, pruning=""):
        """Read the store and check the promises. `targets` are the jobs that the step names."""
        self.model.targets, self.model.pruning = targets, pruning
        self.model.read(self.jerb)
        self.world.steps += 1
        for promise in promises.AFTER_EACH_STEP:
            promise(self.model, self.jerb)

    def task(self, function):
        self.tasks.append(Task(function))
        return self.tasks[-1]

    def call(self, function, dies_after):
        """Return whether the function ran to its end, and what it returned."""
        task = self.task(function)
        result = task.proceed(dies_after)
        return task.dead, result

    # Enqueueing

    @initialize(
        first=st.lists(calls, min_size=1, max_size=4),
        names=st.lists(st.sampled_from(list(FUNCTIONS)), min_size=1, max_size=3),
    )
    def begin(self, first, names):
        # With few functions in play, jobs often meet at the same key or limit.
        self.names = dict(zip(FUNCTIONS, itertools.cycle(names)))
        for call in first:
            self.enqueue(call)

    def prepare(self, call):
        """Return the configured job function, and a model of the job that lacks only its id."""
        after, after_finished = (
            list(dict.fromkeys(choose(self.handles, pick) for pick in given if self.handles))
            for given in (call.after, call.after_finished)
        )
        job = Job("", self.names[call.name], call.key, after, after_finished)
        job.awaited = job.parents
        function = self.jerb.registry[job.name].using(
            after=[parent.id for parent in after],
            after_finished=[parent.id for parent in after_finished],
            fair=call.fair,
        )
        return function, job

    def is_unknown(self, parent):
        if isinstance(parent, Batch):
            return self.jerb.get_batch(parent.id) is None
        return self.jerb.get(parent.id) is None

    @rule(call=calls)
    def enqueue(self, call):
        function, job = self.prepare(call)
        unknown = any(map(self.is_unknown, job.after + job.after_finished))
        try:
            stored = function.delay_in(call.delay, call.key)
        except NotFound:
            assert unknown
            return
        assert not unknown
        assert stored.duplicate == (stored.id in self.model.calls)
        job.id = stored.id
        self.handles.append(self.model.calls.setdefault(job.id, job))
        self.check()
        if stored.duplicate:
            self.check_absorbed(job, self.model.calls[job.id], call.delay)

    @rule(call=calls, dies_after=st.integers(1, 6))
    def die_while_enqueueing(self, call, dies_after):
        """The caller never learns the id, but the promises hold for a job that was stored."""
        function, job = self.prepare(call)
        if any(map(self.is_unknown, job.after + job.after_finished)):
            return
        ids = []
        with signals.job_enqueuing.connected_to(lambda app, job: ids.append(job.id)):
            self.call(lambda: function.delay_in(call.delay, call.key), dies_after)
        if ids and self.jerb.get(ids[0]) is not None:
            job.id = ids[0]
            self.handles.append(self.model.calls.setdefault(job.id, job))
        self.check()

    @rule(members=st.lists(calls, max_size=3), dies_after=deaths, slow=st.booleans())
    def enqueue_batch(self, members, dies_after, slow):
        if slow:
            self.pass_time(0)
        batch, added = self.jerb.batch(), []
        prepared = [
            (function, job)
            for function, job in map(self.prepare, members)
            if not any(map(self.is_unknown, job.after + job.after_finished))
        ]

        def fill():
            with batch:
                for function, job in prepared:
                    job.id = batch.add(function, job.key).id
                    added.append(job)
                self.world.time += slow * 2 * EXPIRES
                for job in added:
                    job.committed_at = self.world.time

        completed, _ = self.call(fill, dies_after)
        if not completed and self.jerb.get_batch(batch.id) is None:
            assert not any(self.jerb.get(job.id) for job in added)
            return
        self.model.calls.update({job.id: job for job in added})
        self.model.batches.append(Batch(batch.id, added))
        self.handles += [*added, self.model.batches[-1]]
        self.check()
        for job in added:
            if job.merged_into:
                self.check_absorbed(job, job.survivor, 0)

    def check_absorbed(self, call, survivor, delay):
        assert survivor.identity == call.identity
        assert survivor.unfinished or survivor.doomed
        # With unique=True, a run always starts after the last call.
        assert call.options["unique"] == "until_finished" or not survivor.started
        if survivor.status == "scheduled" and not survivor.claimed:
            assert survivor.seen.due_at.timestamp() <= self.world.now() + delay

    # One run, in steps, so that several can be open at once

    @rule()
    def claim_only(self):
        self.claim()

    def claim(self):
        worker_id = next(self.worker_ids)
        if (record := self.world.claim(worker_id)) is None:
            assert not any(job.status == "ready" for job in self.model.jobs)
            return None
        job = self.model.calls[record.id]
        assert job.status in ("ready", "scheduled", "retrying")
        assert job.seen.due_at.timestamp() <= self.world.now()
        job.claimed = True
        waited = record.started_at - max(job.seen.due_at.timestamp(), job.committed_at)
        run = Run(job, worker_id, self.task(lambda: self.world.internals.attempt(record)))
        run.is_late = "expires" in job.options and waited > EXPIRES
        self.model.runs.append(run)
        self.check()
        return run

    @precondition(lambda self: self.model.runs)
    @rule(pick=picks, ending=endings)
    def advance_run(self, pick, ending):
        self.advance(choose(self.model.runs, pick), ending)

    @rule(ending=endings, steps=st.sampled_from([3, 1, 2]))
    def claim_and_advance(self, ending, steps):
        run = self.claim()
        for _ in range(steps):
            if run in self.model.runs:
                self.advance(run, ending)

    @rule(pick=picks, delay=st.sampled_from([0, 30]))
    def repeat_own_call(self, pick, delay):
        """A job enqueues its next run. If none is at work, the next one is started for that."""
        if not self.model.working and (claimed := self.claim()):
            self.start(claimed)
        if not (runs := [run for run in self.model.runs if run.stage == "working"]):
            return
        run = choose(runs, pick)
        stored, caller = run.task.switch(delay), run.job
        job = Job(stored.id, caller.name, caller.key, [], [])
        if caller.options.get("unique") == "until_finished":
            assert stored.id != caller.id
            job.enqueued_by = job.follows = caller
        assert stored.duplicate == (stored.id in self.model.calls)
        self.handles.append(self.model.calls.setdefault(job.id, job))
        self.check()

    def advance(self, run, ending):
        if run.stage == "claimed":
            self.start(run)
        elif run.stage == "working":
            run.stage, run.ending, run.outcome = "ended", ending, run.task.switch(ending)
            self.check()
        else:
            self.write_outcome(run)

    def start(self, run):
        reply = run.task.proceed()
        if run.task.dead:
            run.stage, run.outcome = "ended", reply
        else:
            run.stage = "working"
            run.job.started |= not run.lost
            for promise in promises.AT_EACH_START:
                promise(self.model, run, reply)
        self.check()

    def write_outcome(self, run):
        job = run.job
        self.model.runs.remove(run)
        self.world.write(run.outcome)
        if run.lost:
            self.check()
            return
        if run.ending in ("error", "fail"):
            job.spent, job.errors = job.spent + 1, job.errors + 1
        self.check(job)
        expected = {
            "success": ["succeeded"],
            "error": ["failed" if job.spent > RETRIES else "retrying"],
            "fail": ["failed"],
            "snooze": ["scheduled"],
            "hand_back": ["ready"],
            "": ["cancelled"] if run.is_late else ["blocked", "scheduled"],
        }
        assert job.status in expected[run.ending], run
        if run.ending in ("error", "snooze"):
            job.resumes_at = job.seen.due_at.timestamp()

    @precondition(lambda self: self.model.runs)
    @rule(pick=picks, lives_on=st.booleans())
    def lose_worker(self, pick, lives_on):
        """The worker crashes, or it loses its lease and carries on without knowing."""
        run = choose(self.model.runs, pick)
        if run.job.crashes >= MOST_CRASHES:
            return
        run.job.crashes += 1
        run.lost = "lease"
        if not lives_on:
            self.model.runs.remove(run)
        self.world.internals.recover(run.worker_id)
        self.check()

    @rule(seconds=st.sampled_from([31, 100, 40 * 86400]))
    def pass_time(self, seconds):
        # A worker stops a cancelled job within seconds.
        for run in [run for run in self.model.runs if run.lost == "cancelled"]:
            self.finish(run, "hand_back")
        self.world.time += seconds

    def finish(self, run, ending):
        while run in self.model.runs:
            self.advance(run, ending)

    # Managing

    def pick_call(self, pick):
        call = choose(list(self.model.calls.values()), pick)
        # The id of a merged call can be pruned before the job that it was merged into.
        return (call if self.jerb.get(call.id) else call.survivor).id, call.survivor

    def end_claims(self, jobs):
        for run in self.model.runs:
            if run.job in jobs:
                run.lost = run.lost or "cancelled"

    @rule(pick=picks, action=st.sampled_from(["cancel", "delete"]), dies_after=st.integers(1, 8))
    def die_while_stopping_a_job(self, pick, action, dies_after):
        id, job = self.pick_call(pick)
        self.call(lambda: getattr(self.jerb, action)(id), dies_after)
        if (found := self.jerb.get(id)) is None or found.status != "running":
            self.end_claims([job])
        self.check(job)

    @rule(pick=picks)
    def cancel(self, pick):
        id, job = self.pick_call(pick)
        possible = job.status not in ("succeeded", "cancelled", REMOVED)
        assert self.jerb.cancel(id) == possible
        self.end_claims([job])
        self.check(job)
        assert job.status == ("cancelled" if possible else job.previous)

    @precondition(lambda self: self.model.batches)
    @rule(pick=picks)
    def cancel_batch(self, pick):
        batch = choose(self.model.batches, pick)
        self.jerb.cancel(batch.id)
        # A member that was merged stands for someone else's call too, so it is left to run.
        own = [job for job in batch.added if not job.merged_into]
        self.end_claims(own)
        self.check(*own)
        for job in own:
            kept = job.previous in ("succeeded", REMOVED)
            assert job.status == (job.previous if kept else "cancelled")

    @rule(pick=picks)
    def delete(self, pick):
        id, job = self.pick_call(pick)
        assert self.jerb.delete(id) == (job.status != REMOVED)
        self.end_claims([job])
        self.check(job)
        assert job.status == REMOVED

    @rule(pick=picks)
    def run_now(self, pick):
        id, job = self.pick_call(pick)
        possible = job.status not in ("ready", "running", REMOVED)
        done = self.jerb.run_now(id)
        job.resumes_at = 0.0
        if possible and (found := self.jerb.get(id)).id != job.id:
            self.model.calls[found.id].resumes_at = 0.0
            # The job was merged. If it had not run yet, the request applies to the survivor.
            self.model.calls[found.id].forced |= job.unfinished
        else:
            assert done == possible or job.doomed
        if done and job.status not in FINISHED:
            job.forced = True
        elif done:
            job.rerun_after_claim |= job.claimed
            job.spent += job.status == "succeeded"
            if not job.started:
                job.awaited = job.parents
        self.check(job)
        if possible and not job.merged_into:
            waits = job.status == "blocked" and (
                job.previous in FINISHED or job.may_wait_for_previous_run
            )
            assert job.status == "ready" or waits or (job.doomed and job.status == "cancelled")

    @rule(statuses=st.sampled_from([FINISHED, ["succeeded"]]))
    def cleanup(self, statuses):
        removed = self.jerb.cleanup(0, statuses)
        self.check(pruning="at once")
        gone = [job for job in self.model.jobs if job.status == REMOVED != job.previous]
        assert removed == len(gone)
        assert all(job.previous in statuses for job in gone)

    # What workers do beside running jobs

    @rule()
    def prune(self):
        self.world.internals.prune()
        self.check(pruning="at once")

    @rule(name=st.sampled_from(CHORES), calls=st.integers(1, 12))
    def begin_chore(self, name, calls):
        self.model.chores.append(self.task(getattr(self.world.internals, name)))
        self.continue_chore(0, calls)

    @precondition(lambda self: self.model.chores)
    @rule(pick=picks, calls=st.integers(0, 6))
    def continue_chore(self, pick, calls):
        """With no calls to make, the chore's process has died in the middle of it."""
        chore = choose(self.model.chores, pick)
        chore.proceed(calls)
        if chore.dead or not calls:
            self.model.chores.remove(chore)
        self.check(pruning="in parts")

    @rule()
    def upkeep(self):
        self.world.internals.wake_children()
        self.world.internals.wake_limited_jobs()
        self.check()
        for promise in promises.AFTER_UPKEEP:
            promise(self.model, self.jerb)

    @rule()
    def run_everything(self):
        while self.model.chores:
            self.continue_chore(0, 1000)
        idle_rounds = 0
        for _ in range(20 + 10 * len(self.model.calls)):
            for run in list(self.model.runs):
                self.finish(run, "success")
            if self.claim():
                idle_rounds = 0
            elif (idle_rounds := idle_rounds + 1) < 3:
                self.pass_time(31)
                self.upkeep()
            else:
                break
        for promise in promises.AT_THE_END:
            promise(self.model, self.jerb)

    def teardown(self):
        try:
            # After a failure, more steps would only hide it.
            if sys.exception() is None and self.model.calls:
                self.run_everything()
        finally:
            for task in self.tasks:
                task.throw()
