"""Intervals, and the start, end and jitter of any schedule."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from flask import Flask

from flask_jerb import ConfigError, Jerb
from flask_jerb.stores import cells

from .conftest import times

HOUR = timedelta(hours=1)


def skip(app, seconds):
    app.extensions["jerb"].clock.skipped += seconds


def slots(jobs):
    return [job.slot for job in jobs]


def test_an_interval_keeps_its_rhythm_across_a_deploy_and_an_outage(app, jerb):
    jerb.every("63m", name="poll")(lambda: None)
    assert jerb.tick() == []
    (info,) = jerb.schedules()
    first, step = info.next_at, timedelta(minutes=63)
    assert (info.every, info.description) == (step, "Every 63 minutes")
    skip(app, 62 * 60)
    assert jerb.tick() == []
    later = Flask("later")
    later.config.update(app.config)
    deployed = Jerb(later)
    deployed.every(step, name="poll", jitter=600, catch_up=2)(lambda: None)
    for each in (app, later):
        each.extensions["jerb"].clock.skipped = 64 * 60
    assert slots(deployed.tick() + jerb.tick()) == [first]
    skip(later, 10 * 63 * 60)
    assert slots(deployed.tick()) == [first + 9 * step, first + 10 * step]
    deployed.store.close()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("microsecond", [250_000, 400, 0])
def test_workers_that_compute_the_start_from_the_clock_fire_once(release, clock, microsecond):
    def start_worker():
        jerb = release()
        start = datetime.fromtimestamp(clock.now + 60, UTC).replace(microsecond=microsecond)
        jerb.every(HOUR, name="poll", start=start)(lambda: None)
        assert jerb.tick() == []
        clock.skip(5)
        return jerb

    def run(workers, hours):
        jobs = []
        for _ in range(hours * 3):
            clock.skip(minutes=20)
            jobs += [job for jerb in workers for job in jerb.tick()]
        return times(jobs)

    # A start in whole seconds may have been changed on purpose, so it moves the slots.
    before, after = (30, 30) if microsecond else (40, 45)
    workers = [start_worker() for _ in range(3)]
    assert run(workers, 3) == [f"{hour}:01:{before}" for hour in (12, 13, 14)]
    assert run([start_worker()], 2) == [f"{hour}:01:{after}" for hour in (15, 16)]


@pytest.mark.parametrize("when", [HOUR, "0 * * * *"])
def test_a_schedule_fires_from_its_start_to_its_end_with_jitter(app, jerb, when):
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + 5 * HOUR
    poll = jerb.job(name="poll")(lambda: None)
    jerb.schedule("a", when, poll, start=start, end=start + 2 * HOUR, jitter=900, catch_up=None)
    assert jerb.schedules()[0].next_at == start
    skip(app, (start - datetime.now(UTC)).total_seconds())
    jobs = jerb.tick()
    assert slots(jobs) == [start]
    skip(app, 86400)
    jobs += jerb.tick()
    assert slots(jobs) == [start, start + HOUR, start + 2 * HOUR]
    delays = [(job.refresh().due_at - job.slot).total_seconds() for job in jobs]
    assert 0 < delays[0] <= 900
    assert 0 < delays[1] <= 900
    assert delays[2] == 0
    assert jerb.schedules()[0].next_at is None
    # Release 0.1 fires only what it finds under "definition".
    assert "definition" not in json.loads(cells.read(jerb.store, cells.SCHEDULES, "a"))
    assert jerb.unschedule("a")
    assert jerb.schedules() == []


def test_the_settings_take_text_and_the_command_line_shows_it(app):
    entry = {"job": "poll", "every": "90m", "jitter": "30s", "timezone": "Asia/Tokyo"}
    app.config["JERB_SCHEDULES"] = {"a": entry | {"start": "2100-01-01 09:00", "end": "2100-01-31"}}
    Jerb(app).job(name="poll")(lambda: None)
    output = app.test_cli_runner().invoke(args=["jerb", "schedules", "--json"]).output
    (shown,) = json.loads(output)
    assert (shown["every"], shown["jitter"], shown["next_at"]) == (5400, 30, shown["start"])
    assert shown["description"] == (
        "Every 90 minutes, from 2100-01-01 00:00Z, until 2100-01-31 14:59Z, up to 30 seconds later"
    )


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("source", ["code", "config", "stored"])
def test_an_interval_is_read_and_shown_in_its_zone(app, source):
    options = {"timezone": "asia/tokyo", "start": "2100-01-01 09:00", "end": date(2100, 1, 31)}
    if source == "config":
        app.config["JERB_SCHEDULES"] = {"poll": {"job": "poll", "every": "1h", **options}}
    jerb = Jerb(app)
    app.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")
    poll = jerb.job(name="poll")(lambda: None)
    if source == "code":
        jerb.every(HOUR, **options)(poll)
    elif source == "stored":
        jerb.schedule("poll", HOUR, poll, **options)

    (info,) = jerb.schedules()
    assert (info.source, info.timezone) == (source, "Asia/Tokyo")
    assert info.next_at == datetime(2100, 1, 1, tzinfo=UTC)
    assert info.end == datetime(2100, 1, 31, 14, 59, 59, tzinfo=UTC)
    assert "(Asia/Tokyo)" in app.test_cli_runner().invoke(args=["jerb", "schedules"]).output
    assert '"Asia/Tokyo"' in app.test_client().get("/jerb/api/schedules").text
    page = app.test_client().get("/jerb/schedules").text
    assert "Asia/Tokyo" in page
    assert "1 Jan 2100, 09:00 JST" in page


def test_a_new_zone_does_not_move_the_slots_of_an_interval(app, jerb):
    poll = jerb.job(name="poll")(lambda: None)
    jerb.schedule("a", HOUR, poll)
    (before,) = jerb.schedules()
    skip(app, 600)
    jerb.schedule("a", HOUR, poll, timezone="Asia/Tokyo")
    (after,) = jerb.schedules()
    assert (after.timezone, after.next_at) == ("Asia/Tokyo", before.next_at)


@pytest.mark.parametrize(("decorator", "when"), [("every", 60), ("cron", "* * * * *")])
def test_both_decorators_take_every_option_of_a_schedule(plain_app, clock, decorator, when):
    jerb = Jerb(plain_app)

    @getattr(jerb, decorator)(
        when,
        args=[1],
        kwargs={"b": 2},
        timezone="Asia/Tokyo",
        catch_up=2,
        start="2030-01-07 21:01",
        end="2030-01-07 21:03",
        jitter=5,
        schedule_name="sums",
        queue="slow",
        meta={"by": "schedule"},
        unique_key="sum",
    )
    @jerb.job
    def add(a, b):
        return a + b

    jerb.tick()
    clock.skip(minutes=10)
    # The second of the two slots is a duplicate of the first.
    jerb.tick()
    (job,) = jerb.jobs()
    assert (times([job]), job.queue, job.meta) == (["12:02:00"], "slow", {"by": "schedule"})
    assert job.wait(1) == 3


@pytest.mark.parametrize(
    ("interval", "options", "message"),
    [
        (timedelta(0), {}, "interval must be a duration of more than 0"),
        (0.001, {}, "at least 0.1 seconds"),
        (60, {"start": date(2100, 1, 2), "end": date(2100, 1, 1)}, "is before its start"),
        (60, {"start": datetime(2100, 1, 1)}, "start must be a datetime with a time zone"),
        (60, {"end": "soon"}, "end must be"),
        (60, {"jitter": -1}, "jitter must be"),
        (60, {"timezone": "Asia/Tokio"}, "Did you mean 'Asia/Tokyo'"),
        (60, {"dialect": "quartz"}, "this is an interval"),
    ],
)
def test_bad_timing_is_refused(interval, options, message):
    with pytest.raises(ConfigError, match=message):
        Jerb().every(interval, **options)
