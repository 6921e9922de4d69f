from contextvars import Context

import pytest

from flask_jerb import Fail, Limit, Snooze, current_job


def test_equal_calls_share_a_job_and_different_ones_do_not(jerb):
    @jerb.job(unique=True)
    def sync(what, options=None, fast=False): ...

    first = sync.delay("a", {"x": 1, "y": 2})
    survivor = sync.delay(fast=False, options={"y": 2, "x": 1}, what="a")
    assert (survivor.id, survivor.duplicate, first.duplicate) == (first.id, True, False)
    assert len({sync.delay(value).id for value in (1, "1", 1.0, True, "a", "A")}) == 6


def test_a_job_with_a_merged_call_is_due_at_the_earlier_time_and_keeps_its_arguments(jerb):
    note = jerb.job(name="note")(lambda text: text).using(unique_key="k")
    first = note.delay_in(600, "first")
    assert note.delay_in(900, "second").due_at == first.due_at
    assert note.delay_in(60, "third").due_at < first.due_at
    assert note.delay("fourth").status == "ready"
    jerb.drain()
    assert [job.result for job in jerb.jobs()] == ["first"]


@pytest.mark.parametrize(("unique", "runs"), [(True, 2), ("until_finished", 1)])
def test_a_call_from_elsewhere_while_the_job_runs(jerb, unique, runs):
    ran = []

    @jerb.job(unique=unique)
    def sync():
        ran.append(current_job.id)
        if len(ran) == 1:
            Context().run(sync.delay)

    sync.delay()
    jerb.drain()
    assert len(set(ran)) == runs


def snooze():
    raise Snooze(600)


WAITS = {
    "retry": lambda: 1 / 0,
    "snooze": snooze,
    "sleep": lambda: current_job.sleep("nap", 600),
    "wait": lambda: current_job.wait_for("news", timeout=600),
}


@pytest.mark.parametrize("wait", WAITS)
def test_no_duplicate_call_cuts_a_wait_short(site, wait):
    jerb = site.jerb
    work = jerb.job(name="work", unique="until_finished", backoff=600)(lambda: WAITS[wait]())
    jerb.schedule("often", 60, work)
    jerb.tick()
    job = work.delay()
    jerb.drain(raise_errors=False)
    before = job.refresh().status, job.due_at, job.attempt
    with site.app.app_context():
        calls = [work.delay(), work.delay_in(5)]
        with jerb.batch() as batch:
            calls.append(batch.add(work))
        site.add("ada")
        calls.append(work.delay())
        site.db.session.commit()
    site.app.extensions["jerb"].clock.skipped += 60
    calls += jerb.tick()[:1]
    assert [call.id for call in calls] == [job.id] * 5
    assert (job.refresh().status, job.due_at, job.attempt) == before
    assert jerb.drain() == 0


@pytest.mark.parametrize("options", [{"unique": True}, {"debounce": 1}], ids=str)
@pytest.mark.parametrize("wait", WAITS)
def test_a_call_that_needs_a_run_of_its_own_leaves_a_waiting_job_alone(jerb, wait, options):
    work = jerb.job(name="work", backoff=600, **options)(lambda: WAITS[wait]())
    job = work.delay()
    jerb.drain(advance=2, raise_errors=False)
    before = job.refresh().status, job.due_at
    assert not work.delay().duplicate
    assert (job.refresh().status, job.due_at) == before


def test_a_call_does_not_hurry_the_retry_of_a_job_that_failed_before_its_start(jerb):
    limit = Limit(1, key=lambda: 1 / 0)
    work = jerb.job(name="work", unique=True, backoff=600, limit=limit)(lambda: None)
    job = work.delay()
    jerb.drain(raise_errors=False)
    assert (work.delay().id, job.refresh().status) == (job.id, "retrying")


