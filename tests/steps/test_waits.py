import contextlib
import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from flask import Flask

from flask_jerb import Fail, Jerb, JobFailed, Limit, current_job, signals
from flask_jerb.monitoring import health
from flask_jerb.steps import rollout
from flask_jerb.stores import cells
from flask_jerb.workflows import events, suspension
from tests.support.project import close_app

on_sqlite = pytest.mark.stores("sqlite")
DAY = 86400


def waiter(jerb, **options):
    @jerb.job(**options)
    def wait(name, timeout=None):
        try:
            value = current_job.wait_for(name, timeout=timeout)
        except TimeoutError:
            value = "timed out"
        return current_job.step("end", lambda: value)

    return wait


def test_a_sleep_keeps_its_deadline_when_the_job_is_woken_early(jerb):
    @jerb.job
    def flow():
        current_job.sleep("nap", timedelta(days=3))
        current_job.sleep("past", datetime(2020, 1, 1, tzinfo=UTC))
        return current_job.attempt

    job = flow.delay()
    jerb.drain(advance=2 * DAY)
    due_at = job.refresh().due_at
    assert job.status == "scheduled" and job.reason.startswith("Sleeps in 'nap' until")
    assert abs(due_at - job.created_at - timedelta(days=3)) < timedelta(minutes=1)
    jerb.run_now(job)
    jerb.drain()
    assert (job.refresh().status, job.due_at, job.steps) == ("scheduled", due_at, [])
    jerb.drain(advance=3 * DAY)
    assert job.refresh().result == 1 and [s.kind for s in job.steps] == ["sleep", "sleep"]


@on_sqlite
def test_a_suspended_job_holds_only_its_unique_key(jerb):
    outcomes, exits = [], []

    @jerb.job(limit=Limit(1), unique="until_finished", expires=60, retries=0, timeout=5)
    def flow(n):
        try:
            current_job.sleep("nap", DAY)
        finally:
            exits.append(n)

    with contextlib.ExitStack() as stack:
        for signal in (signals.job_succeeded, signals.job_failed, signals.job_retrying):
            stack.enter_context(signal.connected_to(lambda app, **_: outcomes.append(1)))
        jobs = [flow.delay(1), flow.delay(2)]
        jerb.drain()
        assert exits == [1, 2] and not outcomes and flow.delay(1).duplicate
        jerb.drain(advance=DAY + 60)
    assert [(job.refresh().status, job.attempt) for job in jobs] == [("succeeded", 1)] * 2


@on_sqlite
@pytest.mark.parametrize("where", ["job", "middleware", "another error", "finally"])
def test_a_suspension_cannot_be_undone(jerb, where):
    ran = []

    @jerb.middleware
    def swallow(job):
        with contextlib.suppress(BaseException if where == "middleware" else ()):
            yield

    @jerb.job
    def flow():
        try:
            current_job.wait_for("go")
        except BaseException:
            if where == "another error":
                raise ValueError from None
            if where == "finally":
                current_job.step("clean up", ran.append, "clean up")
            if where == "middleware":
                raise
        return "done"

    job = flow.delay()
    jerb.drain()
    assert (job.refresh().status, job.errors, ran) == ("blocked", [], [])
    assert job.reason == "Waits for the event 'go'"


def test_the_first_emit_wins_whenever_it_comes(jerb):
    wait = waiter(jerb)
    jerb.emit("early", {"by": "ada"})
    jerb.emit("early", "again")
    jobs = [wait.delay("early"), wait.delay("late"), wait.delay("late", DAY), wait.delay("no", 60)]
    jerb.drain()
    assert [job.refresh().status for job in jobs[1:]] == ["blocked", "scheduled", "scheduled"]
    jerb.emit("late", (1, 2))
    jerb.drain(advance=60)
    assert [job.refresh().result for job in jobs] == [{"by": "ada"}, (1, 2), (1, 2), "timed out"]
    assert len(jerb.jobs()) == 4


