"""Finds the wall-clock times that a cron expression matches. Time zones play no part here."""

from __future__ import annotations

import re
from calendar import monthrange
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from ..errors import ConfigError
from . import cron_syntax
from .cron_syntax import DIALECTS, Fields

if TYPE_CHECKING:
    from croniter import croniter

# Enough to cross the whole range of the year field.
_SEARCH_YEARS = 140


class Pattern:
    """One reading of an expression. It is shared, and never changes."""

    __slots__ = ("_least_days", "_searches", "every_hour", "fields", "repeats")

    def __init__(self, fields: Fields) -> None:
        from croniter import CroniterError, croniter

        self.fields = fields
        # croniter's own OR does not apply to # and L, so each alternative is searched alone.
        either = fields._replace(weekday="*"), fields._replace(day="*")
        try:
            self._searches = [
                croniter(
                    _for_croniter(alternative),
                    datetime(2000, 1, 1),
                    day_or=False,
                    second_at_beginning=True,
                    max_years_between_matches=_SEARCH_YEARS,
                )
                for alternative in (either if fields.either_day else [fields])
            ]
        except CroniterError as error:
            raise ConfigError(f"{error}.") from None
        # croniter moves a W day that the month lacks to the month's end, as only LW should.
        self._least_days = int(match[1]) if (match := re.fullmatch(r"(\d+)W", fields.day)) else 0
        self.every_hour = self._searches[0].expanded[1] == ["*"]
        #: It keeps a rhythm, rather than naming times of day.
        self.repeats = self.every_hour or "*" in fields.minute or "/" in fields.minute

    def seek(self, wall: datetime, forward: bool) -> datetime | None:
        """The nearest match strictly after, or before, a naive time in whole seconds."""
        found: list[datetime] = []
        for search, least_days in zip(self._searches, (self._least_days, 0), strict=False):
            # A croniter keeps its position, so threads cannot share one.
            with suppress(ValueError, OverflowError):  # No match is left, or no calendar.
                found.append(_seek(copy(search), wall, forward, least_days))
        return (min if forward else max)(found, default=None)


def _seek(search: croniter, wall: datetime, forward: bool, least_days: int) -> datetime:
    """Pass over the months that have fewer than ``least_days``."""
    for _ in range(_SEARCH_YEARS):
        wall = (search.get_next if forward else search.get_prev)(datetime, wall)
        days = monthrange(wall.year, wall.month)[1]
        if days >= least_days:
            return wall
        year, month = wall.year, wall.month
        wall = datetime(year, month, days, 23, 59, 59) if forward else datetime(year, month, 1)
    raise ValueError


def _for_croniter(fields: Fields) -> str:
    day = "31W" if fields.day == "LW" else fields.day
    weekday = re.sub(r"(\d)L", r"L\1", fields.weekday)
    return " ".join(fields._replace(day=day, weekday=weekday)[:7])


@lru_cache(maxsize=4096)
def compile_pattern(expression: str, dialect: str | None) -> Pattern:
    """Read a normalised expression, or raise a ``ConfigError`` with the cause."""
    pattern = Pattern(_choose_reading(cron_syntax.split(expression), dialect))
    if pattern.seek(datetime(1969, 12, 31, 23, 59, 59), forward=True) is None:
        raise ConfigError("it never fires, as no date has that day, month, weekday and year.")
    return pattern


def _choose_reading(parts: list[str], dialect: str | None) -> Fields:
    if dialect == "crontab" or (dialect is None and len(parts) == 5):
        return cron_syntax.read(parts, "crontab")
    if dialect == "quartz" and len(parts) > 5:
        return cron_syntax.read(parts, "quartz")

    try:
        crontab = cron_syntax.read(parts, "crontab")
    except ConfigError as error:
        if len(parts) == 5:
            raise
        raise ConfigError(f"{error} With {len(parts)} fields, seconds come first.") from None
    try:
        quartz = cron_syntax.read(parts, "quartz")
    except ConfigError:
        if dialect:
            raise
        return crontab  # Only crontab has a weekday 0.
    if crontab == quartz:
        return crontab
    both = " ".join(
        f'With dialect="{name}": {cron_syntax.describe(fields)}.'
        for name, fields in zip(DIALECTS, (crontab, quartz), strict=True)
    )
    if dialect:
        raise ConfigError(f"five fields follow crontab, so for quartz put seconds first. {both}")
    raise ConfigError(f"it can be read in two ways, so give a dialect. {both}")
