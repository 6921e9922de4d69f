"""Listing, showing and acting on jobs and queues."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from flask import Flask

from flask_jerb import Jerb
from tests.support.project import close_app
from tests.support.waiting import wait_until

from .commands import every_command

one_store = pytest.mark.stores("sqlite")
UNKNOWN = "01900000-0000-7000-8000-000000000000"


@pytest.fixture
def run(app, jerb):
    def run(*words, code=0, input=None):
        result = app.test_cli_runner().invoke(args=["jerb", *words], input=input)
        assert not isinstance(result.exception, Exception), repr(result.exception)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in words else result

    return run


@pytest.fixture
def work(jerb):
    @jerb.job(retries=0)
    def work(text="", password=None):
        if text.startswith("fail"):
            raise ValueError(f"{text} with {password}")
        return text

    return work


@pytest.fixture
def mixed(jerb, work):
    done, failed = work.delay("fine"), work.delay("fail")
    jerb.drain(raise_errors=False)
    return done, failed, work.using(queue="bulk").delay("waits")


def test_status_tells_health_by_its_exit_code(run, jerb, work, mixed):
    text = run("status", code=1).stdout
    for part in ("Unhealthy", "No worker is running", "1 ready", "bulk", "ValueError"):
        assert part in text
    assert run("pause", "bulk", "--json") == {"paused": ["bulk"]}
    report = run("status", "--json")
    assert (report["status"], report["counts"]) == ("degraded", jerb.stats())
    assert [queue["name"] for queue in report["queues"] if queue["paused"]] == ["bulk"]
    run("status", "--strict", code=1)
    assert run("resume", "--all").stdout == "Resumed bulk.\n"
    assert jerb.drain() == 1


def test_jobs_are_listed_shown_retried_cancelled_and_removed(run, jerb, mixed):
    done, failed, waiting = mixed
    assert all(job.id in run("jobs").stdout for job in mixed)
    assert [job["id"] for job in run("jobs", "--status", " FAILED ", "--json")] == [failed.id]
    assert run("jobs", "--queue", "bulk", "--ids").stdout == f"{waiting.id}\n"
    assert "Use --limit" in run("jobs", "--limit", "2").stderr
    assert "Traceback" in run("show", failed.id.upper()).stdout
    assert run("show", done.id, "--json")["result"] == "fine"
    assert run("retry", "--all").stdout == "Retried 1 job.\n"
    assert (done.refresh().status, failed.refresh().status) == ("succeeded", "ready")
    assert run("cancel", failed.id, waiting.id, "--json")["changed"] == 2
    assert run("cleanup", "--json") == {"removed_count": 0}
    assert (
        run("cleanup", "--older-than", "0s", "--status", "succeeded").stdout == "Removed 1 job.\n"
    )
    assert run("delete", "-", input=f"{failed.id}\n{waiting.id}\n").stdout == "Deleted 2 jobs.\n"
    assert run("jobs").stdout == "There are no jobs.\n"


@one_store
def test_lists_and_actions_go_past_one_page(run, jerb, work):
    with jerb.batch() as batch:
        for _ in range(450):
            batch.add(work)
    assert len(set(run("jobs", "--all", "--ids").stdout.split())) == 450
    assert len(run("jobs", "--limit", "201", "--json")) == 201
    assert "Use --batch" in run("cancel", batch.id, code=1).stderr
    assert "Cancel 450 jobs?" in run("cancel", "--batch", batch.id, input="y\n").stderr
    assert jerb.stats()["cancelled"] == 450


@one_store
def test_ids_that_cannot_be_acted_on_fail_and_the_rest_go_ahead(run, mixed):
    done, _, waiting = mixed
    assert "No job has the id" in run("show", UNKNOWN, code=1).stderr
    answer = run("cancel", UNKNOWN, "junk", done.id, waiting.id, "--json", code=1)
    assert (answer["changed"], list(answer["problems"])) == (1, [UNKNOWN, "junk", done.id])
    assert "1 needed no change" in run("cancel", waiting.id).stdout


@one_store
@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["delete", "--all"], 1, "Delete 3 jobs?"),
        (["cancel", "--name", "work"], 1, "Cancel 1 job?"),
        (["delete", "--exception", "ValueError"], 1, "Delete 1 job?"),
        (["retry", "--status", "succeeded"], 1, "--yes"),
        (["delete", "--yes"], 2, "either ids"),
        (["delete", UNKNOWN, "--all", "--yes"], 2, "either ids"),
        (["delete", "--queue", "", "--yes"], 2, "--queue is empty"),
        (["delete", "--queue", "a", "--queue", "bulk", "--yes"], 2, "only once"),
        (["delete", "--status", "dead", "--yes"], 2, "status must be one of"),
        (["cleanup", "--older-than", "-1h"], 2, "--older-than must be a duration"),
        (["cleanup", "--older-than", "0", "--status", "failed,ready"], 2, "finished jobs"),
        (["cleanup", "--older-than", "0", "--status", ""], 2, "status must be one of"),
        (["pause", "bulk", "bluk"], 1, "Did you mean 'bulk'?"),
        (["pause"], 2, "--all"),
    ],
)
def test_nothing_changes_without_a_clear_order(run, jerb, mixed, words, code, message):
    before = jerb.stats()
    assert message in run(*words, code=code).stderr
    assert jerb.stats() == before
    assert not any(queue.paused for queue in jerb.queues())


@one_store
def test_a_queue_can_be_paused_before_its_first_job(run, jerb, work):
    run("pause", "new", "--force")
    work.using(queue="new").delay()
    assert jerb.drain() == 0


@one_store
def test_text_stays_text_and_secrets_are_masked(app, jerb, work):
    job = work.delay("fail \x1b[2J\x9b\u202e\r<b>", "hunter2-secret")
    jerb.drain(raise_errors=False)
    enqueue = ["enqueue", "work", "\x1b[2J<b>", "hunter2-secret"]
    for words in (["jobs"], ["show", job.id], enqueue):
        for form in ([], ["--json"]):
            text = app.test_cli_runner().invoke(args=["jerb", *words, *form], color=True).output
            assert "[2J" in text
            assert "hunter2" not in text
            assert text.replace("\n", "").isprintable()


#: The arguments that a command needs before it turns to the store.
ARGUMENTS = {
    **dict.fromkeys(["show", "logs", "retry", "cancel", "delete"], UNKNOWN),
    **dict.fromkeys(["enqueue", "emit", "pause", "resume", "enable", "disable", "fire"], "work"),
}


@pytest.mark.stores("redis", on_request="mongodb")
def test_a_store_that_is_down_fails_each_command_without_its_password(own_backend):
    app = Flask("test")
    app.config["JERB_URL"] = own_backend.config["JERB_URL"].replace("://", "://ada:hunter2@")
    Jerb(app).cron("@daily", name="work")(lambda: None)
    own_backend.server.kill()
    lines = [
        f"{path} {ARGUMENTS.get(command.name, '')}"
        for path, command in every_command().items()
        if path not in ("worker", "dev")  # These wait for the store.
    ]
    for words in (*lines, "status --json", "retry --all"):
        result = app.test_cli_runner().invoke(args=f"jerb {words}")
        assert (result.exit_code, type(result.exception)) == (1, SystemExit), words
        assert "hunter2" not in result.output
        assert "The store is down" in result.output or "is unavailable" in result.stderr
    close_app(app)


@one_store
def test_the_real_command_waits_for_a_worker_and_draws_progress(project):
    (project.folder / "extra.py").write_text(
        "from app import jerb\n"
        "@jerb.job(retries=0)\n"
        "def divide(a: int, b: int, token: str = ''):\n"
        "    assert b, f'nothing for {token}'\n"
        "    return a / b\n"
    )
    app = project.write("idle = jerb.job(name='idle')(lambda: None)", JERB_IMPORTS=["extra"])
    project.worker()
    good = project.flask("jerb", "enqueue", "divide", "009", "b=2", "--wait")
    bad = project.flask("jerb", "enqueue", "divide", "1", "0", "hunter2", "--wait")
    assert (good.wait(), good.output.splitlines()[-1]) == (0, "4.5")
    assert (bad.wait(), "hunter2" in bad.output) == (1, False)
    assert "failed: AssertionError: nothing for ********" in bad.output
    wait_until(app.jerb.workers)
    status = app.app.test_cli_runner().invoke(args="jerb status")
    assert (status.exit_code, status.stdout.split()[0]) == (0, "Healthy")
    assert "WORKER" in status.stdout

    app.jerb.pause("bulk")
    with app.jerb.batch() as batch:
        for _ in range(300):
            batch.add(app.idle.using(queue="bulk"))
    terminal, its_end = pty.openpty()
    command = [sys.executable, "-m", "flask", "jerb", "delete", "--queue", "bulk", "-y", "--json"]
    stdout = subprocess.check_output(command, cwd=project.folder, stderr=its_end)
    os.close(its_end)
    drawn = b""
    with suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while part := screen.read(4096):
            drawn += part
    assert json.loads(stdout)["changed"] == 300
    assert b"300/300" in drawn
