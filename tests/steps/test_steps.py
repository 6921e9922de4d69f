import asyncio
import dataclasses
import gc
import logging
import sqlite3
from datetime import UTC, datetime

import pytest
import requests
from sqlalchemy.exc import IntegrityError

from flask_jerb import Fail, JerbError, NotFound, current_job
from flask_jerb.steps import history

on_sqlite = pytest.mark.stores("sqlite")


@dataclasses.dataclass
class Payment:
    id: str
    items: tuple


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


def fails(times):
    left = iter(range(times))

    def function():
        if next(left, None) is not None:
            raise OSError("not yet")

    return function


def test_a_finished_step_returns_its_stored_result_without_running(jerb):
    charges, seen, flaky = [], [], fails(2)

    def charge(amount: int, *, name: str) -> Payment:
        charges.append(Payment(name, (amount,)))
        return charges[-1]

    @jerb.job(backoff=0)
    def order():
        seen.append(current_job.step("charge", charge, 5, name="p1"))
        current_job.step("ship", flaky)

    job = order.delay()
    jerb.drain(raise_errors=False)
    assert (job.refresh().status, job.attempt) == ("succeeded", 3)
    assert seen == [Payment("p1", (5,))] * 3 and len(charges) == 1
    assert seen[0] is not charges[0]
    charged, shipped = job.steps
    assert (charged.name, charged.result.id) == ("charge", "p1")
    assert (shipped.name, shipped.result) == ("ship", None)
    assert job.created_at <= charged.started_at <= charged.finished_at <= shipped.started_at
    assert abs((datetime.now(UTC) - shipped.finished_at).total_seconds()) < 60


def test_a_long_loop_is_replayed_in_pages(jerb, monkeypatch):
    calls, reads, flaky = [], [], fails(1)
    monkeypatch.setattr("flask_jerb.core.step_log._PAGE", 10)
    read = jerb.store.read_entries
    monkeypatch.setattr(jerb.store, "read_entries", lambda *a: reads.append(a) or read(*a))

    @jerb.job(backoff=0)
    def loop():
        total = sum(current_job.step("add", lambda n: calls.append(n) or n, n) for n in range(25))
        flaky()
        return total

    job = loop.delay()
    jerb.drain(raise_errors=False)
    assert job.refresh().result == 300 and calls == list(range(25))
    assert len([read for read in reads if read[1] == "step"]) == 4


@on_sqlite
@pytest.mark.parametrize("replayed", [[2, 3], [2], [1, 3]])
def test_a_repeated_name_with_other_arguments_fails_the_job(jerb, replayed):
    rows, sent = [1, 2, 3], []

    def mail(row):
        if row == (3 if replayed == [1, 3] else 2) and rows != replayed:
            rows[:] = replayed
            raise Fail("The process dies here.")
        sent.append(row)

    @jerb.job
    def newsletter():
        for row in list(rows):
            try:
                current_job.step("mail", mail, row)
            except ValueError:
                continue

    job = newsletter.delay()
    jerb.drain(raise_errors=False)
    jerb.run_now(job)
    with pytest.raises(JerbError, match='f"mail:{id}"'):
        jerb.drain()
    assert job.refresh().status == "failed" and 3 not in sent


@on_sqlite
def test_a_single_step_may_get_other_arguments_and_unstorable_ones_are_ignored(jerb):
    @jerb.job
    def flow():
        first = current_job.step("stamp", str, datetime.now(UTC))
        for _ in range(2):
            current_job.step("use", lambda client, tags: None, object(), {"a", "b"})
        current_job.sleep("a while", 5)
        return first

    job = flow.delay()
    jerb.drain(advance=10)
    assert job.refresh().result == job.steps[0].result


def test_a_caught_failure_is_recorded_and_raised_again(jerb):
    tries, caught = [], []

    def charge():
        tries.append(1)
        if len(tries) == 1:
            raise Declined("visa", code=51)

    @jerb.job
    def order():
        try:
            current_job.step("charge", charge)
        except Declined as error:
            caught.append((str(error), error.code))
            current_job.sleep("before the apology", 60)
            return "declined"

    job = order.delay()
    jerb.drain(advance=60)
    assert job.refresh().result == "declined" and len(tries) == 1
    assert caught == [("visa was declined", 51)] * 2
    assert job.steps[0].error == "Declined: visa was declined"


