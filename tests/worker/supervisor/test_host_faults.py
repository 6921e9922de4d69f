"""A log that nobody reads, a temp folder that cannot be used, and a deleted release."""

import os
import shutil
import signal
import sys

import pytest

from ..support import reaches, write

pytestmark = pytest.mark.stores("sqlite")

FULL_LOG = """
from flask_jerb import signals

def stall_the_log():
    _, pipe = os.pipe()
    os.set_blocking(pipe, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x" * 512)
    os.set_blocking(pipe, True)
    os.dup2(pipe, 2)

if os.environ.pop("STALLED", None):
    stall_the_log()
    os.environ["BELOW_STALLED"] = "1"
elif os.environ.get("BELOW_STALLED"):
    # A worker process claims nothing while its log is full, so its own log stalls in a job.
    os.dup2(1, 2)

@signals.job_failed.connect
def failed(app, job, error):
    app.logger.error("failed")

@jerb.job(retries=0)
def chatty():
    log("chatty")
    stall_the_log()
    app.logger.warning("more")
"""


def test_timeouts_and_a_shutdown_do_not_wait_for_a_full_log(project):
    app = write(project, FULL_LOG, JERB_SHUTDOWN_TIMEOUT=0.1)
    job = app.chatty.using(timeout=0.5).delay()
    worker = project.worker(env={"STALLED": "1"})
    assert [error.type for error in reaches(job, "failed").errors] == ["JobTimeout"]
    assert worker.stop() == 0
    assert app.jerb.workers() == []


def test_a_job_is_handed_back_if_a_full_log_holds_it_past_its_timeout(project):
    app = write(project, FULL_LOG)
    job = app.hold.using(timeout=2).delay("a")
    app.chatty.delay()
    project.worker(env={"STALLED": "1"})
    first, second = project.wait_for("start", 2)[:2]
    assert first["pid"] != second["pid"]
    assert (second["attempt"], job.refresh()._data.details.crashes) == (1, 0)


@pytest.mark.only_if(sys.platform == "linux", reason="Elsewhere, shared memory is a temp file.")
def test_processes_start_without_a_temp_folder(project):
    app = write(project, "import tempfile\nif 'worker' in sys.argv: tempfile.tempdir = 'missing'")
    job = app.quick.using(isolated=True).delay(1)
    project.worker()
    assert job.wait(60) == 1


def test_the_supervisor_exits_if_it_cannot_replace_a_process_from_a_deleted_release(project):
    app = write(project)
    release = project.folder / "release"
    release.mkdir()
    shutil.copy(app.__file__, release)
    job = app.hold.delay("a")
    command = 'cd release && exec "$0" -m flask jerb worker'
    worker = project.spawn("sh", "-c", command, sys.executable)
    pid = project.wait_for("start")[0]["pid"]
    shutil.rmtree(release)
    os.kill(pid, signal.SIGKILL)
    assert worker.wait() == 1
    assert "release no longer exists" in worker.output
    assert job.refresh().status == "ready"