@on_sqlite
def test_a_caught_timeout_stands_when_the_event_comes_later(jerb):
    @jerb.job
    def flow():
        with contextlib.suppress(TimeoutError):
            return current_job.wait_for("go", timeout=10)
        return "second", current_job.wait_for("go")

    job = flow.delay()
    jerb.drain(advance=10)
    jerb.emit("go", 1)
    jerb.drain()
    assert job.refresh().result == ("second", 1)


@pytest.mark.parametrize("moment", ["while it runs", "while it is held", "before the last write"])
def test_an_event_that_races_with_the_wait_is_not_missed(jerb, monkeypatch, moment):
    owner, name = {
        "while it runs": ("flask_jerb.core.outcomes", "suspended"),
        "while it is held": ("flask_jerb.workflows.suspension", "settle"),
        "before the last write": ("flask_jerb.core.outcomes", "left_waiting"),
    }[moment]
    module = __import__(owner, fromlist=[name])

    def emit_first(*args):
        monkeypatch.undo()
        jerb.emit("go", 1)
        return getattr(module, name)(*args)

    monkeypatch.setattr(module, name, emit_first)
    job = waiter(jerb).delay("go")
    jerb.drain()
    assert job.refresh().result == 1


def test_a_worker_publishes_an_event_whose_emitter_died(jerb, monkeypatch):
    job = waiter(jerb).delay("go")
    jerb.drain()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(suspension, "wake", lambda *args: 1 / 0)
        jerb.emit("go", 1)
    jerb.drain()
    assert job.refresh().result == 1 and len(jerb.jobs()) == 1


@pytest.mark.parametrize("timeout", [None, DAY])
def test_waiting_for_a_job_a_batch_and_a_list(jerb, timeout):
    @jerb.job(priority=-1)
    def square(n) -> tuple:
        return (n * n,)

    def fan_out():
        with jerb.batch() as batch:
            for n in (2, 3):
                batch.add(square, n)
        return batch

    @jerb.job
    def flow():
        one = current_job.step("one", square.delay_in, 5, 1)
        results = [current_job.wait_for(one, timeout)]
        batch = current_job.step("batch", fan_out)
        results.append(current_job.wait_for(batch, timeout))
        last = current_job.step("last", square.delay, 4)
        return [*results, current_job.wait_for([last, batch], timeout), current_job.wait_for([])]

    job = flow.delay()
    jerb.drain(advance=10)
    assert job.refresh().result == [(1,), [(4,), (9,)], [(16,), [(4,), (9,)]], []]
    assert job.steps[0].result.args == (1,) and job.steps[1].result == (1,)


@pytest.mark.parametrize("end", ["fail", "cancel", "delete", "time out"])
def test_waiting_for_a_job_that_does_not_succeed(jerb, end):
    @jerb.job
    def child():
        raise Fail("no paper")

    @jerb.job
    def flow():
        try:
            current_job.wait_for(current_job.step("print", child.delay_in, 100), timeout=50 + later)
        except (JobFailed, TimeoutError) as error:
            current_job.sleep("before the replay", 1)
            return f"{type(error).__name__}: {error}"

    later = 0 if end == "time out" else DAY
    job = flow.delay()
    jerb.drain()
    if end in ("cancel", "delete"):
        getattr(jerb, end)(job.steps[0].result)
    jerb.drain(advance=200, raise_errors=False)
    expected = {"fail": "no paper", "cancel": "cancelled", "delete": "removed"}.get(
        end, "timed out"
    )
    assert expected in job.refresh().result
    assert job.result.startswith("TimeoutError" if end == "time out" else "JobFailed")


@on_sqlite
def test_a_returned_job_is_kept_until_the_workflow_ends(jerb):
    child = jerb.job(name="child")(lambda: 7)

    @jerb.job
    def flow():
        job = current_job.step("start", child.delay)
        current_job.sleep("nap", DAY)
        return current_job.wait_for(job)

    job = flow.delay()
    jerb.drain()
    assert jerb.cleanup(0) == 0
    jerb.drain(advance=DAY)
    assert job.refresh().result == 7


