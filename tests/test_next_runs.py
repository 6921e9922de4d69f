"""An `until_finished` job that enqueues its own next run."""

from contextlib import nullcontext
from contextvars import Context

import pytest

from flask_jerb import Fail, current_job, signals
from flask_jerb.workflows import dependencies
from tests.enqueue.transactions.test_outbox import dying

sqlite_only = pytest.mark.stores("sqlite")


def directly(site, poll):
    poll.delay(7)


def with_a_delay(site, poll):
    poll.delay_in(30, account=7)


def in_a_transaction(site, poll):
    site.add(None)
    poll.delay(7)
    site.db.session.commit()


def in_a_step(site, poll):
    current_job.step("next", directly, site, poll)


def in_a_step_that_writes(site, poll):
    current_job.step("next", in_a_transaction, site, poll)


def in_a_batch(site, poll):
    with site.jerb.batch() as batch:
        batch.add(poll, 7)
        batch.add(poll, 7)


def in_a_plain_call(site, poll):
    site.jerb.registry["helper"](lambda: poll.delay(7))


def in_another_app_context(site, poll):
    with site.app.app_context():
        poll.delay(7)


@pytest.mark.parametrize(
    "enqueue",
    [
        directly,
        with_a_delay,
        in_a_transaction,
        in_a_step,
        in_a_step_that_writes,
        in_a_batch,
        in_a_plain_call,
        in_another_app_context,
    ],
)
def test_a_chain_neither_ends_nor_multiplies_when_each_job_retries(site, enqueue):
    jerb, runs = site.jerb, []
    jerb.job(name="helper")(lambda call: call())

    @jerb.job(unique="until_finished", backoff=100)
    def poll(account):
        runs.append(current_job.id)
        assert current_job.parents == []
        if len(set(runs)) < 3:
            enqueue(site, poll)
        assert Context().run(poll.delay, 7).id == current_job.id
        if current_job.attempt == 1:
            raise OSError

    poll.delay(7)
    jerb.drain(advance=1000, raise_errors=False)
    jobs = sorted(jerb.jobs(), key=lambda job: job.id)
    assert [job.status for job in jobs] == ["succeeded"] * 3
    assert runs == [job.id for job in jobs for _ in range(2)]


@pytest.fixture
def retrying(jerb):
    """A job function, a job that waits for its retry, and the next run that it has enqueued."""
    next_runs = []

    @jerb.job(unique="until_finished", backoff=100, expires=60)
    def poll():
        if not next_runs:
            next_runs.append(poll.delay())
            raise OSError

    job = poll.delay()
    jerb.drain(raise_errors=False)
    return poll, job, next_runs[0]


def test_a_next_run_waits_for_its_job_and_does_not_expire_meanwhile(jerb, retrying):
    _, job, next_run = retrying
    assert (next_run.duplicate, next_run.status) == (False, "blocked")
    assert next_run.reason == f"Waits for its previous run {job.id}"
    assert jerb.drain(advance=200) == 2
    assert next_run.refresh().status == "succeeded"


def test_run_now_does_not_let_a_next_run_overlap_its_job(jerb, retrying):
    _, _, next_run = retrying
    jerb.run_now(next_run.id)
    assert (jerb.drain(), next_run.refresh().status) == (0, "blocked")
    assert jerb.drain(advance=200) == 2


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_next_run_takes_over_from_a_job_that_is_stopped(jerb, retrying, action):
    poll, job, next_run = retrying
    getattr(jerb, action)(job.id)
    assert (poll.delay().id, next_run.refresh().status) == (next_run.id, "ready")


def test_a_cancelled_next_run_leaves_the_key_with_its_job(jerb, retrying):
    poll, job, next_run = retrying
    jerb.cancel(next_run.id)
    assert poll.delay().id == job.id
    jerb.run_now(next_run.id)
    assert next_run.refresh().status == "blocked"


def test_a_call_just_before_the_next_run_is_woken_makes_no_second_chain(
    jerb, retrying, monkeypatch
):
    poll, job, next_run = retrying
    with monkeypatch.context() as patch:
        patch.setattr(dependencies, "wake", lambda state: False)
        jerb.cancel(job.id)
    other = poll.delay()
    assert jerb.drain() == 1
    assert next_run.refresh().id == other.id