@on_sqlite
def test_the_parts_of_a_caught_failure_decide_the_same_branch_in_a_replay(jerb):
    seen, responses = [], []

    def fail():
        response = requests.Response()
        response.status_code, response.url = 402, "https://pay.example/?token=hunter2"
        declined = requests.HTTPError("declined", response=response)
        duplicate = IntegrityError("INSERT", {}, sqlite3.IntegrityError("UNIQUE"))
        duplicate.itself = duplicate
        raise ExceptionGroup("both", [declined, duplicate])

    @jerb.job
    def order():
        try:
            current_job.step("charge", fail)
        except* requests.HTTPError as group:
            responses.append(response := group.exceptions[0].response)
            seen.append((response.status_code, bool(response)))
        except* IntegrityError as group:
            seen.append(repr(group.exceptions[0].orig))
        current_job.sleep("before the apology", 60)

    order.delay()
    jerb.drain(advance=60)
    assert seen == [(402, False), "IntegrityError('UNIQUE')"] * 2
    with pytest.raises(AttributeError, match=r"Response\.url could not be stored"):
        _ = responses[1].url


@on_sqlite
def test_retries_are_counted_from_the_last_finished_step(jerb):
    functions, last = [fails(1), fails(1), fails(1), fails(2)], []

    @jerb.job(retries=1, backoff=0)
    def flow():
        for number, function in enumerate(functions):
            current_job.step(f"step {number}", function)
            last.append(current_job.is_last_attempt)

    job = flow.delay()
    jerb.drain(raise_errors=False)
    assert (job.refresh().status, job.attempt, len(job.steps)) == ("failed", 5, 3)
    assert last[:3] == [False, True, False]


def test_step_keys_are_stable_until_steps_are_forgotten(jerb):
    keys, flaky = [], fails(1)

    @jerb.job
    def note(name):
        keys.append((name, current_job.step_key))
        if name == "b":
            flaky()

    @jerb.job(backoff=0)
    def flow():
        assert current_job.step_key is None
        for name in "abc":
            current_job.step(name, note, name)

    def run():
        keys.clear()
        jerb.drain(raise_errors=False)
        assert job.refresh().status == "succeeded"
        assert [step.name for step in job.steps] == ["a", "b", "c"]
        return list(keys)

    job = flow.delay()
    first = run()
    assert [name for name, _ in first] == list("abbc") and len(set(first)) == 3
    assert jerb.run_now(job, from_step="b")
    assert [step.name for step in job.steps] == ["a"]
    second = run()
    assert [name for name, _ in second] == ["b", "c"]
    assert jerb.run_now(job) and job.steps == []
    third = run()
    assert len({key for _, key in first + second + third}) == 3 + 2 + 3
    with pytest.raises(NotFound, match="no step 'x'.*'a', 'b', 'c'"):
        jerb.run_now(job, from_step="x")


@on_sqlite
def test_the_step_that_failed_can_be_given_a_new_key(jerb):
    keys = []

    @jerb.job(retries=0)
    def flow():
        current_job.step("charge", lambda: keys.append(current_job.step_key) or 1 / 0)

    job = flow.delay()
    for from_step in (None, "charge", None):
        jerb.drain(raise_errors=False)
        jerb.run_now(job, from_step=from_step)
    assert keys[0] == keys[1] != keys[2]


@on_sqlite
def test_a_plain_call_runs_steps_and_cannot_wait(jerb):
    assert current_job.step("add", lambda a, name: a + name, 1, name=2) == 3
    for wait in (lambda: current_job.sleep("nap", 1), lambda: current_job.wait_for("event")):
        with pytest.raises(JerbError, match="plain call"):
            wait()


@on_sqlite
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: current_job.step("a", current_job.step, "b", int), "inside the step 'a'"),
        (lambda: current_job.step("a", current_job.sleep, "b", 1), "inside the step 'a'"),
        (lambda: current_job.step("a", object), "Cannot store the result of the step 'a'"),
        (lambda: current_job.step("a", lambda: "x" * (5 << 20)), "limit of 4 MiB"),
        (lambda: [current_job.step("a", int) for _ in range(6)], "limit of 5 steps"),
        (lambda: [current_job.step("a", lambda: "x" * 400) for _ in range(3)], "too large"),
        (lambda: current_job.step(int, "a"), "takes a name"),
        (lambda: current_job.step("a", 5), "takes a function"),
        (lambda: current_job.sleep("a", datetime(2030, 1, 1)), "time zone"),
        (lambda: current_job.wait_for(5), "name of an event, a job"),
        (lambda: current_job.wait_for(current_job), "wait for itself"),
    ],
)
def test_mistakes_and_limits_get_clear_errors(jerb, monkeypatch, body, message):
    monkeypatch.setattr(history, "MAX_STEPS", 5)
    monkeypatch.setattr(history, "MAX_SIZE", 1000)
    jerb.job(name="flow")(lambda: body()).delay()
    with pytest.raises(JerbError, match=message):
        jerb.drain()


