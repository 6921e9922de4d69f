"""A batch remembers how its removed members ended."""

from contextlib import suppress
from itertools import count

import pytest

from flask_jerb import StoreUnavailable


@pytest.fixture
def divide(jerb):
    return jerb.job(name="divide", retries=0, unique=True)(lambda n: 1 / n)


def counts(batch):
    return {status: total for status, total in batch.counts().items() if total}


def cut_short(store, monkeypatch, writes):
    """Let so many writes through, as if the process then died."""
    exchange, made = store.exchange, count()

    def dying(*arguments):
        if next(made) >= writes:
            raise StoreUnavailable("cut short")
        return exchange(*arguments)

    monkeypatch.setattr(store, "exchange", dying)


@pytest.mark.parametrize("writes", range(3))
def test_a_removal_that_is_cut_short_counts_the_member_once(jerb, divide, monkeypatch, writes):
    with jerb.batch() as batch:
        batch.add(divide, 0)
        batch.add(divide, 1)
    jerb.drain(raise_errors=False)
    with monkeypatch.context() as patch, suppress(StoreUnavailable):
        cut_short(jerb.store, patch, writes)
        jerb.cleanup(0, status="failed")
    assert counts(batch) == {"succeeded": 1, "cancelled" if writes == 2 else "failed": 1}
    jerb.cleanup(0, status="failed")
    assert counts(batch) == {"succeeded": 1, "cancelled": 1}
    assert divide.using(after=batch).delay(2).status == "cancelled"
    assert divide.using(after_finished=batch).delay(2).status == "ready"


def test_a_member_that_escaped_removal_and_succeeded_is_not_lost(jerb, monkeypatch):
    work = jerb.job(name="work")(lambda: None)
    with jerb.batch() as batch:
        escaped, _ = batch.add(work), batch.add(work)
    jerb.cancel(escaped.id)
    jerb.drain()
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        cut_short(jerb.store, patch, 1)
        jerb.cleanup(0, status="cancelled")
    jerb.run_now(escaped.id)
    jerb.drain()
    assert jerb.delete(escaped.id)
    assert counts(batch) == {"succeeded": 2}


def test_losses_add_up(jerb, divide):
    with jerb.batch() as batch:
        members = [batch.add(divide, n) for n in range(1, 5)]
    for member in members[:3]:
        jerb.delete(member.id)
    assert counts(batch) == {"ready": 1, "cancelled": 3}


@pytest.mark.parametrize("status", ["cancelled", "succeeded"])
def test_a_member_ends_as_the_removed_twin_that_absorbed_it(jerb, divide, status):
    twin = divide.delay(1)
    with jerb.batch() as batch:
        batch.add(divide, 1)
        batch.add(divide, 1)
    if status == "succeeded":
        jerb.drain()
    jerb.delete(twin.id)
    assert (batch.status, counts(batch)) == (status, {status: 2})
    assert len(jerb.store.read_cells([f"twin:{twin.id}"])) == 2
    jerb.cleanup(0)
    assert jerb.store.read_cells([f"twin:{twin.id}"]) == []
