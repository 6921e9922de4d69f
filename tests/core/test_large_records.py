"""Whatever reads many records with their bodies reads a bounded number of bytes at a time."""

from functools import partial

import pytest

from flask_jerb import NotFound, Store, current_job, signals
from flask_jerb.core import job_lists
from flask_jerb.monitoring import bulk, failure_groups, listing, search
from flask_jerb.records import HELD, guarded
from flask_jerb.schedules.scheduler import tick
from flask_jerb.stores import helpers
from flask_jerb.stores.base import record_size
from flask_jerb.worker.maintenance import recovery
from flask_jerb.workflows import dependencies

TEXT, PAGE_BYTES, JOBS = "x" * 10_000, 25_000, 8
pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def state(app, jerb):
    return app.extensions["jerb"]


@pytest.fixture
def echo(jerb):
    return jerb.job(name="echo", retries=0)(lambda n, text="": 1 / n and text)


@pytest.fixture(autouse=True)
def reads(jerb, monkeypatch):
    """The size of each read. A test fails if any is much larger than a page."""
    monkeypatch.setattr(helpers, "PAGE_BYTES", PAGE_BYTES)
    monkeypatch.setattr(job_lists, "EAGER_BYTES", PAGE_BYTES)
    sizes = []

    def measured(method, *args, **kwargs):
        found = method(*args, **kwargs)
        sizes.append(sum(map(record_size, found)))
        return found

    for name in ("get", "find"):
        monkeypatch.setattr(jerb.store, name, partial(measured, getattr(jerb.store, name)))
    yield sizes
    assert len(TEXT) < max(sizes) < PAGE_BYTES + 2_000


def test_waking_children_and_reading_parents(jerb, echo, reads):
    seen = []

    @jerb.job
    def gather():
        before = sum(reads)
        parents = current_job.parents
        assert sum(reads) - before < JOBS * len(TEXT), "most bodies are read only when used"
        seen.extend((parent.args[0], parent.result) for parent in parents)

    root = echo.delay(1)
    gather.using(after=[echo.using(after=root).delay(n + 1, TEXT) for n in range(JOBS)]).delay()
    jerb.drain()
    assert seen == [(n + 1, TEXT) for n in range(JOBS)]


def test_placing_held_jobs(jerb, state, echo):
    jobs = [echo.delay(1, TEXT) for _ in range(JOBS)]
    helpers.write(jerb.store, [guarded(job._data.record, status=HELD) for job in jobs])
    dependencies.advance(state)
    assert jerb.stats()["ready"] == JOBS


def test_merging_small_calls_into_large_jobs(jerb, echo):
    for n in range(JOBS):
        echo.using(unique_key=str(n)).delay(1, TEXT)
    with jerb.batch() as batch:
        calls = [batch.add(echo.using(unique_key=str(n)), 1) for n in range(JOBS)]
    assert all(call.duplicate and call.args == (1, TEXT) for call in calls)


def test_recovery(jerb, state, echo):
    for _ in range(JOBS):
        echo.delay(1, TEXT)
    jerb.store.exchange([], {"default": JOBS}, "gone:1", 1.0)
    recovery.recover_expired_leases(state, thorough=True)
    assert jerb.stats()["ready"] == JOBS


@pytest.mark.parametrize("action", ["retry", "cancel", "delete"])
def test_bulk_actions(jerb, state, echo, action):
    root = echo.delay(1)
    for _ in range(JOBS):
        echo.using(after=root).delay(0, TEXT)
    jerb.drain(raise_errors=False)
    steps = bulk.steps(state, action, search.read_filter(status="failed"))
    assert sum(step.changed for step in steps) == JOBS


def test_listings(jerb, state):
    with jerb.batch() as batch:
        for n in range(JOBS):
            batch.add(jerb.job(name=f"fails{n}", retries=0)(lambda n, text: 1 / 0), n, TEXT)
    jerb.drain(raise_errors=False)
    calls = [(n, TEXT) for n in range(JOBS)]
    assert [job.args for job in batch.jobs()] == sorted(job.args for job in jerb.jobs()) == calls
    ids = [job.id for job in batch.jobs()]
    for given in ({}, {"exception": "ZeroDivisionError"}, {"id": ids}):
        page = listing.page(state, search.read_filter(**given))
        assert [TEXT in record.payload for record in page.records] == [True] * JOBS
    assert [bool(group["example"]) for group in failure_groups.groups(state)] == [True] * JOBS


def test_a_listed_job_that_is_removed_before_its_bodies_are_read_says_so(jerb, echo):
    for _ in range(JOBS):
        echo.delay(1, TEXT)
    last = jerb.jobs()[-1]
    jerb.delete(last.id)
    with pytest.raises(NotFound, match="since it was listed"):
        _ = last.args


def test_a_small_workflow_does_not_wait_for_a_large_one(app, jerb, echo):
    large, small = echo.delay(1), echo.delay(1)
    for _ in range(JOBS):
        echo.using(after=large).delay(1, TEXT)
    child, order = echo.using(after=small).delay(1), []

    def cancelled(sender, job):
        order.append(job.id)
        if len(order) == 2:
            ended = guarded(small.refresh()._data.record, status="cancelled")
            helpers.write(jerb.store, [ended])

    with signals.job_cancelled.connected_to(cancelled, app):
        jerb.cancel(large.id)
    assert order.index(child.id) < JOBS


def test_a_store_that_cannot_measure_records_gets_the_same_sizes(jerb, echo):
    ids = [echo.delay(1, text).id for text in (TEXT, "é")]
    assert Store.sizes(jerb.store, ids) == jerb.store.sizes(ids)


def test_schedules_fire_a_page_at_a_time(jerb, state, echo, monkeypatch):
    for n in range(4):
        jerb.schedule(f"large{n}", "* * * * *", echo, args=(1, TEXT), catch_up=None)
    insert, staged = jerb.store.insert, []

    def counted(records):
        staged.append(len(records))
        return insert(records)

    monkeypatch.setattr(jerb.store, "insert", counted)
    state.clock.skipped += 180
    assert len(tick(state)) >= 12
    assert max(staged) * len(TEXT) <= PAGE_BYTES