def test_cancelling_and_deleting_a_suspended_job(jerb):
    wait = waiter(jerb)
    cancelled, deleted = wait.delay("go"), wait.delay("go", DAY)
    jerb.drain()
    assert jerb.cancel(cancelled) and jerb.delete(deleted)
    assert jerb.store.read_entries(deleted.id, "step", 0, 9) == []
    jerb.emit("go", 1)
    assert jerb.drain(advance=2 * DAY) == 0 and cancelled.refresh().status == "cancelled"
    jerb.run_now(cancelled)
    jerb.drain()
    assert cancelled.refresh().result == 1


def test_events_are_pruned_unless_an_older_workflow_is_unfinished(app):
    app.config["JERB_KEEP"] = {"events": "2d"}
    jerb = Jerb(app)
    state = app.extensions["jerb"]

    def kept(days):
        state.clock.skipped = days * DAY
        list(events.prune(state))
        state.clock.skipped = 0
        return [name for name in ("before", "after") if events.read(jerb.store, name)]

    jerb.emit("before")
    time.sleep(0.002)
    job = waiter(jerb).delay("never")
    jerb.drain()
    jerb.emit("after")
    assert (kept(1), kept(3)) == (["before", "after"], ["after"])
    jerb.cancel(job)
    assert kept(3) == []


@on_sqlite
def test_jobs_wait_at_their_first_step_while_a_worker_of_0_1_is_alive(app, jerb, monkeypatch):
    monkeypatch.setattr(rollout, "_CACHE_SECONDS", 0)
    old = {"id": "a", "host": "old-host", "pid": 7, "pools": [], "jobs": [], "lease": 60}
    cells.put(jerb.store, "workers", "a", msgspec.json.encode(old | {"seen": time.time()}).decode())
    ran = []
    job = jerb.job(name="flow")(lambda: current_job.step("a", ran.append, 1)).delay()
    jerb.drain()
    assert (job.refresh().status, job.errors, ran) == ("scheduled", [], []) and "0.1" in job.reason
    reasons = {r["code"]: r["message"] for r in health.check(app.extensions["jerb"])["reasons"]}
    assert "old-host (pid 7)" in reasons["old_worker"]
    cells.put(jerb.store, "workers", "a", None)
    jerb.drain(advance=10)
    assert (job.refresh().status, ran) == ("succeeded", [1])


def test_a_deploy_adds_removes_and_reorders_steps_of_suspended_jobs(app, jerb, backend):
    ran = []

    def step(name):
        return current_job.step(name, lambda: ran.append(name) or name)

    @jerb.job(name="flow")
    def first_version(event):
        step("reserve"), step("charge"), step("fax")
        current_job.wait_for(event) if event else current_job.sleep("cool off", DAY)
        step("ship")

    jobs = [first_version.delay("approved"), first_version.delay(None)]
    jerb.drain()
    assert ran == ["reserve", "charge", "fax"] * 2
    ran.clear()
    deployed = Flask("test")
    deployed.config.update(backend.config)
    new = Jerb(deployed)

    @new.job(name="flow")
    def second_version(event):
        done = [step("charge"), step("check fraud"), step("reserve")]
        current_job.wait_for(event) if event else current_job.sleep("cool off", 9 * DAY)
        return [*done, step("ship")]

    new.emit("approved")
    new.drain(advance=DAY)
    close_app(deployed)
    assert ran == ["check fraud", "ship"] * 2
    for job in jobs:
        assert job.refresh().result == ["charge", "check fraud", "reserve", "ship"]


@on_sqlite
def test_the_log_says_what_a_suspended_job_waits_for(jerb, caplog):
    caplog.set_level("INFO", "flask_jerb")
    job = waiter(jerb).delay("approved")
    jerb.drain()
    assert f"{job.id} is suspended. Waits for the event 'approved'" in caplog.text
