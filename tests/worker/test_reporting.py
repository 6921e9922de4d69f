"""An outcome is signalled and logged only if the store accepts it."""

import logging
from contextlib import ExitStack

import pytest
from flask import g
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import Jerb, current_job, signals
from flask_jerb.worker.maintenance import recovery
from tests.support.waiting import wait_until
from tests.worker.support import reaches

pytestmark = pytest.mark.stores("sqlite")

OUTCOMES = ("succeeded", "retrying", "failed", "cancelled")
WORK = """
    @jerb.job(backoff=600)
    def work(cancel, fail):
        g.owner = current_job.id
        if cancel:
            jerb.cancel(current_job.id)
        return 1 / (not fail)
"""
RECEIVERS = """
    def receiver(app, job, error=None):
        log("signal", id=job.id, status=job.status, owner=g.owner, stored=jerb.get(job.id).status)

    for signal in (signals.job_succeeded, signals.job_retrying, signals.job_failed):
        signal.connect(receiver)
"""
HEAD = "    from flask import g\n    from flask_jerb import signals\n"


def write(project, source):
    """The test imports the app too, so receivers are limited to that app."""
    return project.write(HEAD + source.replace("connect(receiver)", "connect(receiver, app)"))


@pytest.fixture
def heard(app):
    statuses = []
    with ExitStack() as stack:
        for name in OUTCOMES:
            signal = getattr(signals, f"job_{name}")
            stack.enter_context(
                signal.connected_to(lambda app, job, error=None: statuses.append(job.status), app)
            )
        yield statuses


@pytest.mark.parametrize(("fail", "retries"), [(False, 0), (True, 0), (True, 1)])
def test_drain_reports_only_the_cancellation(jerb, heard, caplog, fail, retries):
    @jerb.job(retries=retries)
    def work():
        jerb.cancel(current_job.id)
        return 1 / (not fail)

    work.delay()
    with caplog.at_level(logging.INFO, "flask_jerb"):
        jerb.drain(raise_errors=False)
    assert heard == ["cancelled"]
    assert ["does not count" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("receivers", ["", RECEIVERS], ids=["log only", "receivers"])
def test_a_worker_reports_only_accepted_outcomes(project, isolated, receivers):
    app = write(project, WORK + receivers)
    cases = [(False, 0), (True, 0), (True, 1)]
    cancelled, kept = (
        [app.work.using(isolated=isolated, retries=n).delay(cancel, fail) for fail, n in cases]
        for cancel in (True, False)
    )
    output = project.burst("--concurrency", "1")
    for job, words in zip(kept, ("succeeded", "failed", "will retry"), strict=True):
        assert output.count(f"{job.id} {words}") == 1
        assert not any(f"{other.id} {words}" in output for other in cancelled)
    seen = [(e["id"], e["owner"], e["status"], e["stored"]) for e in project.events("signal")]
    expected = [(job.id, job.id, job.refresh().status, job.status) for job in kept]
    assert seen == (expected if receivers else [])


def test_recovery_says_nothing_of_a_job_that_was_cancelled_meanwhile(jerb, heard, monkeypatch):
    work = jerb.job(name="work", retries=0)(lambda: None)
    cancelled, failed = work.delay(), work.delay()
    state, write_changes = failed._data.state, recovery.write
    jerb.store.exchange([], {"default": 2}, "dead:1", state.now())

    def cancel_first(store, changes):
        jerb.cancel(cancelled.id)
        return write_changes(store, changes)

    monkeypatch.setattr(recovery, "write", cancel_first)
    recovery.recover_after_exit(
        state, recovery.ProcessExit("dead", overdue=[cancelled.id, failed.id])
    )
    assert heard == ["cancelled", "failed"]


@pytest.mark.parametrize("fail", [False, True])
def test_an_outcome_whose_reply_was_lost_is_reported_once(project, fail):
    lossy = """
    store = app.extensions["jerb"].unopened_store
    exchange, lost = store.exchange, []

    def lose_first_reply(changes, *rest):
        receipt = exchange(changes, *rest)
        if changes and not lost:
            lost.append(True)
            log("lost")
            raise StoreUnavailable("the reply was lost")
        return receipt

    store.exchange = lose_first_reply
    """
    job = write(project, WORK + RECEIVERS + lossy).work.delay(False, fail)
    project.burst()
    assert len(project.events("lost")) == 1
    assert [e["status"] for e in project.events("signal")] == [job.refresh().status]


@pytest.mark.parametrize("isolated", [False, True])
def test_slow_receivers_finish_and_a_shutdown_does_not_repeat_their_job(project, isolated):
    slow = """
    @signals.job_succeeded.connect_via(app)
    def slow(app, job):
        log("began")
        gate("go")
        log("ended")
    """
    job = write(project, WORK + slow).work.using(isolated=isolated).delay(False, False)
    worker = project.worker()
    project.wait_for("began")
    worker.process.terminate()
    reaches(job, "succeeded")
    project.open("go")
    assert worker.wait() == 0
    wait_until(lambda: project.events("ended"))
    assert [e["event"] for e in project.events()] == ["began", "ended"]


@pytest.mark.parametrize("fail", [False, True])
def test_a_job_that_leaves_the_store_locked_is_still_reported(app, backend, heard, fail):
    app.config["SQLALCHEMY_DATABASE_URI"] = backend.url
    db, jerb, statuses = SQLAlchemy(app), Jerb(app), []

    class Note(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    @app.teardown_appcontext
    def commit(error):
        if "job" in g and error is None:
            statuses.append(jerb.get(g.job).status)
            db.session.commit()

    @jerb.job(retries=0)
    def work():
        g.job = current_job.id
        db.session.add(Note())
        db.session.flush()
        return 1 / (not fail)

    with app.app_context():
        db.create_all()
        job = work.delay()
        jerb.drain(raise_errors=False)
        assert db.session.query(Note).count() == (not fail)
    assert heard == [job.refresh().status] == ["failed" if fail else "succeeded"]
    assert statuses == ([] if fail else ["running"])


def test_a_merge_keeps_a_jobs_hash_and_equality(jerb):
    work = jerb.job(name="work", unique=True)(lambda: None)
    first = work.delay()
    with jerb.batch() as batch:
        one, other = batch.add(work), batch.add(work)
        labels = {one: "one", other: "other"}
    assert one.id == other.id == first.id
    assert (labels[one], labels[other], one == other) == ("one", "other", False)
    assert work.delay() == first
