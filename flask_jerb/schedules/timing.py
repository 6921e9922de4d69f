"""When a schedule fires: by a cron expression or at an interval, between a start and an end."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..config.parsing import read_datetime, read_seconds, wrong
from ..errors import ConfigError
from .cron import Cron, read_zone

#: The shortest interval, in seconds. A round of firing takes several writes to the store.
MIN_INTERVAL = 0.1
_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000))

cached_cron = lru_cache(maxsize=16384)(Cron)


@dataclass(frozen=True, slots=True)
class Timing:
    """The slots of a schedule. It has either ``cron`` or ``every``. Times are Unix seconds."""

    cron: Cron | None = None
    every: float | None = None
    start: float | None = None
    end: float | None = None
    #: The most seconds by which the job for a slot is delayed. The slots themselves do not move.
    jitter: float = 0.0
    #: The zone of the expression. An interval's slots do not depend on it, but are shown in it.
    timezone: str = "UTC"
    #: The time that an interval without a start counts from.
    origin: float = 0.0

    @property
    def key(self) -> str:
        """A text that changes whenever the slots move. It is part of the stored format."""
        if self.cron is None:
            return f"every {self.every}|{self.start or ''}"
        return f"{self.cron.expression}|{self.cron.timezone}|{self.cron.dialect or ''}"

    def start_in(self, key: str) -> float | None:
        """Return the start in another timing's key, if that has one and the same interval."""
        interval, _, start = key.partition("|")
        return float(start) if start and interval == f"every {self.every}" else None

    @property
    def is_plain_cron(self) -> bool:
        return self == Timing(self.cron, timezone=self.timezone)

    def next_after(self, after: float) -> float | None:
        """Return the first slot after a time, or ``None`` if the schedule has ended by then."""
        after = self._not_before_start(after)
        if self.cron is None:
            slot: float | None = self._slot(self._number(after) + 1)
        else:
            slot = _next_cron_slot(self.cron, int(after))
        return None if slot is None or (self.end is not None and slot > self.end) else slot

    def first_of_latest(self, after: float, until: float, count: int) -> float:
        """Return the oldest of the latest ``count`` slots in a period that has at least one."""
        after = self._not_before_start(after)
        until = until if self.end is None else min(until, self.end)
        if self.cron is None:
            return self._slot(max(self._number(after) + 1, self._number(until) - count + 1))
        return self.cron.latest(to_utc(after), to_utc(until), count)[0].timestamp()

    def describe(self) -> str:
        """Return the timing in English. The time zone is not mentioned."""
        parts = [self.cron.describe() if self.cron else f"Every {_in_words(self.every or 0)}"]
        for word, limit in (("from", self.start), ("until", self.end)):
            if limit is not None:
                parts.append(f"{word} {to_utc(limit):%Y-%m-%d %H:%M}Z")
        if self.jitter:
            parts.append(f"up to {_in_words(self.jitter)} later")
        return ", ".join(parts)

    def _not_before_start(self, after: float) -> float:
        return after if self.start is None else max(after, self.start - 0.001)

    # An interval is computed in whole milliseconds, so that rounding cannot make its slots drift.

    def _number(self, at: float) -> int:
        """Return the number of the last slot up to a time. The slot at the origin has number 0."""
        return (_ms(at) - self._origin_ms()) // _ms(self.every or 0)

    def _slot(self, number: int) -> float:
        return (self._origin_ms() + number * _ms(self.every or 0)) / 1000

    def _origin_ms(self) -> int:
        return _ms(self.origin if self.start is None else self.start)


def read_timing(
    when: object,
    timezone: object = "UTC",
    dialect: str | None = None,
    start: object = None,
    end: object = None,
    jitter: object = 0,
) -> Timing:
    """Check a schedule's timing as a user gave it.

    :param when: A cron expression, a ``Cron``, or an interval in seconds or as a timedelta.
    :param timezone: The zone of the expression, and of a start or an end that names no offset.
    """
    zone, cron, every = read_zone(timezone), None, None
    if isinstance(when, timedelta | int | float):
        every = read_interval(when)
        if dialect is not None:
            raise ConfigError("A dialect is for a cron expression, and this is an interval.")
    elif not isinstance(when, Cron):
        cron = Cron(when, zone, dialect)  # type: ignore[arg-type]
    elif (timezone, dialect) == ("UTC", None):
        cron, zone = when, ZoneInfo(when.timezone)
    else:
        raise ConfigError("Give the time zone and the dialect to Cron(...), not beside it.")
    first = _read_time(start, zone, time.min, "A schedule's start")
    last = _read_time(end, zone, time(23, 59, 59), "A schedule's end")
    if first is not None and last is not None and last < first:
        raise ConfigError(f"A schedule's end, {end}, is before its start, {start}.")
    delay = 0.0 if jitter is None else read_seconds(jitter, "A schedule's jitter")
    return Timing(cron, every, first, last, delay, zone.key)


def read_interval(value: object) -> float:
    seconds = read_seconds(value, "A schedule's interval", positive=True)
    if seconds < MIN_INTERVAL:
        raise wrong("A schedule's interval", f"at least {MIN_INTERVAL} seconds", value)
    return _ms(seconds) / 1000


def is_from_clock(start: float | None) -> bool:
    """Whether a start has a fraction of a second, as a time computed from ``now()`` does."""
    return start is not None and not start.is_integer()


def to_utc(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _read_time(given: object, zone: ZoneInfo, time_of_day: time, what: str) -> float | None:
    """Read an aware datetime, a date, or ISO 8601 text for a date or a time."""
    if (value := given) is None:
        return None
    if isinstance(given, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(given.strip())
            value = value if value.tzinfo else value.replace(tzinfo=zone)
            value = date.fromisoformat(given.strip())
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time_of_day, zone)
    if not isinstance(value, datetime):
        wanted = "a datetime with a time zone, a date, or text such as '2030-01-31 09:00'"
        raise wrong(what, wanted, given)
    value = read_datetime(value, what)
    if not 1971 <= value.year <= 9998:
        raise ConfigError(f"{what} must be in the years 1971 to 9998. For no limit, give None.")
    if 0 < value.microsecond < 1000:
        value = value.replace(microsecond=1000)  # `is_from_clock` must still see a fraction.
    return math.floor(value.timestamp() * 1000 + 0.001) / 1000


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _in_words(seconds: float) -> str:
    fitting = (unit for unit in _UNITS if _ms(seconds) % unit[1] == 0)
    name, size = next(fitting, _UNITS[-1])
    amount = _ms(seconds) / size
    return f"{amount:.12g} {name}{'s' * (amount != 1)}"


# Thousands of schedules usually share a few expressions and cursors, so caching saves most work.
@lru_cache(maxsize=16384)
def _next_cron_slot(cron: Cron, after: int) -> float | None:
    slot = cron.next_after(to_utc(after))
    return None if slot is None else slot.timestamp()