@pytest.mark.parametrize("crash_in", [None, "insert", "emptied"])
def test_jobs_and_events_of_a_step_are_stored_once_without_a_database(jerb, monkeypatch, crash_in):
    ran, flaky = [], fails(1)
    child = jerb.job(name="child", priority=1)(lambda n: ran.append(n) or n)

    def enqueue():
        first = child.delay(1)
        jerb.emit("sent", first.id)
        flaky()
        return [first, child.using(after=first).delay(2)]

    @jerb.job(backoff=0)
    def flow():
        children = current_job.step("enqueue", enqueue)
        return current_job.wait_for("sent") == children[0].id, current_job.wait_for(children)

    def crash(*args):
        monkeypatch.undo()
        raise OSError("The process dies here.")

    if crash_in:
        monkeypatch.setattr(f"flask_jerb.steps.deliveries.{crash_in}", crash)
    job = flow.delay()
    jerb.drain(raise_errors=False)
    assert job.refresh().result == (True, [1, 2]) and ran == [1, 2]
    assert len(job.errors) == 1 + bool(crash_in) and len(jerb.jobs()) == 3


@on_sqlite
def test_an_error_in_recording_cannot_be_handled_as_the_steps_own(jerb, monkeypatch):
    handled = []

    @jerb.job(retries=0)
    def flow():
        monkeypatch.setattr(jerb.store, "append_entries", lambda *args: 1 / 0)
        try:
            current_job.step("charge", int)
        except Exception:
            handled.append("refund")
        except BaseException:
            return "swallowed"

    job = flow.delay()
    with pytest.raises(ZeroDivisionError):
        jerb.drain()
    assert job.refresh().status == "failed" and not handled


@on_sqlite
def test_a_cancelled_job_records_no_more_steps(jerb):
    went_on = []

    @jerb.job
    def flow():
        current_job.step("a", int)
        current_job.step("b", jerb.cancel, current_job.id)
        went_on.append(True)

    job = flow.delay()
    jerb.drain()
    assert job.refresh().status == "cancelled" and [step.name for step in job.steps] == ["a"]
    assert not went_on


@on_sqlite
def test_an_enqueue_outside_steps_is_warned_of(jerb, caplog):
    child = jerb.job(name="child")(lambda: None)
    jerb.job(name="careful")(lambda: current_job.step("a", child.delay) and None).delay()
    jerb.job(name="plain")(lambda: child.delay() and None).delay()
    jerb.job(name="careless")(lambda: child.delay() and current_job.step("a", int)).delay()
    jerb.drain()
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert warning.startswith("careless has steps, and made an enqueue outside them")


@on_sqlite
def test_async_steps_are_awaited_and_replayed(jerb):
    calls = []

    async def fetch(n: int) -> Payment:
        await asyncio.sleep(0)
        calls.append(current_job.step_key)
        return Payment("p", (n,))

    @jerb.job
    async def flow():
        first = await current_job.step("a", fetch, 1)
        second = await current_job.step("b", lambda: asyncio.sleep(0, 2))
        try:
            async with asyncio.timeout(0.01):
                await current_job.step("slow", lambda: calls.append("slow") or asyncio.sleep(60))
        except TimeoutError:
            third = current_job.step("c", int, "3")
        current_job.sleep("nap", 60)
        return [first.items[0], second, third, current_job.wait_for("go")]

    job = flow.delay()
    jerb.drain(advance=60)
    jerb.emit("go", 4)
    jerb.drain()
    assert job.refresh().result == [1, 2, 3, 4] and len(calls) == 2 and calls[0]


@on_sqlite
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_async_steps_run_one_at_a_time(jerb):
    @jerb.job
    async def flow(count):
        steps = [current_job.step("a", asyncio.sleep, 0) for _ in range(count)]
        steps[0].close()

    jobs = flow.delay(1), flow.delay(2)
    jerb.drain(raise_errors=False)
    assert "never awaited" in jobs[0].refresh().reason
    assert "one at a time" in jobs[1].refresh().reason
    gc.collect()
