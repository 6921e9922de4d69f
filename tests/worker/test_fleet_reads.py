"""After an error, a worker does not keep reading the running jobs of all workers."""

from collections import Counter

import pytest

from flask_jerb.worker.unanswered_claims import UnansweredClaims
from tests.support.waiting import wait_until

from .support import reaches, write

pytestmark = pytest.mark.stores("sqlite")

#: Logs each search of all running jobs, and each turn of the loops that might make one.
COUNTING = """
    import traceback
    from flask_jerb.stores.sql import SQLStore

    def patch(cls, name, method):
        # The test imports this app too.
        if sys.argv[1:5] == ["--app", "app", "jerb", "worker"]:
            setattr(cls, name, method)

    def counted(cls, name):
        def method(*args, original=getattr(cls, name)):
            log(name)
            return original(*args)
        patch(cls, name, method)

    def find(store, query, *args, original=SQLStore.find, **kwargs):
        if list(query.statuses) == ["running"]:
            log("search", callers=[frame.name for frame in traceback.extract_stack()])
        return original(store, query, *args, **kwargs)

    patch(SQLStore, "find", find)
"""


def searches(project, caller):
    return sum(caller in event["callers"] for event in project.events("search"))


@pytest.fixture
def store(jerb):
    return jerb.store


@pytest.fixture
def reads(store, monkeypatch):
    counts, find = Counter(), store.find
    monkeypatch.setattr(store, "find", lambda *a, **k: counts.update(["find"]) or find(*a, **k))
    return counts


@pytest.mark.parametrize("delay", [0, 3, 590])
def test_a_claim_that_runs_late_is_handed_back_with_few_reads(jerb, store, reads, delay):
    @jerb.job
    def task():
        pass

    other, late = task.delay(), task.delay()
    store.exchange([], {"default": 1}, "other:1", store.now())
    claims = UnansweredClaims()
    claims.add("worker:1")
    for half_seconds in range(7200):
        if half_seconds == 2 * delay:
            assert store.exchange([], {"default": 1}, "worker:1", store.now()).claimed
        claims.hand_back(store, 1000 + half_seconds / 2)
        if half_seconds == 4 * delay:
            assert late.refresh().status == "ready"
    assert other.refresh().status == "running"
    assert reads["find"] == 13


def test_each_new_claim_is_searched_for_at_once(store, reads):
    claims = UnansweredClaims()
    claims.add("worker:1")
    for now in (0, 400, 401):
        claims.hand_back(store, now)
    assert reads["find"] == 2
    claims.add("worker:2")
    claims.hand_back(store, 402)
    assert reads["find"] == 3


def test_a_worker_does_not_search_while_its_claims_keep_failing(project):
    source = """
    from flask_jerb.worker.dispatcher import Dispatcher
    counted(Dispatcher, "release_unanswered_claims")

    def exchange(store, changes, wants, *args, original=SQLStore.exchange):
        receipt = original(store, changes, wants, *args)
        if wants and not os.path.exists("repaired"):
            log("lost")
            raise StoreUnavailable("The reply was lost.")
        return receipt

    patch(SQLStore, "exchange", exchange)
    """
    app = write(project, COUNTING + source)
    job = app.quick.delay()
    project.worker()
    project.wait_for("lost")
    turns = len(project.events("release_unanswered_claims"))
    project.wait_for("release_unanswered_claims", turns + 3)
    assert searches(project, "release_unanswered_claims") == 0
    project.open("repaired")
    job.wait(60)


def test_the_supervisor_searches_once_for_the_jobs_of_a_blocked_process(project):
    source = """
    from flask_jerb.worker.supervisor.supervisor import Supervisor
    counted(Supervisor, "_assist")

    @jerb.job(isolated=False)
    def spin():
        log("spinning")
        while True:
            pass
    """
    app = write(project, COUNTING + source)
    job = app.spin.delay()
    project.worker()
    project.wait_for("spinning")
    project.wait_for("_assist", len(project.events("_assist")) + 2)
    before = searches(project, "_assist")
    project.wait_for("_assist", len(project.events("_assist")) + 4)
    assert searches(project, "_assist") == before
    app.jerb.cancel(job.id)
    app.quick.delay().wait(60)


def test_a_burst_searches_less_often_than_it_checks_for_work(project):
    source = """
    from flask_jerb.worker.engine import Engine
    counted(Engine, "is_done")
    """
    app = write(project, COUNTING + source, JERB_LEASE=3600)
    job = app.quick.delay()
    app.jerb.store.exchange([], {"default": 1}, "dead:1", app.jerb.store.now())
    reaches(job, "running")
    project.worker("--burst")
    wait_until(lambda: len(project.events("is_done")) >= 60, 60)
    assert 0 < searches(project, "is_done") < 30


def test_a_worker_that_is_back_hands_back_its_lost_claim_and_then_searches_rarely(project):
    source = """
    from flask_jerb.worker.dispatcher import Dispatcher
    counted(Dispatcher, "release_unanswered_claims")
    lost = []

    def exchange(store, *args, original=SQLStore.exchange):
        receipt = original(store, *args)
        if receipt.claimed and not lost:
            lost.append(True)
            raise StoreUnavailable("The reply was lost.")
        return receipt

    patch(SQLStore, "exchange", exchange)
    """
    app = write(project, COUNTING + source, JERB_LEASE=3600)
    project.worker()
    app.quick.delay().wait(60)
    turns = len(project.events("release_unanswered_claims"))
    project.wait_for("release_unanswered_claims", turns + 12)
    assert 0 < searches(project, "release_unanswered_claims") < 10
