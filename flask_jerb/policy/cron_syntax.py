"""Reads a cron expression, in either dialect, into fields that have only one reading."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..errors import ConfigError
from ..parsing import nearest, show, wrong

DIALECTS = ("crontab", "quartz")
MAX_LENGTH = 1000

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY"),
    *("AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
_WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_SPAN = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(\w+)#([1-5])|(\w+)L|L(\d)", re.ASCII)
_SPECIAL_DAY = re.compile(r"LW?|([1-9]|[12][0-9]|3[01])W")


class Fields(NamedTuple):
    """Fields with numbers for names, and with weekdays counted from Sunday as 0."""

    second: str
    minute: str
    hour: str
    day: str
    month: str
    weekday: str
    year: str
    #: A date needs to match only one of ``day`` and ``weekday``.
    either_day: bool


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
        """The first value, last value and step of a list item, as far as it gives them."""
        if not (match := _SPAN.fullmatch(item)):
            raise wrong(f"the {self.name}", "a value, a range (a-b) or a step (*/n)", item)
        first, last = (self.number(text) if text else None for text in match.group(1, 2))
        step = int(match[3]) if match[3] else None
        size = self.high - self.low + 1
        if step is not None and not 1 <= step <= size:
            raise wrong(f"a step in the {self.name}", f"1 to {size}", step)
        return first, last, step

    def read(self, text: str) -> str:
        items = dict.fromkeys(self._item(item) for item in text.split(","))
        return "*" if "*" in items else ",".join(items)

    def _item(self, item: str) -> str:
        if self is _DAY and _SPECIAL_DAY.fullmatch(item):
            return item
        first, last, step = self.span(item)
        if first is not None and first == last:
            return str(first)  # croniter would read 9-9 as every hour.
        values = "*" if first is None else str(first) if last is None else f"{first}-{last}"
        return f"{values}/{step}" if step else values


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, _MONTHS)
_YEAR = _Field("year", 1970, 2099)
_WEEKDAY = {
    "crontab": _Field("weekday", 0, 7, _WEEKDAYS),
    "quartz": _Field("weekday", 1, 7, _WEEKDAYS),
}


def normalise(expression: object) -> str:
    """The expression in one letter case and spacing."""
    if not isinstance(expression, str) or len(expression) > MAX_LENGTH:
        raise wrong("A cron expression", f"text of at most {MAX_LENGTH} characters", expression)
    text = re.sub(r" ?([,/#-]) ?", r"\1", " ".join(expression.split()))
    return text.lower() if text.startswith("@") else text.upper()


def split(expression: str) -> list[str]:
    """The five, six or seven fields of a normalised expression."""
    if expression.startswith(("TZ=", "CRON_TZ=")):
        raise ConfigError("give the time zone apart from it, as timezone=.")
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
    """Read the fields as that dialect does."""
    second, minute, hour, day, month, weekday, year = (
        ["0", *parts, "*"] if len(parts) == 5 else [*parts, "*"][:7]
    )
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    # As in crontab(5), a field that starts with * does not make the two alternatives.
    either_day = dialect == "crontab" and "*" not in (day[0], weekday[0])
    day, weekday = _DAY.read(day), _read_weekdays(weekday, _WEEKDAY[dialect])
    if "W" in day and "," in day:
        raise ConfigError(f"W goes with a single day, not with the list {show(day)}.")
    if either_day and "*" in (day, weekday):
        day, weekday, either_day = "*", "*", False
    time = _SECOND.read(second), _MINUTE.read(minute), _HOUR.read(hour)
    return Fields(*time, day, _MONTH.read(month), weekday, _YEAR.read(year), either_day)


def _read_weekdays(text: str, field: _Field) -> str:
    """List the days in one spelling, so that two readings are equal if they mean the same."""
    plain: set[int] = set()
    counted: set[str] = set()
    for item in text.split(","):
        if match := _NTH_WEEKDAY.fullmatch(item):
            day = (field.number(match[1] or match[3] or match[4]) - field.low) % 7
            counted.add(f"{day}#{match[2]}" if match[2] else f"{day}L")
            continue
        first, last, step = field.span("SAT" if item == "L" else item)
        start = 0 if first is None else first - field.low
        if last is not None:
            end = last - field.low
        else:
            end = max(start, 6) if step or first is None else start
        plain.update(day % 7 for day in range(start, end + (8 if end < start else 1), step or 1))
    if counted and plain:
        raise ConfigError("weekdays with # or L cannot share a list with plain ones.")
    days = sorted(plain)
    if len(days) > 2 and days[-1] - days[0] == len(days) - 1:
        return "*" if len(days) == 7 else f"{days[0]}-{days[-1]}"
    return ",".join(sorted(counted) or map(str, days))


def describe(fields: Fields) -> str:
    """The fields in English."""
    import cron_descriptor as descriptor  # type: ignore[import-untyped]

    options = descriptor.Options(locale_code="en_US", use_24hour_time_format=True)

    def words(shown: Fields, part: str = "FULL") -> str:
        described = descriptor.ExpressionDescriptor(" ".join(shown[:7]), options)
        return str(described.get_description(descriptor.DescriptionTypeEnum[part]))

    if "*" in (fields.day, fields.weekday):
        return words(fields)
    # The library joins the two day fields by its own rule, which is not always the dialect's.
    weekdays = words(fields._replace(day="*"), "DAYOFWEEK")
    if not fields.either_day:
        return words(fields._replace(weekday="*")) + weekdays
    text = words(fields)
    return text if ", or " in text else text.replace(weekdays, f", or{weekdays[1:]}")
