"""Describes a cron expression in English.

The words come from the values that each field allows, and not from how they were written. A step
starts again with each hour or month, so ``*/45`` is the minutes 0 and 45, not every 45 minutes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from .cron_syntax import ALL_DAYS, ALL_WEEKDAYS, EVERY, LAST, MONTHS, WEEKDAYS, Day, Fields

_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_MOST_TIMES_LISTED = 8


def describe(fields: Fields) -> str:
    phrases = _times(fields)
    if fields.days != ALL_DAYS:
        phrases.append(_days(fields.days))
    if fields.weekdays != ALL_WEEKDAYS:
        phrases.append(_weekdays(fields))
    if len(fields.months) < len(MONTHS):
        phrases.append("only in " + _listed(fields.months, lambda n: MONTHS[n - 1].title()))
    if fields.years:
        phrases.append("only in " + _listed(fields.years))
    text = ", ".join(phrases)
    return text[0].upper() + text[1:]


def _times(fields: Fields) -> list[str]:
    seconds, minutes, hours = fields.seconds, fields.minutes, fields.hours
    if len(seconds) * len(minutes) * len(hours) <= _MOST_TIMES_LISTED:
        endings = [""] if seconds == (0,) else [f":{second:02}" for second in seconds]
        times = [f"{h:02}:{m:02}{ending}" for h in hours for m in minutes for ending in endings]
        return ["at " + _joined(times)]
    if seconds == minutes == (0,) and (every := _every(hours, 24, "hour")):
        return [every]
    phrases = []
    if seconds != (0,):
        phrases.append(_every(seconds, 60, "second") or _at(seconds, "second", "minute"))
    if not phrases or len(minutes) < 60:
        phrases.append(_every(minutes, 60, "minute") or _at(minutes, "minute", "hour"))
    if len(hours) < 24:
        spans = [f"{run[0]:02}:00 to {run[-1]:02}:59" for run in _runs(hours)]
        phrases.append("from " + _joined(spans))
    return phrases


def _every(values: Sequence[int], size: int, unit: str) -> str:
    """Return a phrase such as "every 5 minutes", or "" if the values are not such an interval.

    The values must start at 0 and be evenly spaced, including the gap from the last to the first.
    """
    step = size // len(values)
    if len(values) == 1 or size % len(values) or list(values) != list(range(0, size, step)):
        return ""
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _at(values: Sequence[int], unit: str, larger_unit: str) -> str:
    return f"at {unit}{'s' * (len(values) > 1)} {_listed(values)} of the {larger_unit}"


def _days(days: Sequence[Day]) -> str:
    plain = [day.number for day in days if day.is_plain]
    phrases = [f"day{'s' * (len(plain) > 1)} {_listed(plain)}"] if plain else []
    for number, nearest_weekday in days:
        if number == 0:
            phrases.append("the last weekday" if nearest_weekday else "the last day")
        elif number < 0:
            before = f"the day {-number} before the last day"
            phrases.append(f"the weekday nearest {before}" if nearest_weekday else before)
        elif nearest_weekday:
            phrases.append(f"the weekday nearest day {number}")
    return f"on {_joined(phrases)} of the month"


def _weekdays(fields: Fields) -> str:
    def name(number: int) -> str:
        return WEEKDAYS[number].title()

    plain = [number for number, nth in fields.weekdays if nth == EVERY]
    counted = [f"the {_NTH[nth]} {name(number)}" for number, nth in fields.weekdays if nth != EVERY]
    phrases = [_listed(plain, name)] if plain else []
    if counted:
        phrases.append(f"{_joined(counted)} of the month")
    text = _joined(phrases)
    if fields.either_day:
        return f"or on {text}"
    if fields.days == ALL_DAYS and counted:
        return f"on {text}"
    return text if fields.days == ALL_DAYS and " through " in text else f"only on {text}"


def _listed(values: Sequence[int], name: Callable[[int], str] = str) -> str:
    items: list[str] = []
    for run in _runs(values):
        items += [f"{name(run[0])} through {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return _joined(items)


def _runs(values: Sequence[int]) -> list[list[int]]:
    """Split ascending values into runs of consecutive numbers."""
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def _joined(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
