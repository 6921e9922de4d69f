import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from flask_jerb.masking import MASK, Masker
from flask_jerb.monitoring import bulk, search, views
from tests.dashboard.shop import define_jobs, put_jobs

one_store = pytest.mark.stores("sqlite")


@dataclass
class Account:
    user: str
    password: str


@pytest.fixture
def state(app, jerb):
    return app.extensions["jerb"]


def detail(state, job):
    return views.detail(state, views.find(state, job.id))


def test_names_decide_what_is_secret():
    plain = {"author": "ada", "max_tokens": 5, "shipping": "post", "key": "a", "token": None}
    assert Masker().value(plain) == plain
    hidden = {"PIN": 1234, "apiKey": "a", "db_password": ["a"], "headers": [("Cookie", "a")]}
    assert Masker().value(hidden) == dict.fromkeys(hidden, MASK) | {"headers": [["Cookie", MASK]]}


@one_store
@pytest.mark.parametrize("secret", ["zq", "zq'\"\\ézq", "zq1\nzq2", b"zq\xffzq", "zq" * 2000])
def test_a_secret_argument_is_masked_in_errors_however_it_is_spelt_or_cut(jerb, state, secret):
    @jerb.job(retries=0)
    def leak(token):
        raise ValueError(f"{'-' * 100} {token} {token!r}")

    job = leak.delay(secret)
    jerb.drain(raise_errors=False)
    shown = detail(state, job)
    assert MASK in shown["errors"][0]["message"]
    assert "zq" not in json.dumps(shown)


@one_store
def test_any_argument_becomes_json_and_large_ones_are_cut(jerb, state):
    @jerb.job
    def take(account: Account, *rest, **more):
        pass

    odd = [date(2030, 1, 2), Decimal("1.10"), float("nan"), 2**70, {(1, 2): {3}}]
    job = take.delay(Account("ada", "s3cret"), odd, text="x" * 10**6, many=list(range(10**4)))
    shown = json.loads(json.dumps(detail(state, job), allow_nan=False))["arguments"]
    assert shown["account"] == {"$type": "Account", "user": "ada", "password": MASK}
    assert shown["rest[0]"] == ["2030-01-02", "1.10", "nan", str(2**70), {"[1, 2]": [3]}]
    assert shown["text"].endswith("x... (1,000,000 characters)")
    assert shown["many"][-1] == "... 9,900 more"
    assert views.summary(state, views.find(state, job.id))["arguments"] is None


@one_store
def test_positional_text_of_an_unknown_job_is_masked(state):
    (record,) = put_jobs(state, 1, "elsewhere", payload='[[7,"s3cret"],{"to":"ada"}]')
    assert views.summary(state, record)["arguments"] == {"0": 7, "1": MASK, "to": "ada"}


@one_store
def test_retrying_all_ends_even_though_the_jobs_fail_again(jerb, state, monkeypatch):
    monkeypatch.setattr(bulk, "TIME_LIMIT", 0)
    shop = define_jobs(jerb)
    put_jobs(state, 3, "boom", "failed", age=100)
    matching = search.read_filter(status="failed")
    first = bulk.run_with_time_limit(state, "retry", matching)
    state.clock.skipped += 10
    shop.boom.delay()
    assert (first.changed, jerb.drain(raise_errors=False)) == (3, 4)
    assert sum(step.changed for step in bulk.steps(state, "retry", matching, first.cursor)) == 0
