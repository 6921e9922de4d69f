"""Jobs that block, overrun or are cancelled."""

from pathlib import Path

import pytest

from flask_jerb import JobFailed
from tests.support.waiting import wait_until

from ..support import all_gone, any_store, named, reaches, write

STUBBORN = """
# The loop has its own function, because on Python 3.13 an exception that is raised at a loop's
# backward jump skips the enclosing `with`.
def spin():
    while True:
        pass

@jerb.job(timeout=1, retries=0)
def stubborn(how):
    log("stubborn", name=how)
    if how == "sleeps":
        time.sleep(3600)
    elif how == "loops":
        time.sleep(0.05)  # Other jobs start meanwhile, and must not be taken for this one.
        while True:
            pass
    elif how == "hangs in C":
        hang_in_c()
    elif how == "swallows":
        with contextlib.suppress(BaseException):
            time.sleep(3600)
    else:
        while True:
            with contextlib.suppress(BaseException):
                if how == "catches and spins":
                    spin()
                log("still running", name=how)
                time.sleep(0.05)
"""


def error_types(job):
    return [error.type for error in job.errors]


@any_store
def test_jobs_that_outlast_the_lease_run_once_and_blockers_are_named(project):
    app = write(
        project,
        """
        @jerb.job(retries=0)
        def computes():
            log("start", name="computes")
            end = time.monotonic() + 3
            while time.monotonic() < end: pass

        @jerb.job(retries=0)
        def calls_c():
            log("start", name="calls_c")
            # The first call outlasts the lease. Another thread may beat the watchdog to the GIL
            # as a call ends, so the short ones give it more chances to see this line.
            for ms in (3000, 250, 250, 250, 250): ctypes.PyDLL(None).usleep(ms * 1000)

        @jerb.job(retries=0, timeout=5)  # The two jobs above block for longer than this.
        def neighbour():
            log("start", name="neighbour")
            for _ in range(10):
                time.sleep(0.01)
        """,
        JERB_LEASE=2,
        JERB_WORKERS={"other": 1},
    )
    jobs = [app.hold.delay("a"), app.neighbour.delay(), app.computes.delay(), app.calls_c.delay()]
    # This second worker would recover any job whose lease ran out.
    project.worker("--queues", "other")
    worker = project.worker()
    for job in jobs[1:]:
        job.wait(60)
    project.open("a")
    jobs[0].wait(60)

    assert len(project.events("start")) == 4
    lines = Path(app.__file__).read_text().split("\n")
    for name, text in [("computes", "while time.monotonic() < end"), ("calls_c", "PyDLL")]:
        number = next(n for n, line in enumerate(lines, 1) if text in line)
        worker.says(f"app.py:{number},")
        (warning,) = [w for w in worker.output.split("\n") if name in w and "blocked" in w]
        assert f"app.py:{number}," in warning
        assert "isolated=True" in warning


@any_store
def test_a_timeout_stops_a_job_and_leaves_its_neighbours_running(project):
    app = write(project, STUBBORN)
    jobs = [app.stubborn.delay(how) for how in ("sleeps", "loops", "swallows")]
    neighbour = app.hold.delay("a")
    project.worker()
    for job in jobs:
        assert error_types(reaches(job, "failed")) == ["JobTimeout"]
    project.open("a")
    neighbour.wait(60)
    assert len(project.events("start")) == 1


@any_store
@pytest.mark.parametrize("how", ["hangs in C", "catches and spins"])
def test_a_timeout_replaces_a_process_that_is_stuck(project, how):
    app = write(project, STUBBORN)
    neighbour = app.hold.delay("a")
    project.worker("--concurrency", "3")
    project.wait_for("start")
    job = app.stubborn.delay(how)
    assert error_types(reaches(job, "failed")) == ["JobTimeout"]

    others = [app.hold.delay("a") for _ in range(2)]
    project.wait_for("start", 4)
    project.open("a")
    for other in [neighbour, *others]:
        other.wait(60)
        assert other.attempt == 1


