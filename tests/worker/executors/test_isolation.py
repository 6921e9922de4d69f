"""Jobs in a process of their own, and jobs that resume from a checkpoint."""

import os
import signal

import pytest

from flask_jerb import JobFailed
from tests.support.waiting import wait_until

from ..support import any_store, reaches, write


@any_store
def test_isolated_jobs_reuse_a_process_and_block_no_other_job(project):
    app = write(
        project,
        """
        from flask import current_app

        @jerb.job(isolated=True)
        def heavy(name):
            log("heavy")
            while not os.path.exists(name):
                pass
            return os.getpid(), current_app.name, current_job.attempt
        """,
        # A job's outcome is stored just before its process is free, so a second one could start.
        JERB_ISOLATED_PROCESSES=1,
    )
    job = app.heavy.delay("a")
    project.worker()
    project.wait_for("heavy")
    app.quick.delay().wait(60)
    project.open("a")
    pid, name, attempt = job.wait(60)
    assert (name, attempt) == ("app", 1)
    assert pid != project.events("quick")[0]["pid"]
    assert app.heavy.delay("a").wait(60)[0] == pid


@any_store
def test_an_isolated_job_that_overruns_crashes_or_is_cancelled_harms_no_other(project):
    app = write(
        project,
        """
        @jerb.job(isolated=True, retries=0, timeout=0.5)
        def overruns(in_c):
            current_job.save_checkpoint("kept")
            hang_in_c() if in_c else time.sleep(3600)

        @jerb.job(isolated=True)
        def crashes():
            os._exit(75)
        """,
    )
    neighbour, held = app.hold.delay("a"), app.hold.using(isolated=True).delay("b")
    overruns, crashes = [app.overruns.delay(in_c) for in_c in (False, True)], app.crashes.delay()
    worker = project.worker()
    project.wait_for("start", 2)
    app.jerb.cancel(held)
    assert project.wait_for("interrupted")[0]["name"] == "b"
    worker.says("It was cancelled")
    for job in overruns:
        assert [error.type for error in reaches(job, "failed").errors] == ["JobTimeout"]
        assert "kept" in job._data.details.checkpoint
    with pytest.raises(JobFailed, match="exited with status 75"):
        crashes.wait(60)
    project.open("a")
    neighbour.wait(60)
    assert len(project.events("start")) == 2


def test_a_job_resumes_from_its_checkpoint_after_a_retry_a_deploy_and_crashes(project):
    app = write(
        project,
        """
        @jerb.job(retries=1, backoff=0)
        def long():
            step = (current_job.checkpoint or (0,))[0] + 1
            current_job.report_progress(step, 5)
            current_job.save_checkpoint((step,))
            log("step", step=step)
            if step == 1:
                raise ValueError
            if step < 5:
                gate("never")
            return step
        """,
        JERB_SHUTDOWN_TIMEOUT=0.1,
    )
    job = app.long.delay()
    worker = project.worker()
    project.wait_for("step", 2)
    assert job.refresh().progress == (2, 5)
    assert worker.stop() == 0
    project.worker()
    # The second crash makes it a suspect, so the last step runs isolated.
    for step in (3, 4):
        os.kill(project.wait_for("step", step)[-1]["pid"], signal.SIGKILL)

    assert job.wait(60) == 5
    assert [event["step"] for event in project.events("step")] == [1, 2, 3, 4, 5]
    assert (job.attempt, job.progress) == (2, (5, 5))


@any_store
@pytest.mark.parametrize("isolated", [False, True])
def test_progress_from_a_tight_loop_is_seen_and_seldom_written(project, isolated):
    app = write(
        project,
        """
        @jerb.job
        def counts():
            exchange, writes = jerb.store.exchange, []
            jerb.store.exchange = lambda *args: writes.append(1) or exchange(*args)
            done, started = 0, time.monotonic()
            while done < 100_000 or not os.path.exists("seen"):
                done += 1
                current_job.report_progress(done)
            return done, len(writes), time.monotonic() - started
        """,
    )
    job = app.counts.using(isolated=isolated).delay()
    project.worker()
    wait_until(lambda: job.refresh().progress and job.progress.done > 1, 60)
    project.open("seen")
    done, writes, seconds = job.wait(60)
    assert job.progress == (done, None)
    assert writes <= 5 + 10 * seconds
