"""Readers for values as they come from code, config files and the environment.

Each reader takes a value and ``what``, which names the setting or the option. It returns the
value in its normal form, or raises a :class:`ConfigError` that starts with that name.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Final

from ..errors import ConfigError, to_seconds
from ..log import abbreviate, quote

Reader = Callable[[Any, str], Any]

#: The longest name of a job, queue or schedule. It is below ``records.MAX_NAME``, because stored
#: keys add a prefix to the name.
MAX_NAME_LENGTH: Final = 150
MAX_INT: Final = 2**31 - 1

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MAYBE_SECRET = re.compile(r"://|\S@|passw|pwd", re.IGNORECASE)
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
# These words mean "no limit", because TOML and environment variables cannot hold None.
_UNBOUNDED = frozenset(("none", "null", "inf", "infinity", "never", "forever", "unlimited"))
#: Excel and other Windows programs put this mark at the start of a UTF-8 file.
BOM: Final = "\ufeff"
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
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*")


def show(value: object) -> str:
    """Describe a value briefly for an error message. Text that may hold a password is hidden."""
    if isinstance(value, str):
        if _MAYBE_SECRET.search(value):
            return "the text given (hidden, as it may hold a password)"
        return repr(abbreviate(value, 60))
    if isinstance(value, int) and value.bit_length() > 64:
        return "so large a number"
    if value is None or isinstance(value, int | float | timedelta | type):
        return repr(value)
    return f"a value of type {type(value).__name__}"


def wrong(what: str, wanted: str, value: object) -> ConfigError:
    return ConfigError(f"{what} must be {wanted}, not {show(value)}.")


def nearest(word: str, choices: Iterable[str], *, otherwise: str = "") -> str:
    """Return a sentence that suggests the closest choice, or lists them all if none is close."""
    from difflib import get_close_matches

    choices = list(choices)
    # Compare without the common prefix, which would make every choice look similar.
    by_stem = {choice.lower().removeprefix("jerb_"): choice for choice in choices}
    close = get_close_matches(word[:200].lower().removeprefix("jerb_"), by_stem, n=1, cutoff=0.5)
    if close:
        return f"Did you mean {by_stem[close[0]]!r}?"
    return otherwise or f"Choose from: {', '.join(choices)}."


def as_word(value: object) -> str:
    """Normalise a keyword's case, spaces and hyphens. Return ``""`` if the value is not text."""
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else ""


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def is_unbounded(value: object) -> bool:
    return value is None or value == math.inf or as_word(value) in _UNBOUNDED


def read_name(value: object, what: str) -> str:
    """Read the name of a job, queue or schedule. It is stripped, and keeps its letter case."""
    # from_prefixed_env turns a name made of digits into a number.
    if type(value) is int and value.bit_length() <= 64:
        value = str(value)
    if not isinstance(value, str) or not (name := value.strip()):
        raise wrong(what, "a name", value)
    if len(name) > MAX_NAME_LENGTH:
        raise wrong(what, f"a name of at most {MAX_NAME_LENGTH} characters", value)
    if _UNPRINTABLE.search(name):
        raise wrong(what, "a name without control characters or surrogates", value)
    return name


def _as_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def read_int(value: object, what: str, least: int = 0, most: int = MAX_INT) -> int:
    number = _as_float(value)
    if not (least <= number <= most and number.is_integer()):
        raise wrong(what, f"a whole number from {least} to {most}", value)
    return int(number)


def read_number(value: object, what: str, least: float = 0, most: float = MAX_INT) -> float:
    number = _as_float(value)
    if not least <= number <= most:
        raise wrong(what, f"a number from {least} to {most}", value)
    return number


def read_seconds(value: Any, what: str, *, positive: bool = False) -> float:
    """A duration: a number of seconds, a timedelta, or text with units, such as ``1h30m``."""
    try:
        seconds = to_seconds(_add_up_units(value), what)
    except (ValueError, KeyError):
        wanted = "a duration of up to 100 years, in seconds or as in 15m, 1h30m or 7d"
        raise wrong(what, wanted, value) from None
    if seconds < 0 or (positive and not seconds):
        least = "more than 0 seconds" if positive else "0 seconds or more"
        raise wrong(what, f"a duration of {least}", value)
    return seconds


