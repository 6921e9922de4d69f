import math
import sys
from datetime import timedelta

import pytest

from flask_jerb.backoff import MAX_DELAY, default, delay_for, exponential, linear
from flask_jerb.errors import ConfigError


@pytest.mark.parametrize(("attempt", "least"), [(1, 15), (2, 16), (3, 31), (25, 24**4 + 15)])
def test_the_default_grows_with_jitter(attempt, least):
    delays = {delay_for(default, attempt) for _ in range(20)}
    assert len(delays) > 1
    assert all(least <= delay <= least * 1.1 for delay in delays)


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        (0, [0, 0, 0]),
        (timedelta(minutes=1), [60, 60, 60]),
        (exponential(), [1, 2, 4]),
        (exponential(10, 3, cap=60), [10, 30, 60]),
        (linear(timedelta(seconds=5), cap=12), [5, 10, 12]),
        (lambda attempt: timedelta(seconds=attempt), [1, 2, 3]),
    ],
)
def test_delays(backoff, delays):
    assert [delay_for(backoff, attempt) for attempt in (1, 2, 3)] == delays


def test_jitter_spreads_delays_at_the_cap():
    delays = {exponential(cap=100, jitter=0.5)(50) for _ in range(20)}
    assert len(delays) > 1
    assert all(50 <= delay <= 100 for delay in delays)


@pytest.mark.parametrize(
    "backoff", [default, exponential(), linear(86400), lambda n: 2**n, lambda n: math.inf, 1e9]
)
def test_delays_stay_capped(backoff, caplog):
    assert delay_for(backoff, 2000) == MAX_DELAY
    assert not caplog.records


@pytest.mark.parametrize(
    "backoff",
    [lambda n: 1 / 0, sys.exit, lambda: 1]
    + [lambda n, value=value: value for value in (math.nan, -1, None, "soon", True)],
)
def test_a_broken_backoff_is_logged_and_the_default_used(backoff, caplog):
    assert 15 <= delay_for(backoff, 1) <= 16.5
    assert [record.name for record in caplog.records] == ["flask_jerb"]


@pytest.mark.parametrize("wrong", [{"base": 0}, {"factor": 0.5}, {"cap": -1}, {"jitter": 2}])
def test_wrong_parameters_are_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        exponential(**wrong)