@pytest.mark.parametrize("late", [False, True])
def test_next_runs_go_through_the_outbox(make_site, backend, tmp_path, late):
    site = make_site(**backend.config, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/app.sqlite")
    runs = []

    @site.jerb.job(unique="until_finished", backoff=1)
    def poll(account):
        runs.append(current_job.id)
        if len(set(runs)) == 1:
            in_a_transaction(site, poll)
        if len(runs) == 1:
            raise OSError

    job = poll.delay(7)
    with dying() if late else nullcontext():
        site.jerb.drain(advance=10, raise_errors=False)
        assert len(runs) == (2 if late else 3)
    site.jerb.drain(advance=20)
    assert [id == job.id for id in runs] == [True, True, False]


def test_a_next_run_keeps_its_own_delay_and_arguments(jerb):
    @jerb.job(unique="until_finished")
    def crawl(page):
        crawl.using(unique_key="site").delay_in(600, page + 1)
        return page

    crawl.using(unique_key="site").delay(1)
    assert jerb.drain(advance=900) == 2
    (waiting,) = jerb.jobs(status="scheduled")
    assert list(waiting.args) == [3]
    assert crawl.using(unique_key="site").delay(1).id == waiting.id
    assert waiting.refresh().status == "ready"


@sqlite_only
def test_only_the_jobs_own_call_waits_for_it(jerb):
    other = jerb.job(name="other", unique="until_finished")(lambda account: None)

    @jerb.job(unique="until_finished")
    def poll(account):
        return account == 7 and [str(poll.delay(8).status), str(other.delay(7).status)]

    job = poll.delay(7)
    jerb.drain()
    assert job.wait(0) == ["ready", "ready"]


@sqlite_only
def test_the_next_run_of_a_job_that_had_parents_waits_too(jerb):
    parent = jerb.job(name="parent")(lambda: None).delay()

    @jerb.job(unique="until_finished")
    def poll():
        return str(poll.delay().status) if current_job.parents else None

    job = poll.using(after=parent).delay()
    assert (jerb.drain(), job.wait(0)) == (3, "blocked")


@pytest.mark.parametrize("also_in_the_job", [False, True])
@pytest.mark.parametrize("hook", ["on_failure", "job_failed", "job_retrying", "job_started"])
def test_a_handler_or_a_receiver_continues_the_chain(app, jerb, hook, also_in_the_job):
    runs = []

    def go_on(*args, **kwargs):
        if len(set(runs)) < 2 and (hook != "job_started" or not runs):
            poll.delay_in(30)

    @jerb.job(unique="until_finished", backoff=1)
    def poll():
        runs.append(current_job.id)
        if also_in_the_job:
            go_on()
        raise OSError if current_job.attempt == 1 else Fail

    if hook == "on_failure":
        poll.on_failure(go_on)
    else:
        getattr(signals, hook).connect(go_on, app)
    poll.delay()
    jerb.drain(advance=600, raise_errors=False)
    first, second = sorted(set(runs))
    assert runs == [first, first, second, second]


@pytest.mark.parametrize("isolated", [False, True])
def test_a_worker_runs_a_chain_one_job_at_a_time(project, isolated):
    app = project.write(f"""
        @jerb.job(unique="until_finished", isolated={isolated}, backoff=0.01)
        def poll(n):
            log("start", n=n)
            if n < 2:
                poll.using(unique_key="k").delay(n + 1)
            # A worker that ran this other job would have started the next run too, if it could.
            ping.delay().wait(60)
            log("end", n=n)
            if current_job.attempt == 1:
                raise OSError

        @jerb.job
        def ping(): ...
    """)
    app.poll.using(unique_key="k").delay(0)
    project.worker()
    project.wait_for("end", 6)
    events = [(event["n"], event["event"]) for event in project.events()]
    assert events == [(n, event) for n in range(3) for event in ["start", "end"] * 2]
