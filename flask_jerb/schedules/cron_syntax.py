"""Reads a cron expression, in any dialect, into the values that each field allows.

croniter expands the ranges and steps. Each item is checked here first, because croniter's errors
do not name the field, and because it accepts ``R``, a random value on which workers would disagree.
Weekdays depend on the dialect, and years go beyond croniter's, so those two are expanded here.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from ..config.parsing import nearest, wrong
from ..errors import ConfigError

DIALECTS = ("crontab", "quartz", "spring")
MAX_LENGTH = 1000
FIRST_YEAR, LAST_YEAR = 1970, 2199

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY"),
    *("AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_SPAN = re.compile(r"(?:\*|(\w+)(?:-(\w+))?|(?=/))(?:/(\d+))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(\w+)#([1-5])|(\w+)L|L(\d)", re.ASCII)
_LAST_DAY = re.compile(r"L(?:-([012]?[0-9]|30))?(W?)")
#: Values of ``Weekday.nth`` that mean, for example, every Friday and the last Friday of the month.
EVERY, LAST = 0, -1


class Day(NamedTuple):
    """A day of the month."""

    #: From 1 to 31, or counted from the end: 0 is the last day, and -1 is the one before it.
    number: int
    #: Whether the day was written with ``W``, which means the nearest day from Monday to Friday.
    nearest_weekday: bool = False

    @property
    def is_plain(self) -> bool:
        return self.number > 0 and not self.nearest_weekday


class Weekday(NamedTuple):
    #: Sunday is 0.
    number: int
    #: Which occurrence of the weekday in the month is meant: 1 to 5, ``EVERY`` or ``LAST``.
    nth: int = EVERY


ALL_DAYS = tuple(map(Day, range(1, 32)))
ALL_WEEKDAYS = tuple(map(Weekday, range(7)))


class Fields(NamedTuple):
    """The values that each field allows. They are sorted, so that dialects can be compared."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[Day, ...]
    months: tuple[int, ...]
    weekdays: tuple[Weekday, ...]
    #: This is empty if the expression allows every year.
    years: tuple[int, ...]
    #: Whether a date only has to match one of ``days`` and ``weekdays``, instead of both.
    either_day: bool
    #: Whether the minutes were written with ``*`` or a step, and not as particular times.
    minutes_repeat: bool


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        if text.isascii() and text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        for number, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.startswith(text):
                return number
        names = f" or {self.names[0][:3]} to {self.names[-1][:3]}" if self.names else ""
        raise wrong(f"the {self.name}", f"{self.low} to {self.high}{names}", text)

    def span(self, item: str) -> tuple[int | None, int | None, int | None]:
        """Return the first value, last value and step of a list item, or None where absent."""
        if not (match := _SPAN.fullmatch(item)):
            raise wrong(f"the {self.name}", "a value, a range (a-b) or a step (*/n)", item)
        first, last = (self.number(text) if text else None for text in match.group(1, 2))
        step = int(match[3]) if match[3] else None
        size = self.high - self.low + 1
        if step is not None and not 1 <= step <= size:
            raise wrong(f"a step in the {self.name}", f"1 to {size}", step)
        return first, last, step


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, MONTHS)
_YEAR = _Field("year", FIRST_YEAR, LAST_YEAR)
_CRONITER_ORDER = (_MINUTE, _HOUR, _DAY, _MONTH, "weekday", _SECOND)


def normalise(expression: object) -> str:
    """Return the expression with uniform letter case and spacing."""
    if not isinstance(expression, str) or len(expression) > MAX_LENGTH:
        raise wrong("A cron expression", f"text of at most {MAX_LENGTH} characters", expression)
    # A space before "/5" stays, because in Quartz that is a field of its own.
    text = re.sub(r" ?([,#-]) ?| ?(/) ", r"\1\2", " ".join(expression.split()))
    return text.lower() if text.startswith("@") else text.upper()


def split(expression: str) -> list[str]:
    """Return the five, six or seven fields of a normalised expression."""
    if expression.startswith("@every"):
        raise ConfigError("there is no @every. Use a step: */5 * * * * is every 5 minutes.")
    if (shorthand := f"@{expression.lower()}") in _ALIASES:
        raise ConfigError(f"a shorthand starts with @. Did you mean {shorthand!r}?")
    if expression.startswith("@") and expression not in _ALIASES:
        raise ConfigError(f"there is no such shorthand. {nearest(expression, _ALIASES)}")
    parts = _ALIASES.get(expression, expression).split()
    if not 5 <= len(parts) <= 7:
        raise ConfigError(
            f"it has {len(parts)} field{'s' * (len(parts) != 1)}. Give five (minute, hour, day, "
            "month, weekday), six (seconds first) or seven (the year last), with spaces between."
        )
    return parts


