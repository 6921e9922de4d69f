"""What uniqueness, expiry and limits promise at the moment when a job starts."""

from contextvars import Context

import pytest
import redis
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, text

from flask_jerb import Jerb, JobInterrupted, Limit, Rate, Snooze, StoreUnavailable, current_job
from flask_jerb.limits import gates
from flask_jerb.stores import cells
from flask_jerb.worker.maintenance import recovery
from tests.support.waiting import wait_until
from tests.worker.support import reaches

sqlite_only = pytest.mark.stores("sqlite")


@pytest.mark.stores("sqlite", "mysql")
@pytest.mark.parametrize(
    "bounds",
    [{}, {"limit": Limit(1, key=lambda page: page.id)}, {"rate": Rate(100)}],
    ids=lambda options: "-".join(options) or "plain",
)
def test_a_call_while_a_unique_jobs_model_loads_is_not_missed(app, backend, tmp_path, bounds):
    # MySQL's default isolation level keeps a snapshot for the whole transaction.
    on_mysql = backend.url if backend.kind == "mysql" else None
    app.config["SQLALCHEMY_DATABASE_URI"] = on_mysql or f"sqlite:///{tmp_path}/app.db"
    db, jerb, seen, edited = SQLAlchemy(app), Jerb(app), [], []

    class Page(db.Model):
        __tablename__ = f"{backend.namespace}_page"
        id = db.Column(db.Integer, primary_key=True)
        version = db.Column(db.Integer)

    index = jerb.job(name="index", unique=True, **bounds)(lambda page: seen.append(page.version))

    def edit_once(page, context):
        if not edited:
            edited.append(True)
            with db.engine.begin() as connection:
                connection.execute(text(f"UPDATE {Page.__tablename__} SET version = 2"))
            index.using(transactional=False).delay(page)

    with app.app_context():
        db.create_all()
        db.session.add(page := Page(id=1, version=1))
        db.session.commit()
        index.delay(page)
        event.listen(Page, "load", edit_once)
        jerb.drain()
    assert edited
    assert seen[-1] == 2


@sqlite_only
def test_a_unique_job_that_a_limit_holds_back_keeps_its_key(jerb):
    work = jerb.job(name="work", unique=True, rate=Rate(1, per=600))(lambda n: None)
    work.delay(1)
    held = work.delay(2)
    jerb.drain()
    assert (held.refresh().status, work.delay(2).id) == ("blocked", held.id)


SLOW_TO_STOP = """
    @jerb.job
    def work():
        log("start")
        try:
            gate("go")
        finally:
            time.sleep(0.5)
            log("end")
"""


@sqlite_only
@pytest.mark.parametrize(
    ("how", "isolated"), [("cancel", False), ("delete", True), ("run_now", False)]
)
def test_a_job_waits_for_its_cancelled_predecessor_to_stop(project, how, isolated):
    app = project.write(SLOW_TO_STOP)
    work = app.work.using(unique=how != "run_now" and "until_finished", isolated=isolated)
    job = work.delay()
    project.worker()
    project.wait_for("start")
    if how == "run_now":
        assert app.jerb.cancel(job.id)
        assert app.jerb.run_now(job.id)
    else:
        assert getattr(app.jerb, how)(job.id)
        job = work.delay()
    project.wait_for("start", 2)
    project.open("go")
    job.wait(60)
    assert [e["event"] for e in project.events()] == ["start", "end", "start", "end"]
    assert job.attempt == 1


def test_a_cancelled_run_holds_back_its_successor_only_while_it_may_go_on(jerb):
    work = jerb.job(name="work", unique="until_finished")(lambda n: None)
    first = work.delay(1)
    jerb.store.exchange([], {"default": 1}, "elsewhere:1", first._data.state.now())
    jerb.cancel(first.id)
    successor, unrelated = work.delay(1), work.delay(2)
    assert jerb.drain() == 1
    assert (successor.refresh().status, unrelated.refresh().status) == ("scheduled", "succeeded")
    assert jerb.drain(advance=10) == 1


@sqlite_only
def test_a_run_that_has_stopped_holds_back_nothing(jerb):
    @jerb.job(unique="until_finished")
    def work():
        if len(jerb.jobs()) == 1:
            jerb.cancel(current_job.id)
            work.delay()

    work.delay()
    jerb.drain()
    assert jerb.stats()["succeeded"] == 1


