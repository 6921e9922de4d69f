"""Compares ``Cron`` with simple references that check every quarter of an hour, or every day."""

from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flask_jerb.errors import ConfigError
from flask_jerb.schedules.cron import Cron

QUARTER = timedelta(minutes=15)
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)

# A UTC day on which each zone's clocks changed. The days are past, as future rules can change.
CHANGES = [
    ("America/New_York", "2024-11-03"),
    ("America/New_York", "2024-03-10"),
    ("Europe/Berlin", "2024-10-27"),
    ("Europe/Dublin", "2024-03-31"),
    ("Australia/Lord_Howe", "2024-04-06"),  # by half an hour
    ("Australia/Lord_Howe", "2024-10-05"),
    ("America/Havana", "2024-03-10"),  # at midnight
    ("America/Havana", "2024-11-03"),
    ("America/Santiago", "2024-04-07"),  # back into the day before
    ("Antarctica/Troll", "2024-10-27"),  # by two hours
    ("Pacific/Apia", "2011-12-30"),  # by a whole day
]


def listed(values):
    return st.sets(st.sampled_from(values), min_size=1, max_size=3).map(
        lambda chosen: (",".join(map(str, sorted(chosen))), chosen)
    )


def stepped(low, high, steps):
    return st.sampled_from([(f"*/{n}", set(range(low, high + 1, n))) for n in steps])


def ranged(low, high):
    bounds = st.lists(st.integers(low, high), min_size=2, max_size=2).map(sorted)
    return bounds.map(lambda ends: (f"{ends[0]}-{ends[1]}", set(range(ends[0], ends[1] + 1))))


def watch_the_clock(zone, start, end, minute, hour):
    """Every slot from ``start`` to ``end``, by the documented rule."""
    every_hour = len(hour[1]) == 24
    repeats = every_hour or "/" in minute[0]

    def matches(wall):
        return wall.minute in minute[1] and wall.hour in hour[1]

    found, now = [], start
    highest = (start - QUARTER).astimezone(zone).replace(tzinfo=None)
    while now < end:
        wall = now.astimezone(zone).replace(tzinfo=None)
        skipped = [highest + QUARTER * n for n in range(1, (wall - highest) // QUARTER)]
        shown = matches(wall) and (wall > highest or repeats)
        if shown or (not every_hour and any(map(matches, skipped))):
            found.append(now.timestamp())
        highest, now = max(highest, wall), now + QUARTER
    return found


@pytest.mark.parametrize(("name", "day"), CHANGES)
@settings(seeded, max_examples=12)
@given(
    minute=listed([0, 15, 30, 45]) | stepped(0, 59, [15, 30]),
    hour=listed([0, 1, 2, 3, 23]) | stepped(0, 23, [1, 2]) | ranged(0, 4),
)
def test_slots_across_a_clock_change(name, day, minute, hour):
    zone, midnight = ZoneInfo(name), datetime.fromisoformat(day).replace(tzinfo=UTC)
    quarters = [midnight + QUARTER * n for n in range(97)]
    offset = midnight.astimezone(zone).utcoffset()
    change = next(now for now in quarters if now.astimezone(zone).utcoffset() != offset)
    start, end = change - timedelta(hours=30), change + timedelta(hours=30)
    expected = watch_the_clock(zone, start, end, minute, hour)
    cron = Cron(f"{minute[0]} {hour[0]} * * *", name)

    for quarter in range(-9, 10):
        for nudge in (0, 420.5):
            now = change + QUARTER * quarter + timedelta(seconds=nudge)
            stamp = now.timestamp()
            assert cron.next_after(now).timestamp() == min(s for s in expected if s > stamp)
            assert cron.previous_before(now).timestamp() == max(s for s in expected if s < stamp)
    near = timedelta(hours=3)
    assert [slot.timestamp() for slot in cron.latest(change - near, change + near, 99)] == [
        s for s in expected if (change - near).timestamp() < s <= (change + near).timestamp()
    ]


@pytest.mark.parametrize("step", [1, 2, 5, 7, 24])
def test_every_range_of_hours(step):
    midnight = datetime(2027, 1, 1, tzinfo=UTC)
    for first in (0, 1, 9, 22, 23):
        for last in range(24):
            hours = [(first + n) % 24 for n in range(0, (last - first) % 24 + 1, step)]
            cron = Cron(f"30 {first}-{last}/{step} * * *")
            found = cron.latest(midnight, midnight + timedelta(days=1), 24)
            assert [slot.hour for slot in found] == sorted(hours), cron.expression


def last_day(day):
    return monthrange(day.year, day.month)[1]


def nearest_working_day(day, wanted):
    working = [n for n in range(1, last_day(day) + 1) if day.replace(day=n).weekday() < 5]
    return min(working, key=lambda n: abs(n - min(wanted, last_day(day))))


DAYS = st.one_of(
    st.just(("*", lambda day: True)),
    (listed([1, 13, 28, 29, 30, 31]) | ranged(1, 28) | stepped(1, 31, [2, 10])).map(
        lambda field: (field[0], lambda day: day.day in field[1])
    ),
    st.just(("L", lambda day: day.day == last_day(day))),
    st.sampled_from([3, 29]).map(lambda n: (f"L-{n}", lambda day: day.day == last_day(day) - n)),
    st.just(("1,15W", lambda day: day.day in (1, nearest_working_day(day, 15)))),
    st.sampled_from([("1W", 1), ("15W", 15), ("LW", 31)]).map(
        lambda w: (w[0], lambda day: day.day == nearest_working_day(day, w[1]))
    ),
)
# Each gives its text, its weekday numbers, and a test for the week of the month.
WEEKDAYS = st.one_of(
    st.just(("*", range(8), lambda day: True)),
    (listed(range(1, 8)) | ranged(1, 7)).map(lambda field: (*field, lambda day: True)),
    st.tuples(st.integers(1, 7), st.integers(1, 5)).map(
        lambda n: (f"{n[0]}#{n[1]}", {n[0]}, lambda day: (day.day + 6) // 7 == n[1])
    ),
    st.integers(1, 7).map(lambda n: (f"{n}L", {n}, lambda day: day.day + 7 > last_day(day))),
)


@settings(seeded, max_examples=200)
@given(
    DAYS,
    stepped(1, 12, [1, 1, 3]) | listed([2, 4, 12]),
    WEEKDAYS,
    st.sampled_from(["crontab", "quartz"]),
)
def test_days_in_both_dialects(day_field, month, weekday_field, dialect):
    (day_text, on_day), (weekday_text, numbers, in_week) = day_field, weekday_field
    either = dialect == "crontab" and "*" not in day_text + weekday_text

    def matches(day):
        number = day.isoweekday() if dialect == "crontab" else day.isoweekday() % 7 + 1
        tests = on_day(day), number in numbers and in_week(day)
        return any(tests) if either else all(tests)

    year = [date(2028, 1, 1) + timedelta(n) for n in range(366)]
    expected = [day for day in year if day.month in month[1] and matches(day)]
    expression = f"0 0 9 {day_text} {month[0]} {weekday_text} 2028"
    if not expected:
        with pytest.raises(ConfigError, match="never fires"):
            Cron(expression, dialect=dialect)
        return
    cron = Cron(expression, dialect=dialect)
    moment, end = datetime(2027, 6, 1, tzinfo=UTC), datetime(2030, 1, 1, tzinfo=UTC)
    assert [slot.date() for slot in cron.latest(moment, end, 20)] == expected[-20:]
    for day in expected[:20]:
        moment = cron.next_after(moment)
        assert moment.date() == day
    assert cron.describe().startswith("At 09:00")
