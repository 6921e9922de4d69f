"""Durations as people type them."""

from __future__ import annotations

import re

from ...errors import ConfigError
from ...parsing import read_seconds, wrong

_UNITS = {
    word: seconds
    for seconds, words in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for word in words.split()
}
_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+) *([a-z]+) *")


def read_duration(given: object, what: str) -> float:
    typed = str(given).strip().lower()
    try:
        if not 0 < len(typed) <= 100 or _PART.sub("", typed):
            return read_seconds(typed, what)
        return read_seconds(sum(float(n) * _UNITS[unit] for n, unit in _PART.findall(typed)), what)
    except (ConfigError, KeyError):
        raise wrong(what, "a duration such as 90, 15m, 1h30m or 7d", given) from None