def _add_up_units(value: Any) -> Any:
    """Convert text such as ``1h30m`` to seconds. Any other value is returned unchanged."""
    text = value.strip().lower() if isinstance(value, str) else ""
    if not 0 < len(text) <= 100 or _DURATION_PART.sub("", text):
        return value
    return sum(float(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(text))


def read_datetime(value: object, what: str) -> datetime:
    """Check a datetime that stands for a point in time."""
    # A naive datetime is refused, because datetime.now() gives one in the machine's own zone.
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ConfigError(
            f"{what} must be a datetime with a time zone, as from datetime.now(UTC), not"
            f" {quote(value)}."
        )
    # Until `localize` chooses an offset, a pytz zone has the first one in its history. That is the
    # local mean time, or "-00" for a place that was not yet inhabited.
    if value.tzname() in ("LMT", "-00") and value.year >= 1970:
        zone = getattr(value.tzinfo, "zone", "Europe/Berlin")
        raise ConfigError(
            f"{what} has the UTC offset {value:%z}, because a pytz zone that is given as tzinfo="
            " stands for the local mean time of long ago, and not for the zone's time today. Write"
            f" tzinfo=ZoneInfo({zone!r}), or pytz.timezone({zone!r}).localize(naive_datetime)."
        )
    return value


def read_bool(value: object, what: str, *, also: str | None = None) -> bool | str:
    """Read true or false in any usual spelling. The word in ``also`` is accepted too."""
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    word = as_word(value)
    if word == also:
        return word
    if word not in _BOOLEANS:
        raise wrong(what, f"True, False or {also!r}" if also else "True or False", value)
    return _BOOLEANS[word]


def _from_json(text: str, what: str) -> Any:
    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            put(result, key, value, f"{what}: {show(key)}")
        return result

    try:
        return json.loads(text, object_pairs_hook=unrepeated)
    except ConfigError:
        raise
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{what} is not valid JSON: {error}.") from None


def read_list(value: object, what: str) -> tuple[Any, ...]:
    """Read a list, which may also be written as JSON or as comma-separated text."""
    if type(value) is int:
        return (value,)  # from_prefixed_env turns a single name made of digits into a number.
    if isinstance(value, str):
        value = value.removeprefix(BOM)
        if value.lstrip().startswith("["):
            return tuple(_from_json(value, what))
        return tuple(item.strip() for item in value.split(",") if item.strip())
    if not isinstance(value, list | tuple | set | frozenset):
        raise wrong(what, "a list", value)
    return tuple(value)


def is_pairs(value: object) -> bool:
    """Whether a mapping is written as ``a=1, b=2``, in which every value is text."""
    return isinstance(value, str) and not value.removeprefix(BOM).lstrip().startswith("{")


def read_mapping(value: object, what: str) -> Mapping[Any, Any]:
    """Read a mapping, which may also be written as JSON or as ``a=1, b=2``."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, str):
        value = value.removeprefix(BOM)
        if not is_pairs(value):
            return dict(_from_json(value, what))
        pairs = [item.partition("=") for item in value.split(",") if item.strip()]
        if all(equals for _, equals, _ in pairs):
            result: dict[str, Any] = {}
            for key, _, item in pairs:
                put(result, key.strip(), item.strip(), f"{what}: {show(key)}")
            return result
    raise wrong(what, 'a mapping, such as {"name": value}', value)


def put(target: dict[str, Any], key: str, value: Any, what: str) -> None:
    """Set a key that may be given twice: mappings are joined, and other values must agree."""
    old = target.setdefault(key, value)
    if old is value:
        return
    if isinstance(old, dict) and isinstance(value, dict):
        joined = target[key] = dict(old)
        for inner, item in value.items():
            put(joined, inner, item, f"{what}: {show(inner)}")
    elif old != value:
        raise ConfigError(f"{what} is set twice, to different values. Remove one of the two.")


def read_fields(
    given: Mapping[Any, Any], readers: Mapping[str, Reader], where: str, also: Iterable[str] = ()
) -> dict[str, Any]:
    """Read each field of a mapping with its reader. Keys may be in any letter case.

    :param also: Keys that the caller handles itself. They are only suggested for a misspelt key.
    """
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = key if key in readers else as_word(key)
        if name not in readers:
            hint = nearest(name, [*readers, *also])
            raise ConfigError(f"{where}: unknown key {show(key)}. {hint}")
        what = f"{where}: {name}"
        put(fields, name, readers[name](value, what), what)
    return fields


def read_table(value: object, what: str) -> dict[Any, Any]:
    """Read a mapping and drop its blank values, which in a config source mean "not set"."""
    return {key: item for key, item in read_mapping(value, what).items() if not is_blank(item)}


def read_named(reader: Reader, value: object, what: str) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, item in read_table(value, what).items():
        name = read_name(key, f"Each key of {what}")
        where = f"{what}[{show(name)}]"
        put(entries, name, reader(item, where), where)
    return entries


def read_names(value: object, what: str) -> tuple[str, ...]:
    names = (read_name(item, f"Each item of {what}") for item in read_list(value, what))
    return tuple(dict.fromkeys(names))


def read_count(value: object, what: str) -> int | None:
    """Read a count such as ``catch_up``. ``None`` and ``"all"`` mean that there is no limit."""
    return None if is_unbounded(value) or as_word(value) == "all" else read_int(value, what)


def read_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise wrong(what, "text", value)
    return value.strip()
