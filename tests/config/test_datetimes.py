"""Datetimes that stand for a point in time, and pytz's zones."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytz

from flask_jerb import ConfigError, current_job

pytestmark = pytest.mark.stores("sqlite")

TOKYO = pytz.timezone("Asia/Tokyo")
NINE = datetime(2035, 1, 3, 9, 0)
MEAN_TIME = NINE.replace(tzinfo=TOKYO)
ADVICE = r"\+0919.*local mean time.*ZoneInfo\('Asia/Tokyo'\).*localize"


@pytest.fixture
def work(jerb):
    return jerb.job(name="work")(lambda: None)


@pytest.mark.parametrize(
    "use",
    [
        lambda jerb, work: work.delay_at(MEAN_TIME),
        lambda jerb, work: work.using(priority=1).delay_at(MEAN_TIME),
        lambda jerb, work: jerb.remote("other").delay_at(MEAN_TIME),
        lambda jerb, work: jerb.cron("@daily", start=MEAN_TIME),
        lambda jerb, work: jerb.every(60, end=MEAN_TIME),
        lambda jerb, work: jerb.schedule("a", 60, work, start=MEAN_TIME),
        lambda jerb, work: jerb.jobs(since=MEAN_TIME),
        lambda jerb, work: jerb.jobs(until=MEAN_TIME),
    ],
)
def test_a_local_mean_time_is_refused(jerb, work, use):
    with pytest.raises(ConfigError, match=ADVICE):
        use(jerb, work)
    assert (jerb.jobs(), jerb.schedules()) == ([], [])


def test_a_local_mean_time_is_refused_in_the_settings(app, jerb):
    app.config["JERB_SCHEDULES"] = {"a": {"job": "work", "every": 60, "start": MEAN_TIME}}
    with pytest.raises(ConfigError, match=ADVICE):
        jerb.init_app(app)


@pytest.mark.parametrize(
    "wait",
    [
        lambda until: current_job.sleep("nap", until),
        lambda until: current_job.wait_for("paid", timeout=until),
    ],
)
def test_an_argument_keeps_its_local_mean_time_and_a_job_cannot_wait_for_it(jerb, wait):
    received = []

    @jerb.job
    def remind(until):
        received.append(until)
        wait(until)

    remind.delay(MEAN_TIME)
    with pytest.raises(ConfigError, match="local mean time"):
        jerb.drain()
    assert received == [MEAN_TIME]


def test_a_zone_that_begins_without_any_local_time_is_refused(work):
    with pytest.raises(ConfigError, match="America/Iqaluit"):
        work.delay_at(NINE.replace(tzinfo=pytz.timezone("America/Iqaluit")))


@pytest.mark.parametrize(
    ("when", "hour"),
    [
        (NINE.replace(tzinfo=ZoneInfo("Asia/Tokyo")), 0),
        (TOKYO.localize(NINE), 0),
        (NINE.replace(tzinfo=pytz.utc), 9),
        (NINE.replace(tzinfo=pytz.FixedOffset(120)), 7),
        # A sum keeps the summer's offset, and so means that this much time has elapsed.
        (pytz.timezone("Europe/Berlin").localize(NINE - timedelta(180)) + timedelta(180), 7),
    ],
)
def test_other_times_are_taken_as_they_are(work, when, hour):
    assert work.delay_at(when).due_at == NINE.replace(hour=hour, tzinfo=UTC)


def test_a_filter_takes_a_naive_time_and_one_from_the_age_of_local_mean_time(jerb, work):
    job = work.delay()
    assert jerb.jobs(since=datetime(1800, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))) == [job]
    assert jerb.jobs(since=job.due_at.replace(tzinfo=None) - timedelta(seconds=1)) == [job]
    assert jerb.jobs(since=job.due_at.replace(tzinfo=None) + timedelta(seconds=1)) == []


def test_a_pytz_zone_as_timezone_stands_for_its_name(jerb, work):
    jerb.schedule("a", "0 9 * * *", work, timezone=TOKYO, start=NINE.date())
    (info,) = jerb.schedules()
    assert (info.timezone, info.next_at) == ("Asia/Tokyo", TOKYO.localize(NINE))
