"""Applies a cron expression in a time zone, including its daylight saving time changes."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from ..config.parsing import as_word, is_blank, nearest, read_datetime, show, wrong
from ..errors import ConfigError
from . import cron_description, cron_syntax
from .cron_pattern import Pattern, compile_pattern

_SECOND = timedelta(seconds=1)
_ZONE_VARIABLE = re.compile(r"^(CRON_)?TZ=", re.IGNORECASE)
# People take these for time zones too, as in +02:00, GMT+2, PST and CEST.
_OFFSET_OR_ABBREVIATION = re.compile(r"[+-]\d\d:?\d\d|(UTC|GMT)[+-].+|([A-Z]|[ACEW]E)[SD]T")


@dataclass(frozen=True, slots=True, init=False)
class Cron:
    """A cron expression in a time zone, which gives the times at which a schedule fires.

    Use it to validate an expression that a user has entered, or to preview its times::

        cron = Cron("0 9 * * MON-FRI", "Europe/Berlin")
        cron.next_after(datetime.now(UTC))

    When clocks go back and an hour repeats, a fixed time of day fires only the first time. An
    expression for every hour, or for every few minutes, fires in both passes of that hour. When
    clocks go forward, the skipped times fire once at the end of the gap, unless the expression is
    for every hour.

    The methods return times in the expression's zone. Python compares two times in the same zone by
    their wall clocks, which is wrong in a repeated hour, so compare their ``timestamp()`` instead.

    :param expression: Five fields, six with the seconds first, seven with the year last, or a
        shorthand such as ``@daily``.
    :param timezone: A name such as ``"Europe/Berlin"``, or a ``ZoneInfo``.
    :param dialect: ``"crontab"``, ``"quartz"`` or ``"spring"``. This is only needed if they would
        read the expression differently, as they do with numbered weekdays.
    :raise ConfigError: The expression is invalid, is ambiguous or never fires, or the time zone or
        dialect is unknown.
    """

    #: The expression, with its letter case and spacing normalised.
    expression: str
    #: The name of the time zone.
    timezone: str
    #: The dialect, if one was given.
    dialect: str | None
    _zone: ZoneInfo = field(repr=False, compare=False)
    _pattern: Pattern = field(repr=False, compare=False)

    def __init__(
        self, expression: str, timezone: str | tzinfo | None = "UTC", dialect: str | None = None
    ) -> None:
        text = cron_syntax.normalise(expression)
        zone = read_zone(timezone)
        dialect = _read_dialect(dialect)
        try:
            pattern = compile_pattern(text, dialect)
        except ConfigError as error:
            cause = _misplaced_zone(expression) or error
            raise ConfigError(f"Cannot use the cron expression {show(text)}: {cause}") from None
        object.__setattr__(self, "expression", text)
        object.__setattr__(self, "timezone", zone.key)
        object.__setattr__(self, "dialect", dialect)
        object.__setattr__(self, "_zone", zone)
        object.__setattr__(self, "_pattern", pattern)

    def next_after(self, moment: datetime) -> datetime | None:
        """Return the first scheduled time after the given one, or ``None`` if there is none.

        :param moment: A datetime with a time zone.
        """
        return self._nearest(_floor(moment), forward=True)

    def previous_before(self, moment: datetime) -> datetime | None:
        """Return the last scheduled time before the given one, or ``None`` if there is none.

        :param moment: A datetime with a time zone.
        """
        start = _floor(moment)
        return self._nearest(start + _SECOND if moment.microsecond else start, forward=False)

    def latest(self, after: datetime, until: datetime, count: int) -> list[datetime]:
        """Return the latest scheduled times in a period, oldest first.

        The cost depends on ``count``, and not on the length of the period.

        :param after: The start of the period, which is not included.
        :param until: The end of the period, which is included.
        :param count: The most times to return.
        """
        earliest = _floor(after)
        slots: list[datetime] = []
        slot: datetime | None = _floor(until) + _SECOND
        while slot and len(slots) < count:
            slot = self.previous_before(slot)
            if slot is None or slot <= earliest:
                break
            slots.append(slot)
        return slots[::-1]

    def describe(self) -> str:
        """Return the expression in English. The time zone is not mentioned."""
        return cron_description.describe(self._pattern.fields)

    def _nearest(self, start: datetime, forward: bool) -> datetime | None:
        with suppress(OverflowError):  # The search has passed the year 1 or 9999.
            wall = start.astimezone(self._zone).replace(tzinfo=None, fold=0)
            origins = [wall]
            before, after = self._offsets(wall)
            if before != after:
                # The wall clock passes twice through a repeated hour, so the nearest slot may be in
                # the other pass. Search from both sides of the clock change as well.
                change = self._change_near(wall).replace(tzinfo=None)
                origins += [change + offset - _SECOND * forward for offset in (before, after)]
            slots = [
                slot
                for origin in origins
                for slot in self._slots_from(origin, forward)
                if (slot > start if forward else slot < start)
            ]
            if slots:
                return (min if forward else max)(slots).astimezone(self._zone)
        return None

    def _slots_from(self, origin: datetime, forward: bool) -> Iterator[datetime]:
        """Yield candidate slots in UTC, starting from a wall-clock time.

        A match that a clock change skips does not end the search, but any other match does.
        """
        while wall := self._pattern.seek(origin, forward):
            before, after = self._offsets(wall)
            if before >= after:
                yield (wall - before).replace(tzinfo=UTC)
                if before > after and self._pattern.repeats:
                    yield (wall - after).replace(tzinfo=UTC)
                return
            change = self._change_near(wall)
            if not self._pattern.every_hour:
                yield change
            origin = change.replace(tzinfo=None) + (after - _SECOND if forward else before)

    def _offsets(self, wall: datetime) -> tuple[timedelta, timedelta]:
        """Return the UTC offsets before and after a clock change that repeats or skips ``wall``.

        The two offsets are equal if no clock change affects that time.
        """
        before, after = self._zone.utcoffset(wall), self._zone.utcoffset(wall.replace(fold=1))
        return before or timedelta(), after or timedelta()

    def _change_near(self, wall: datetime) -> datetime:
        """Return the UTC time of the clock change that repeats or skips ``wall``."""
        before, after = self._offsets(wall)
        earliest = (wall - max(before, after)).replace(tzinfo=UTC)

        def changed(seconds: int) -> bool:
            return (earliest + seconds * _SECOND).astimezone(self._zone).utcoffset() == after

        span = range(abs(after - before) // _SECOND + 1)
        return earliest + bisect_left(span, True, key=changed) * _SECOND


def _floor(when: datetime) -> datetime:
    """Convert a time to UTC, and round it down to a whole second."""
    return read_datetime(when, "The time for Cron").astimezone(UTC).replace(microsecond=0)


def _read_dialect(dialect: object) -> str | None:
    if dialect is None or is_blank(dialect):
        return None
    if as_word(dialect) not in cron_syntax.DIALECTS:
        raise wrong("A cron dialect", "'crontab', 'quartz' or 'spring'", dialect)
    return as_word(dialect)


def _misplaced_zone(expression: str) -> str | None:
    """Return what to write instead, if an invalid expression starts or ends with a time zone."""
    # Make one word of "TZ = UTC", and of "America/New York".
    text = re.sub(r"(?i)(/[a-z]+) (?=[a-z])", r"\1_", re.sub(r"\s*=\s*", "=", expression))
    if len(words := text.split()) < 2:
        return None
    for word, others in ((words[0], words[1:]), (words[-1], words[:-1])):
        name, rest = _ZONE_VARIABLE.sub("", word).strip("\"'()[]"), " ".join(others)
        # In "0 9 * * WET", the last word is a mistyped weekday, although a zone has that name.
        is_extra = len(others) >= 5 or rest.startswith("@")
        if _ZONE_VARIABLE.match(word) or (is_extra and _looks_like_zone(name)):
            advice = f"a time zone cannot be part of it. Write {show(rest)}, and give the zone as"
            try:
                return f"{advice} timezone={read_zone(name).key!r}."
            except ConfigError as unknown:
                return f"{advice} timezone=. {unknown}"
    return None


def _looks_like_zone(word: str) -> bool:
    # Only the area is compared, so that a zone with a mistyped city is recognised too.
    areas = {name.partition("/")[0] for name in _zone_names()}
    area = word.lower().partition("/")[0]
    return area in areas or bool(_OFFSET_OR_ABBREVIATION.fullmatch(word.upper()))


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" is left out, because machines in different zones would disagree on the slots.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def read_zone(timezone: object) -> ZoneInfo:
    if timezone is None or timezone == "UTC" or is_blank(timezone):
        return ZoneInfo("UTC")
    name = getattr(timezone, "key", str(timezone)) if isinstance(timezone, tzinfo) else timezone
    if not isinstance(name, str):
        raise wrong("A time zone", "a name such as 'Europe/Berlin'", timezone)
    names = _zone_names()
    if known := names.get("_".join(name.lower().split())):
        return ZoneInfo(known)
    hint = "Give a name such as 'Europe/Berlin'."
    # Make no suggestion for an abbreviation or an offset. The most similar names for PST and GMT+2
    # are MST and Etc/GMT+2, and both have different times from what the user means.
    if len(name.strip()) > 4 and not any(map(str.isdigit, name)):
        hint = nearest(name, names.values(), otherwise=hint)
    raise ConfigError(f"Unknown time zone {show(name)}. {hint}")
