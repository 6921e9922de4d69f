"""`expires` counts from the later of a job's due time and its commit."""

import time
from datetime import UTC, datetime

import pytest

from flask_jerb import current_job
from tests.enqueue.transactions.test_outbox import dying

KINDS = pytest.mark.parametrize(
    "options", [{}, {"unique": True}, {"unique": "until_finished"}, {"debounce": 1}], ids=str
)


def skip(site, seconds):
    site.app.extensions["jerb"].clock.skipped += seconds


def in_a_transaction(site, work):
    with site.app.app_context():
        site.add(None)
        job = work.delay()
        skip(site, 600)
        site.db.session.commit()
    return job


def in_a_batch(site, work):
    with site.jerb.batch() as batch:
        job = batch.add(work)
        skip(site, 600)
    return job


@KINDS
@pytest.mark.parametrize("enqueue", [in_a_transaction, in_a_batch])
@pytest.mark.parametrize(("wait", "status"), [(0, "succeeded"), (90, "cancelled")])
def test_the_time_before_the_commit_does_not_count(site, enqueue, options, wait, status):
    job = enqueue(site, site.jerb.job(name="work", expires=60, **options)(lambda: None))
    skip(site, wait)
    site.jerb.drain()
    assert job.refresh().status == status


@pytest.mark.parametrize("writes", [False, True])
def test_the_rest_of_a_step_does_not_count(site, writes):
    work = site.jerb.job(name="work", expires=60)(lambda: None)

    def slow():
        work.delay()
        if writes:
            site.add(None)
        skip(site, 600)

    site.jerb.job(name="flow")(lambda: current_job.step("slow", slow)).delay()
    site.jerb.drain()
    assert site.jerb.stats()["succeeded"] == 2


def test_a_due_time_after_the_commit_still_counts(site):
    work = site.jerb.job(name="work", expires=60)(lambda: None)
    with site.app.app_context():
        site.add(None)
        job = work.delay_in(600)
        site.db.session.commit()
    site.jerb.drain(advance=700)
    assert job.refresh().status == "succeeded"


@pytest.mark.parametrize("options", [{"unique": True}, {"debounce": 1}], ids=str)
def test_a_duplicate_renews_the_job_at_its_commit_although_it_was_made_first(site, options):
    work = site.jerb.job(name="work", **options)(lambda: None)
    with site.jerb.batch() as batch:
        batch.add(work)
        job = work.using(expires=60).delay()
        skip(site, 600)
    assert site.jerb.drain() == 1
    assert job.refresh().status == "succeeded"


@pytest.fixture
def outbox_site(make_site, backend, tmp_path):
    return make_site(**backend.config, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/app.sqlite")


@pytest.mark.parametrize(("delay", "status"), [(30, "succeeded"), (90, "cancelled")])
def test_a_row_that_is_delivered_late_counts_from_its_commit(outbox_site, delay, status):
    site = outbox_site
    work = site.jerb.job(name="work", expires=60)(lambda: None)
    with dying():
        job = in_a_transaction(site, work)
    assert site.jerb.store.get([job.id]) == []
    skip(site, delay)
    site.jerb.drain()
    assert job.refresh().status == status


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("error", [-3600, 3600])
@pytest.mark.parametrize(("wait", "status"), [(0, "succeeded"), (90, "cancelled")])
def test_the_commit_is_timed_by_the_stores_clock(outbox_site, error, wait, status):
    """A process has not asked the store for the time before its first job goes to the outbox."""
    site = outbox_site
    site.app.extensions["jerb"].clock.offset = error
    job = in_a_transaction(site, site.jerb.job(name="work", expires=60)(lambda: None))
    skip(site, wait)
    site.jerb.drain()
    assert job.refresh().status == status


@pytest.mark.stores("sqlite")
def test_a_slot_that_is_fired_late_counts_from_the_slot(site):
    work = site.jerb.job(name="work", expires=60)(lambda: None)
    site.jerb.schedule("hourly", 3600, work)
    site.jerb.tick()
    (schedule,) = site.jerb.schedules()
    skip(site, schedule.next_at.timestamp() - time.time() + 600)
    (job,) = site.jerb.tick()
    site.jerb.drain()
    assert job.refresh().status == "cancelled"


@pytest.fixture
def services(make_site, backend):
    """A service that only knows a job's name, and the service whose decorator gives `expires`."""
    caller, owner = make_site(**backend.config), make_site(**backend.config)
    owner.jerb.job(name="work", expires=60)(lambda: None)
    return caller, owner


@pytest.mark.parametrize("enqueue", [in_a_transaction, in_a_batch])
@pytest.mark.parametrize(("wait", "status"), [(0, "succeeded"), (90, "cancelled")])
def test_a_remote_job_counts_from_its_commit(services, enqueue, wait, status):
    caller, owner = services
    job = enqueue(caller, caller.jerb.remote("work"))
    skip(owner, 600 + wait)
    owner.jerb.drain()
    assert job.refresh().status == status


@pytest.mark.parametrize(("wait", "status"), [(0, "succeeded"), (90, "cancelled")])
def test_a_remote_duplicate_renews_the_job(services, wait, status):
    caller, owner = services
    work = caller.jerb.remote("work", unique=True)
    job = work.delay()
    skip(caller, 600)
    assert work.delay().id == job.id
    skip(owner, 600 + wait)
    owner.jerb.drain()
    assert job.refresh().status == status


def test_a_remote_duplicate_leaves_a_suspended_job_alone(services):
    caller, owner = services
    owner.jerb.job(name="flow")(lambda: current_job.wait_for("paid"))
    flow = caller.jerb.remote("flow", unique="until_finished")
    job = flow.delay()
    owner.jerb.drain()
    before = owner.jerb.store.get([job.id])
    assert flow.delay().duplicate
    assert owner.jerb.store.get([job.id]) == before


def test_calls_in_quick_succession_renew_a_job_once(site):
    """A write for each call would make other processes' changes to the job fail again and again."""
    work = site.jerb.job(name="work", unique=True, expires=60)(lambda: None)
    due, tokens = time.time() + 600, set()
    job = work.delay_at(datetime.fromtimestamp(due, UTC))
    for n in range(1, 20):
        work.delay_at(datetime.fromtimestamp(due + n / 1000, UTC))
        tokens.update(record.token for record in site.jerb.store.get([job.id]))
    assert len(tokens) == 1
