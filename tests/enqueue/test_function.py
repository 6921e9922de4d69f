import subprocess
import sys
import textwrap
from datetime import datetime
from pathlib import Path

import pytest
from flask import Flask

from flask_jerb import ConfigError, Jerb, JerbError, current_job

pytestmark = pytest.mark.stores("sqlite")


def test_a_plain_call_runs_the_function_and_has_no_current_job(jerb):
    @jerb.job
    def inner():
        current_job.report_progress(1, 2)
        current_job.save_checkpoint("inner")
        return bool(current_job)

    @jerb.job
    def outer():
        return bool(current_job), inner(), current_job.checkpoint

    assert inner() is False
    job = outer.delay()
    jerb.drain()
    assert job.wait(0) == (True, False, None)


def test_generators_are_refused(jerb):
    def generator():
        yield

    async def async_generator():
        yield

    for function in (generator, async_generator):
        with pytest.raises(ConfigError, match="generator"):
            jerb.job(function)


def test_a_generator_behind_a_decorator_is_not_reported_as_done(jerb):
    def body():
        yield

    job = jerb.job(name="hidden")(lambda: body()).delay()
    jerb.drain(raise_errors=False)
    assert job.refresh().status == "failed"
    assert "has not run" in job.reason


def test_a_factory_may_define_a_job_again_but_another_function_may_not_take_its_name(jerb):
    def factory(answer):
        app = Flask(__name__)
        app.testing = True
        jerb.init_app(app)

        @jerb.job
        def ask():
            return answer

        return app

    factory(1)
    with factory(2).app_context():
        assert jerb.registry["ask"]() == 2
        with pytest.raises(ConfigError, match="'ask' is used by both"):
            jerb.job(name="other", aliases=["ask"])(lambda: None)
        with pytest.raises(KeyError, match="Did you mean 'ask'"):
            jerb.registry["askk"]


def test_an_alias_runs_jobs_stored_under_the_old_name(app, jerb):
    job = jerb.job(name="old")(lambda: "old").delay()
    newer = Flask("newer")
    newer.config.update(app.config)
    upgraded = Jerb(newer)
    upgraded.job(name="new", aliases=["old"])(lambda: "new")
    upgraded.drain()
    upgraded.store.close()
    assert job.wait(0) == "new"


def test_settings_override_the_decorator_and_a_call_overrides_both(app):
    app.config["JERB_JOBS"] = {"work": {"queue": "bulk", "priority": "3"}}
    jerb = Jerb(app)
    work = jerb.job(name="work", queue="slow", priority=1)(lambda: None)
    assert (work.delay().queue, work.delay().priority) == ("bulk", 3)
    job = work.using(queue="urgent").using(priority=9).delay()
    assert (job.refresh().queue, job.priority) == ("urgent", 9)


def test_wrong_calls_fail_at_the_call_and_store_nothing(jerb):
    @jerb.job
    def send(to, subject=""): ...

    nested = []
    for _ in range(5000):
        nested = [nested]
    with open(__file__) as file, pytest.raises(JerbError, match="argument 'to'"):
        send.delay(file)
    for call, error, text in [
        (lambda: send.delay("a", subjct=""), TypeError, "subjct"),
        (lambda: send.delay(), TypeError, "argument: 'to'"),
        (lambda: send.delay("x" * 5_000_000), JerbError, "MiB"),
        (lambda: send.delay(nested), JerbError, "nest"),
        (lambda: send.delay_at(datetime(2030, 1, 1), "a"), ValueError, "time zone"),
        (lambda: send.delay_in("soon", "a"), ValueError, "seconds"),
        (lambda: send.delay_in(float("nan"), "a"), ValueError, "seconds"),
        (lambda: send.using(qeue="a"), ConfigError, "queue"),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert jerb.jobs() == []


def test_calls_outside_a_context_need_a_single_app(app, jerb):
    work = jerb.job(name="work")(lambda: jerb.state)
    other = Flask("other")
    other.testing = True
    jerb.init_app(other, state="shared")
    with pytest.raises(JerbError, match="several apps"):
        work.delay()
    with other.app_context():
        job = work.delay()
        jerb.drain()
        assert job.wait(0) == "shared"
        jerb.store.close()
    with app.app_context():
        assert (jerb.jobs(), jerb.state) == ([], None)


def test_importing_and_initialising_leave_the_process_alone(tmp_path):
    program = f"""
        import threading, flask, flask_jerb
        flask_jerb.Jerb(flask.Flask("x", instance_path={str(tmp_path / "instance")!r}))
        print(threading.active_count())
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert printed == "1\n"
    assert not (tmp_path / "instance").exists()


@pytest.mark.timeout(300)  # Without a cache, mypy reads all of Flask and SQLAlchemy.
def test_mypy_checks_calls_against_the_signature(tmp_path):
    program = """
        from flask_jerb import Jerb
        jerb = Jerb()
        @jerb.job
        def send_email(to: str, subject: str = "Hello") -> int: return 1
        @jerb.job(queue="bulk", retries=3)
        def rebuild(report_id: int) -> None: ...
        count: int = send_email.delay_in(60, "ada@example.com", subject="Hi").wait(1)
        jerb.batch().add(rebuild.using(priority=1), 1)
        send_email.delay(42)  # wrong
        rebuild.using(queue="a").delay_in(1, "one")  # wrong
        jerb.batch().add(rebuild)  # wrong
        text: str = send_email.delay("a").wait(1)  # wrong
    """
    path = tmp_path / "calls.py"
    path.write_text(textwrap.dedent(program))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(path)]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    found = {int(line.split(":")[1]) for line in output.stdout.splitlines() if ": error:" in line}
    lines = enumerate(path.read_text().splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}


def test_settings_name_jobs_and_queues_in_any_letter_case(app):
    app.config["JERB_WORKERS"] = {"video": 1, "VIDEO": 2, "Mail": 3}
    app.config["JERB_QUEUES"] = {"DEFAULT": 4, "BULK": 5}
    app.config["JERB_JOBS"] = {"GREET": {"QUEUE": "bulk"}}
    jerb = Jerb()
    jerb.job(name="encode", queue="video")(lambda: None)
    jerb.init_app(app)
    jerb.job(name="send", queue="mail")(lambda: None)
    jerb.job(name="post", queue="Mail")(lambda: None)
    assert jerb.job(name="greet")(lambda: None).delay().queue == "bulk"
    settings = app.extensions["jerb"].settings
    assert settings.workers == {"video": 2, "Mail": 3}
    assert settings.queues == {"default": 4, "bulk": 5}
