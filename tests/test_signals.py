from contextlib import ExitStack, contextmanager

import pytest
from flask import Flask

from flask_jerb import ConfigError, current_job, signals
from tests.support.project import close_app

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def connect(app):
    with ExitStack() as stack:
        yield lambda signal, receiver: stack.enter_context(signal.connected_to(receiver, app))


def test_each_step_of_a_job_is_signalled(jerb, connect):
    seen = []
    for name in (
        "enqueuing",
        "enqueued",
        "started",
        "retrying",
        "failed",
        "succeeded",
        "cancelled",
    ):

        def receiver(app, job, error=None, name=name):
            seen.append((name, job.status, job.attempt, type(error).__name__))

        connect(getattr(signals, f"job_{name}"), receiver)
    divide = jerb.job(name="divide", retries=1, backoff=5)(lambda n: 1 / n)
    divide.delay(0)
    jerb.drain(advance=60, raise_errors=False)
    assert seen == [
        ("enqueuing", "ready", 0, "NoneType"),
        ("enqueued", "ready", 0, "NoneType"),
        ("started", "running", 1, "NoneType"),
        ("retrying", "retrying", 1, "ZeroDivisionError"),
        ("started", "running", 2, "NoneType"),
        ("failed", "failed", 2, "ZeroDivisionError"),
    ]
    jerb.cancel(divide.delay(1).id)
    assert seen[-1] == ("cancelled", "cancelled", 0, "NoneType")
    divide.delay(1)
    jerb.drain()
    assert seen[-1] == ("succeeded", "succeeded", 1, "NoneType")


def test_receivers_run_in_order_and_one_that_raises_changes_nothing(jerb, connect, caplog):
    order = []
    for signal in (signals.job_enqueued, signals.job_started, signals.job_succeeded):
        for n in range(20):
            connect(signal, lambda app, job, n=n: order.append(n) or 1 / (n % 2))
    job = jerb.job(name="work")(lambda: "done").delay()
    jerb.drain()
    assert (job.wait(0), order) == ("done", list(range(20)) * 3)
    assert "A receiver of job_started raised" in caplog.text


def test_enqueuing_may_add_meta_or_refuse(jerb, connect):
    def receiver(app, job):
        job.meta["locale"] = {"fine": "de"}[job.args[0]]

    connect(signals.job_enqueuing, receiver)
    work = jerb.job(name="work")(lambda what: current_job.meta)
    job = work.using(meta={"ids": (1, 2)}).delay("fine")
    with pytest.raises(KeyError):
        work.delay("refused")
    jerb.drain()
    assert job.wait(0) == {"ids": (1, 2), "locale": "de"}
    assert jerb.jobs() == [job]


def test_middleware_nests_in_order_and_sees_the_exception(jerb, connect):
    seen = []

    def around(label):
        def middleware(job):
            seen.append(f"{label} in")
            try:
                yield
            except ZeroDivisionError:
                seen.append(f"{label} out")
                raise

        return middleware

    jerb.middleware(around("a"))
    connect(signals.job_running, lambda app, job: contextmanager(around("b"))(job))
    connect(signals.job_running, lambda app, job: None)
    jerb.middleware(around("c"))
    job = jerb.job(name="work")(lambda: 1 / 0).delay()
    jerb.drain(raise_errors=False)
    assert seen == ["a in", "b in", "c in", "c out", "b out", "a out"]
    assert job.refresh().status == "retrying"
    with pytest.raises(ConfigError, match="yield"):
        jerb.middleware(lambda job: None)


def test_middleware_in_a_factory_wraps_once(jerb):
    entered = []
    work = jerb.job(name="work")(lambda: None)
    for _ in range(3):
        app = Flask("made")
        app.testing = True
        jerb.init_app(app)

        @jerb.middleware
        def count(job):
            entered.append(job.id)
            yield

    with app.app_context():
        job = work.delay()
        jerb.drain()
    close_app(app)
    assert entered == [job.id]
