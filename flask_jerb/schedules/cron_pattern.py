"""Finds the wall-clock times that a cron expression matches. Time zones play no part here.

croniter does the search. But it knows no year after 2099, and it lacks or cannot combine some of
the days that are written with ``L``, ``W`` or ``#``. So it searches without the years and without
such days. If its match has a wrong year or day, the search resumes at the nearest right one.
"""

from __future__ import annotations

import re
from calendar import SATURDAY, SUNDAY, monthrange
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime, timedelta
from functools import lru_cache

from ..errors import ConfigError
from . import cron_syntax
from .cron_description import describe
from .cron_syntax import EVERY, FIRST_YEAR, LAST, Day, Fields

# Every date falls on every weekday within this many years, even the 29th of February.
_SEARCH_YEARS = 50
_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)


class Pattern:
    """A parsed expression. Instances are cached and shared, so they must not be changed."""

    __slots__ = ("_croniter", "_plain_days", "every_hour", "fields", "repeats")

    def __init__(self, fields: Fields) -> None:
        # Importing croniter runs a subprocess, which an app without cron schedules should not do.
        from croniter import croniter  # type: ignore[import-untyped]

        self.fields = fields
        self.every_hour = len(fields.hours) == 24
        #: Whether the expression gives an interval, such as every hour, and not times of day.
        self.repeats = self.every_hour or fields.minutes_repeat
        self._plain_days = all(day.is_plain for day in fields.days) and all(
            weekday.nth == EVERY for weekday in fields.weekdays
        )
        days = weekdays = "*"
        if self._plain_days:
            days = _as_field([day.number for day in fields.days], 31)
            weekdays = _as_field([weekday.number for weekday in fields.weekdays], 7)
        self._croniter = croniter(
            f"{_as_field(fields.minutes, 60)} {_as_field(fields.hours, 24)} {days} "
            f"{_as_field(fields.months, 12)} {weekdays} {_as_field(fields.seconds, 60)}",
            day_or=fields.either_day,
            max_years_between_matches=_SEARCH_YEARS,
        )

    def seek(self, wall: datetime, forward: bool) -> datetime | None:
        """Return the nearest match strictly after or before a naive time in whole seconds."""
        # A croniter keeps its position, so threads cannot share one.
        search = copy(self._croniter)
        matches: Callable[..., Iterator[datetime]] = search.all_next if forward else search.all_prev
        years = self.fields.years or range(wall.year - _SEARCH_YEARS, wall.year + _SEARCH_YEARS + 1)
        while match := next(matches(datetime, start_time=wall), None):
            if match.year not in years:
                if (year := _nearest(years, match.year, forward)) is None:
                    break
                resume = datetime(year, 1, 1) if forward else datetime(year, 12, 31)
            elif self._plain_days:
                return match
            else:
                first_weekday, length = monthrange(match.year, match.month)
                days = _days_in_month(self.fields, first_weekday, length)
                if match.day in days:
                    return match
                # If this month has no more of the days, go on with the day just outside it.
                day = _nearest(days, match.day, forward) or (length + 1 if forward else 0)
                resume = datetime(match.year, match.month, 1) + (day - 1) * _DAY
            wall = resume - _SECOND if forward else resume + _DAY
        return None


def _as_field(values: Sequence[int], size: int) -> str:
    """Write the values as a field for croniter. ``size`` is how many values the field has."""
    return "*" if len(values) == size else ",".join(map(str, values))


def _nearest(values: Iterable[int], start: int, forward: bool) -> int | None:
    if forward:
        return min((value for value in values if value > start), default=None)
    return max((value for value in values if value < start), default=None)


def _days_in_month(fields: Fields, first_weekday: int, length: int) -> set[int]:
    """Return the days that match. As in ``calendar``, ``first_weekday`` is 0 for Monday."""
    by_day = {_resolve(day, first_weekday, length) for day in fields.days} - {0}
    by_weekday: set[int] = set()
    for number, nth in fields.weekdays:
        days = range((number - 1 - first_weekday) % 7 + 1, length + 1, 7)
        if nth != EVERY:
            days = days[-1:] if nth == LAST else days[nth - 1 : nth]
        by_weekday.update(days)
    return by_day | by_weekday if fields.either_day else by_day & by_weekday


def _resolve(day: Day, first_weekday: int, length: int) -> int:
    """Return the day's number in this month, or 0 if the month has no such day."""
    number = day.number if day.number > 0 else length + day.number
    if not 1 <= number <= length:
        return 0
    weekday = (first_weekday + number - 1) % 7
    # The nearest weekday is never taken from another month.
    if day.nearest_weekday and weekday == SATURDAY:
        return number - 1 if number > 1 else number + 2
    if day.nearest_weekday and weekday == SUNDAY:
        return number + 1 if number < length else number - 2
    return number


@lru_cache(maxsize=4096)
def compile_pattern(expression: str, dialect: str | None) -> Pattern:
    """Parse a normalised expression, or raise a ``ConfigError`` with the cause."""
    parts = cron_syntax.split(expression)
    if len(parts) > 5 and not dialect and (stray := re.search(r"\* (/\d+)", expression)):
        raise ConfigError(
            f"{stray[0]!r} could be one field or two. Write '*{stray[1]}' or '* *{stray[1]}'."
        )
    pattern = Pattern(_parse_unambiguous(parts, dialect))
    if pattern.seek(datetime(FIRST_YEAR - 1, 12, 31, 23, 59, 59), forward=True) is None:
        raise ConfigError("it never fires, as no date has that day, month, weekday and year.")
    return pattern


def _parse_unambiguous(parts: list[str], dialect: str | None) -> Fields:
    """Parse the fields in the right dialect. Refuse them if dialects disagree on the meaning."""
    if dialect == "crontab" or (dialect is None and len(parts) == 5):
        return cron_syntax.read(parts, "crontab")
    if dialect and len(parts) > 5:
        return cron_syntax.read(parts, dialect)

    try:
        crontab = cron_syntax.read(parts, "crontab")
    except ConfigError as error:
        if len(parts) == 5:
            raise
        raise ConfigError(f"{error} With {len(parts)} fields, seconds come first.") from None
    try:
        other = cron_syntax.read(parts, dialect or "quartz")
    except ConfigError:
        if dialect:
            raise
        return crontab  # The expression uses weekday 0, so it cannot be meant for Quartz.
    if crontab == other:
        return crontab
    readings = " ".join(
        f'With dialect="{name}": {describe(cron_syntax.read(parts, name))}.'
        for name in (("crontab", dialect) if dialect else cron_syntax.DIALECTS)
    )
    if dialect:
        raise ConfigError(
            f"five fields follow crontab, so for {dialect} put seconds first. {readings}"
        )
    raise ConfigError(f"it can be read in several ways, so give a dialect. {readings}")