@sqlite_only
@pytest.mark.parametrize("unique", [False, "until_finished"])
@pytest.mark.parametrize("error", [JobInterrupted("stop"), Snooze(1), ValueError(), None], ids=repr)
def test_a_job_that_started_in_time_never_expires(jerb, error, unique):
    runs = []

    @jerb.job(expires=60, backoff=1, unique=unique, limit=Limit(1))
    def work():
        runs.append(current_job.id)
        if len(runs) > 1:
            return Context().run(work.delay).duplicate if unique else True
        jerb.pause("default")
        if error is None:
            return recovery.recover_after_exit(
                state, recovery.ProcessExit(current_job.worker_id, "crashed")
            )
        raise error

    job = work.delay()
    state = job._data.state
    jerb.drain(raise_errors=False)
    state.clock.skipped += 3600
    jerb.resume("default")
    jerb.drain()
    assert (job.wait(0), runs) == (True, [job.id] * 2)


@sqlite_only
def test_a_job_that_a_rate_kept_from_starting_expires(jerb):
    work = jerb.job(name="work", expires=60, rate=Rate(1, per=600))(lambda: None)
    jobs = [work.delay(), work.delay()]
    jerb.drain(advance=1000)
    assert [job.refresh().status for job in jobs] == ["succeeded", "cancelled"]


def test_blocked_jobs_whose_marker_is_lost_are_found(jerb):
    work = jerb.job(name="work", rate=Rate(1, per=600))(lambda: None)
    for _ in range(3):
        state = work.delay()._data.state
    jerb.drain()
    (name,) = cells.read_many(jerb.store, "parked")
    cells.put(jerb.store, "parked", name, None)
    state.clock.skipped += 700
    gates.tidy(state)
    assert jerb.drain(advance=700) == 2


@sqlite_only
def test_a_job_that_is_blocked_late_marks_its_gate_again(project):
    app = project.write("""
        from flask_jerb.limits import gates
        gates._restore_markers, restore = lambda state: None, gates._restore_markers

        @jerb.job(limit=Limit(1))
        def work(n):
            log("start")
            gate("go")

        @app.teardown_appcontext
        def stall(error):
            if current_job and current_job.args == (2,):
                log("turned away")
                time.sleep(gates.MARKER_GRACE)
                gate("write")
    """)
    gates._restore_markers = app.restore
    first = app.work.delay(1)
    project.worker()
    project.wait_for("start")
    second = app.work.delay(2)
    project.wait_for("turned away")
    project.open("go")
    reaches(first, "succeeded")
    # Simulate a worker whose version of the app has no limit on this job.
    (name,) = cells.read_many(app.jerb.store, "parked")
    cells.put(app.jerb.store, "parked", name, None)
    project.open("write")
    wait_until(lambda: second.refresh().status == "succeeded")


@sqlite_only
def test_a_key_without_a_holder_is_an_error_and_not_a_hang(jerb, monkeypatch):
    work = jerb.job(name="work", unique=True)(lambda: None)
    monkeypatch.setattr(jerb.store, "insert", lambda records: {records[0].id: records[0].id})
    with pytest.raises(StoreUnavailable, match="no job holds it"):
        work.delay()


@pytest.mark.stores("redis")
@pytest.mark.parametrize("in_batch", [False, True])
def test_nothing_hangs_after_redis_has_evicted_the_records(jerb, backend, in_batch):
    work = jerb.job(name="work", unique=True, rate=Rate(1, per=600))(lambda n: n)
    for n in range(3):
        work.delay(n)
    jerb.drain()
    with jerb.batch() as lost:
        lost.add(work.using(queue="other"), 9)
    with redis.Redis.from_url(backend.url) as client:
        heads = f"{{{backend.namespace}}}:heads"
        assert client.hdel(heads, *(job.id for job in jerb.jobs()))
    child = jerb.job(name="child")(lambda: None).using(after_finished=lost).delay()
    with jerb.batch() as batch:
        jobs = [batch.add(work, n) if in_batch else work.delay(n) for n in (1, 2, 2)]
    jerb.drain(advance=2000)
    assert [job.wait(0) for job in (*jobs, child)] == [1, 2, 2, None]
    assert [job.duplicate for job in jobs].count(True) == 1