def read(parts: list[str], dialect: str) -> Fields:
    """Parse the fields by the rules of one dialect."""
    second, minute, hour, day, month, weekday, year = (
        ["0", *parts, "*"] if len(parts) == 5 else [*parts, "*"][:7]
    )
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    # In crontab(5), a date may match either the day or the weekday, unless one starts with *.
    either_day = dialect == "crontab" and not (day[0] in "*/" or weekday[0] in "*/")
    days, weekdays = _read_days(day), _read_weekdays(weekday, dialect)
    if either_day and (days == ALL_DAYS or weekdays == ALL_WEEKDAYS):
        days, weekdays, either_day = ALL_DAYS, ALL_WEEKDAYS, False
    return Fields(
        _expand(_SECOND, second),
        _expand(_MINUTE, minute),
        _expand(_HOUR, hour),
        days,
        _expand(_MONTH, month),
        weekdays,
        () if year == "*" else _read_years(year),
        either_day,
        minutes_repeat="*" in minute or "/" in minute,
    )


# Thousands of different expressions are usually made of the same few fields.
@lru_cache(maxsize=1024)
def _expand(field: _Field, text: str) -> tuple[int, ...]:
    """Return the values of a list of numbers, names, ranges and steps."""
    from croniter import croniter  # type: ignore[import-untyped]

    items = []
    for first, last, step in map(field.span, text.split(",")):
        if first is not None and first == last:
            items.append(str(first))  # croniter would read 9-9 as the whole day.
        else:
            span = "*" if first is None else str(first) if last is None else f"{first}-{last}"
            items.append(f"{span}/{step}" if step else span)
    line = " ".join(",".join(items) if other is field else "*" for other in _CRONITER_ORDER)
    values = croniter.expand(line)[0][_CRONITER_ORDER.index(field)]
    return tuple(range(field.low, field.high + 1) if "*" in values else values)


def _read_years(text: str) -> tuple[int, ...]:
    years: set[int] = set()
    for item in text.split(","):
        first, last, step = _YEAR.span(item)
        start = first or FIRST_YEAR
        end = last or (LAST_YEAR if step or not first else start)
        if end < start:
            raise wrong("a range of years", "in ascending order", item)
        years.update(range(start, end + 1, step or 1))
    return tuple(sorted(years))


def _read_days(text: str) -> tuple[Day, ...]:
    days: set[Day] = set()
    for item in text.split(","):
        if match := _LAST_DAY.fullmatch(item):
            days.add(Day(-int(match[1] or 0), bool(match[2])))
        elif item.startswith("L"):
            raise wrong("the last day of the month", "L, LW, or L-1 to L-30", item)
        elif item.endswith("W"):
            days.add(Day(_DAY.number(item[:-1]), nearest_weekday=True))
        else:
            days.update(map(Day, _expand(_DAY, item)))
    return ALL_DAYS if days.issuperset(ALL_DAYS) else tuple(sorted(days))


def _read_weekdays(text: str, dialect: str) -> tuple[Weekday, ...]:
    field = _Field("weekday", 1 if dialect == "quartz" else 0, 7, WEEKDAYS)
    # A range such as */2 covers a week, which starts on Monday in Spring and otherwise on Sunday.
    week_start = 1 if dialect == "spring" else 0
    weekdays: set[Weekday] = set()
    for item in text.split(","):
        if match := _NTH_WEEKDAY.fullmatch(item):
            day = (field.number(match[1] or match[3] or match[4]) - field.low) % 7
            weekdays.add(Weekday(day, int(match[2] or LAST)))
            continue
        first, last, step = field.span("SAT" if item == "L" else item)
        start = week_start if first is None else first - field.low
        if last is not None:
            end = last - field.low
        else:
            end = max(start, week_start + 6) if step or first is None else start
        days = range(start, end + (8 if end < start else 1), step or 1)
        weekdays.update(Weekday(day % 7) for day in days)
    return ALL_WEEKDAYS if weekdays.issuperset(ALL_WEEKDAYS) else tuple(sorted(weekdays))