@pytest.mark.stores("sqlite", on_request="mongodb")
def test_no_retry_overlaps_a_body_that_catches_everything(project):
    app = write(project, STUBBORN)
    jobs = [app.stubborn.using(retries=1, backoff=0).delay(f"catches {n}") for n in range(2)]
    project.worker()
    for n, job in enumerate(jobs):
        assert error_types(reaches(job, "failed")) == ["JobTimeout"] * 2
        first, second = named(project.events("stubborn"), f"catches {n}")
        signs = [event for event in project.events("still running") if event["pid"] == first["pid"]]
        assert signs[-1]["at"] < second["at"]


def test_cancel_stops_a_running_job(project):
    app = write(project, STUBBORN)
    job = app.hold.delay("a")
    project.worker("--concurrency", "1")
    pid = project.wait_for("start")[0]["pid"]
    assert app.jerb.cancel(job)
    project.wait_for("interrupted")

    looping = app.stubborn.using(timeout=3600).delay("loops")
    project.wait_for("stubborn")
    app.jerb.cancel(looping)
    app.quick.delay().wait(60)
    assert project.events("quick")[0]["pid"] == pid
    for cancelled in (job, looping):
        with pytest.raises(JobFailed, match="cancelled"):
            cancelled.wait(0)
        assert cancelled.errors == []


@any_store
@pytest.mark.parametrize("isolated", [False, True])
def test_cancel_ends_the_process_of_a_job_that_hangs_in_c(project, isolated):
    app = write(project, STUBBORN)
    neighbour = app.hold.delay("a")
    worker = project.worker()
    project.wait_for("start")
    job = app.stubborn.using(timeout=3600, isolated=isolated).delay("hangs in C")
    pid = project.wait_for("stubborn")[0]["pid"]
    (process,) = [child for child in worker.children() if child.pid == pid]
    app.jerb.cancel(job)
    all_gone([process])
    project.open("a")
    neighbour.wait(60)
    assert (job.refresh().status, neighbour.attempt) == ("cancelled", 1)
    assert len(project.events("start")) == (1 if isolated else 2)


def test_timeouts_inside_database_calls_and_enqueues_leave_connections_usable(project, backend):
    in_sql = backend.kind not in ("sqlite", "redis", "mongodb")
    app = write(
        project,
        """
        import gc, psutil
        from flask_sqlalchemy import SQLAlchemy
        from sqlalchemy import text

        db = SQLAlchemy(app)

        def echo(n):
            return db.session.scalar(text(f"SELECT {n}"))

        @jerb.job(retries=0)
        def churn(n):
            while True:
                n += 1
                assert echo(n) == n
                db.session.commit()
                assert jerb.get(quick.using(queue="idle").delay(n).id).args == (n,)
                time.sleep(0.001)

        @jerb.job(retries=0)
        def check(n):
            assert jerb.get(current_job.id).args == (n,)
            return echo(n)

        @jerb.job
        def connections():
            return db.engine.pool.checkedout(), psutil.Process().num_fds()
        """,
        SQLALCHEMY_DATABASE_URI=backend.url if in_sql else f"sqlite:///{project.folder}/app.db",
        JERB_WORKERS={"idle": 0},
    )
    churns = [app.churn.using(timeout=0.01 + n % 7 / 100).delay(n * 10**6) for n in range(100)]
    checks = [app.check.delay(n) for n in range(20)]
    worker = project.worker("--concurrency", "10")

    assert [job.wait(100) for job in checks] == list(range(20))
    assert [error_types(reaches(job, "failed")) for job in churns] == [["JobTimeout"]] * 100
    # Spare connections count as checked out until they close.
    wait_until(lambda: app.connections.delay().wait(60)[0] == 0)
    assert app.connections.delay().wait(60)[1] < 70
    assert "The worker met an unexpected error" not in worker.output
