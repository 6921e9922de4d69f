"""A finished job does not run again, whatever other jobs do to their shared process."""

import os
from types import SimpleNamespace

import pytest

from flask_jerb.records import RUNNING, SUCCEEDED, Change
from flask_jerb.worker.children import journal, shared_memory

from ..support import reaches, write

on_sqlite = pytest.mark.stores("sqlite")

BLOCKER = """
from flask_jerb import signals

@jerb.job(retries=0)
def blocks(how):
    try:
        log("blocking")
        if how == "in C":
            hang_in_c()
        while not os.path.exists("unblock"):
            ctypes.CDLL(None).usleep(10_000)
    except JobInterrupted:
        log("interrupted")
        raise
"""
RECEIVER = """
@signals.job_succeeded.connect
def succeeded(app, job):
    log("succeeded", id=job.id)
"""


@on_sqlite
def test_a_shutdown_interrupts_computing_jobs_and_repeats_no_finished_one(project):
    app = write(project, BLOCKER, JERB_SHUTDOWN_TIMEOUT=0.1)
    finished = [app.quick.delay(n) for n in range(3)]
    computing = [app.blocks.delay("in Python") for _ in range(3)]
    worker = project.worker()
    project.wait_for("blocking")
    assert worker.stop() == 0

    assert [job.refresh().result for job in finished] == [0, 1, 2]
    assert len(project.events("blocking")) == len(project.events("interrupted")) == 1
    assert [(job.refresh().status, job.attempt) for job in computing] == [("ready", 0)] * 3


@on_sqlite
@pytest.mark.parametrize("how", ["in Python", "in C"])
def test_outcomes_are_written_during_a_block_and_reported_once(project, how):
    app = write(project, BLOCKER + RECEIVER, JERB_SHUTDOWN_TIMEOUT=0.1)
    finished = [app.quick.delay("small"), app.quick.delay("large" * 50_000)]
    app.blocks.delay(how)
    worker = project.worker()
    project.wait_for("blocking")
    assert [job.wait(60) for job in finished] == ["small", "large" * 50_000]

    assert worker.stop() == 0
    signalled = [event["id"] for event in project.events("succeeded")]
    assert sorted(signalled) == sorted(job.id for job in finished)
    assert len(project.events("quick")) == 2


@on_sqlite
@pytest.mark.parametrize("neighbour", ["blocks", "crashes"])
def test_a_finished_job_keeps_its_log_whatever_the_next_job_does(project, neighbour):
    source = """
@jerb.job
def talks():
    for n in range(600):
        app.logger.warning("line %d", n)

@jerb.job(retries=0)
def crashes(how):
    os._exit(1)
"""
    app = write(project, BLOCKER + source)
    job = app.talks.delay()
    getattr(app, neighbour).delay("in Python")
    project.worker()
    job.wait(60)
    lines = [line.message for line in job.refresh().logs]
    assert (len(lines), lines[:1], lines[-1:]) == (501, ["line 0"], ["line 599"])


@on_sqlite
def test_an_isolated_job_finishes_while_its_worker_process_is_blocked(project):
    app = write(project, BLOCKER)
    isolated = app.hold.using(isolated=True).delay("a")
    project.worker()
    pid = project.wait_for("start")[0]["pid"]
    app.blocks.delay("in Python")
    project.wait_for("blocking")
    project.open("a")
    assert isolated.wait(60) == pid


@on_sqlite
@pytest.mark.parametrize("writes", [False, True])
def test_a_success_waits_for_the_teardown_only_if_that_may_commit(project, writes):
    source = """
        import gevent
        from flask_sqlalchemy import SQLAlchemy
        from sqlalchemy import event, text

        db = SQLAlchemy(app)
        with app.app_context():
            # This delay simulates the round trip to a database server.
            event.listen(db.engine, "rollback", lambda _: current_job and gate("never"))

        @jerb.job
        def reads():
            db.session.execute(text("SELECT 1"))
        """
    if writes:
        source += "\n        app.teardown_appcontext(lambda error: current_job and gate('never'))"
    uri = f"sqlite:///{project.folder}/app.db"
    app = write(project, BLOCKER + source.replace("\n        ", "\n"), SQLALCHEMY_DATABASE_URI=uri)
    job = app.reads.delay()
    # This job's outcome shows that the supervisor has read the journal.
    witness = app.quick.delay() if not writes else None
    blocker = app.blocks.delay("in Python")
    worker = project.worker()
    project.wait_for("blocking")
    if witness:
        witness.wait(60)
    else:
        worker.says("blocked the event loop")
    assert job.refresh().status == ("running" if writes else "succeeded")
    assert blocker.refresh().status == "running"


@on_sqlite
def test_a_job_that_returns_before_it_is_interrupted_has_succeeded(project):
    source = """
        import greenlet

        @jerb.job(retries=0)
        def just_in_time():
            log("start")
            # The watchdog decides to stop the job, and would raise in it at the next tick.
            greenlet.gettrace().__self__.stop_all()
            return "done"
        """
    job = write(project, source).just_in_time.delay()
    project.worker()
    assert reaches(job, "succeeded").result == "done"
    assert len(project.events("start")) == 1


def test_a_journal_keeps_every_unwritten_outcome_and_stays_small():
    class Finished(SimpleNamespace):
        __hash__ = object.__hash__

    def finished(id, result="r"):
        change = Change(id, RUNNING, "claim", SUCCEEDED, 1.0, result)
        return Finished(job=Finished(log=None), outcome=change)

    descriptor = shared_memory.create()
    try:
        section = journal.Journal(descriptor)
        waiting = [finished("first"), finished("large", "é\n\0" * 100_000)]
        for attempt in waiting:
            section.add(attempt)
        for n in range(50_000):
            section.add(written := finished(str(n)))
            section.forget([written])
        assert os.fstat(descriptor).st_size < 3_000_000
        waiting.append(finished("isolated"))
        journal.Journal(descriptor, journal.ISOLATED_SECTIONS).add(waiting[-1])
        found = journal.read(descriptor)
    finally:
        os.close(descriptor)
    assert [found[a.outcome.id, "claim"].change for a in waiting] == [a.outcome for a in waiting]


@on_sqlite
def test_a_process_that_was_slow_to_load_does_not_count_as_blocked(project):
    source = """
        from flask_jerb.worker.supervisor.child import WorkerProcess

        def check(process, *args, original=WorkerProcess.check, **kwargs):
            if process.started:
                log("started", blocked=process.blocked)
            elif process.silent_for > 0.6:
                open("load", "w").close()
            return original(process, *args, **kwargs)

        if any(word.endswith("boot.py") for word in sys.orig_argv):
            gate("load")
        elif sys.argv[1:5] == ["--app", "app", "jerb", "worker"]:
            WorkerProcess.check = check
        """
    write(project, source)
    project.worker()
    assert not project.wait_for("started")[0]["blocked"]