def test_running_a_failed_job_again_ends_the_wait_of_the_equal_job_that_retries(jerb):
    work = jerb.job(name="work", unique="until_finished", backoff=600)(lambda: 1 / 0)
    old = work.using(retries=0).delay()
    jerb.drain(raise_errors=False)
    new = work.delay()
    jerb.drain(raise_errors=False)
    assert jerb.run_now(old.id)
    assert (jerb.get(old.id), new.refresh().status) == (new, "ready")


@pytest.mark.parametrize("unique", [True, "until_finished"])
def test_no_key_outlives_its_job(jerb, unique):
    @jerb.job(unique=unique, retries=0)
    def end(how):
        if how == "fail":
            raise Fail
        return 1 / (how != "error")

    jobs = {how: end.delay(how) for how in ("succeed", "fail", "error", "cancel", "delete")}
    jobs["expire"] = end.using(expires=1e-6).delay("expire")
    jerb.cancel(jobs["cancel"].id)
    jerb.delete(jobs["delete"].id)
    jerb.drain(raise_errors=False)
    assert not any(end.delay(how).duplicate for how in jobs)


def test_a_retry_and_a_rerun_come_back_beside_a_newer_equal_job(jerb):
    ran = []

    @jerb.job(unique=True, backoff=10, retries=1)
    def work():
        ran.append(current_job.id)
        raise ValueError

    old = work.delay()
    jerb.drain(raise_errors=False)
    new = work.delay_in(3600)
    jerb.drain(advance=60, raise_errors=False)
    assert jerb.run_now(old.id)
    jerb.drain(raise_errors=False)
    assert ran == [old.id] * 3
    assert work.delay_in(3600).id == new.id


def test_a_rerun_never_overlaps_the_job_that_holds_the_key(jerb):
    work = jerb.job(name="work", unique="until_finished", retries=0)(lambda: 1 / 0)
    old = work.delay()
    jerb.drain(raise_errors=False)
    new = work.delay_in(3600)
    assert jerb.run_now(old.id)
    assert jerb.get(old.id) == new
    assert [job.status for job in jerb.jobs()] == ["ready"]


def test_ids_from_a_batch_resolve_to_the_survivor(jerb):
    square = jerb.job(name="square", unique=True)(lambda n: n * n)
    gather = jerb.job(name="gather")(lambda: [parent.result for parent in current_job.parents])
    earlier = square.using(queue="slow").delay_in(3600, 2)
    with jerb.batch() as batch:
        jobs = [batch.add(square, n) for n in (2, 3, 3)]
        ids = [job.id for job in jobs]
        total = gather.using(after=batch).delay()
    assert jerb.get(ids[0]) == earlier
    assert jerb.get(ids[1]) == jerb.get(ids[2])
    assert sum(job.duplicate for job in jobs) == 2
    jerb.pause("slow")
    jerb.drain()
    assert (total.refresh().status, batch.progress) == ("blocked", (2, 3))
    jerb.resume("slow")
    jerb.drain()
    assert total.wait(0) == [4, 9, 9]
    assert jerb.stats()["succeeded"] == 3
    assert jerb.cleanup(0) == 3
    assert jerb.store.count() == []


@pytest.mark.parametrize("claimed", [False, True])
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_fresh_call_does_not_expire_with_the_old_job_that_it_joins(jerb, claimed, in_batch):
    work = jerb.job(name="work", unique=True, expires=600)(lambda: "ran")
    state = work.delay()._data.state
    state.clock.skipped += 3600
    if claimed:
        jerb.store.exchange([], {"default": 1}, "worker:1", state.now())
    with jerb.batch() as batch:
        job = batch.add(work) if in_batch else work.delay()
    jerb.drain()
    assert (job.wait(0), job.duplicate) == ("ran", not claimed)


def test_merged_members_of_different_jobs_are_counted_once(jerb):
    functions = [jerb.job(name=name, queue=name, unique=True)(lambda: None) for name in "ab"]
    for function in functions:
        function.delay()
    with jerb.batch() as batch:
        for function in functions:
            batch.add(function)
    assert batch.counts()["ready"] == 2
    jerb.drain()
    assert (batch.counts()["succeeded"], batch.progress.done) == (2, 2)
