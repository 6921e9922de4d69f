"""Values and text fit to show: secrets hidden, large things cut short, all of it plain JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from datetime import date, time
from itertools import islice
from typing import Any, Final
from urllib.parse import quote, quote_plus

from ...codec import StandIn
from ...log import printable_lines

MASK: Final = "********"
#: The most characters of one string, items of one container, levels, and items in all.
MAX_TEXT, MAX_ITEMS, MAX_DEPTH, MAX_NODES = 2_000, 100, 10, 1_000
_MAX_SECRETS = 1_000

_WORDS = (
    r"passw|passphrase|passcode|pwd|secret|token|credential|authorization|cookie|signature"
    r"|(?:api|access|private|signing|encryption|licen[sc]e|auth)[-_ ]?key|session[-_ ]?id"
    r"|card[-_ ]?number|(?<![a-z])(?:auth|pass|otp|pin|cvv|cvc|ssn|jwt|dsn)(?![a-z])"
)
_SECRET_NAME = re.compile(_WORDS, re.IGNORECASE)
_COUNT_NAME = re.compile(r"tokens$|count$", re.IGNORECASE)
# Each keeps its first group and hides its second. Repeats are bounded, to keep the time linear.
_IN_TEXT = [
    re.compile(r"(://[^\s:/@]{0,200}:)(?!\d{1,5}[/?#])(\S{1,500})(?=@)"),
    re.compile(r"(://)([^\s:/@]{20,500})(?=@)"),
    re.compile(r"((?:\bBearer|Authorization['\"]?[:=] ?['\"]?\w{1,20}) )([\w.~+/=-]{6,})", re.I),
    re.compile(r"([?&](?:key|sig|code)=)([^\s&#'\"]+)", re.IGNORECASE),
    re.compile(
        rf"""((?:{_WORDS})(?!s\b)[\w-]{{0,40}}(?:['"]?(?::|\s?=)\s?b?(['"])|=(?![='"])))"""
        r"""(?(2)(?:(?!\2)[^\\\n]|\\.)+|[^\s&#,;)'"]+)""",
        re.IGNORECASE,
    ),
]


def mask_text(text: str) -> str:
    """Hide what gives itself away as a secret: in a URL, a header, or after its name."""
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(name, str | bytes) or value is None or isinstance(value, bool):
        return False
    name = str(name[:200])
    counts = isinstance(value, int) and _COUNT_NAME.search(name)
    return bool(_SECRET_NAME.search(name)) and not counts


def _named(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """A container's items with their names. A pair, such as a header, names its second item."""
    if isinstance(value, StandIn):
        return value.fields_.items()
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple) and len(value) == 2:
        return [(None, value[0]), (value[0], value[1])]
    if isinstance(value, list | tuple | set | frozenset):
        return ((None, item) for item in value)
    return None


class Masker:
    """Learns one job's secrets from its named values, and hides them wherever they turn up."""

    def __init__(self, *values: Any) -> None:
        self._secrets: set[str] = set()
        self._room = 0
        self.learn(values, secret=False)

    def learn(self, value: Any, *, secret: bool = True) -> None:
        if (items := _named(value)) is not None:
            for name, item in items:
                self.learn(item, secret=secret or _is_secret(name, item))
        elif secret and len(self._secrets) < _MAX_SECRETS and not isinstance(value, bool | None):
            text = value.decode(errors="replace") if isinstance(value, bytes) else _as_text(value)
            text = text[: MAX_TEXT * 5]
            literal = repr(value)[2:-1] if isinstance(value, bytes) else repr(text)[1:-1]
            raw = text.encode(errors="replace")
            spellings = (literal, json.dumps(text)[1:-1], quote(raw), quote_plus(raw))
            self._secrets.update(filter(str.strip, (text, *spellings)))
            self._secrets.update(filter(str.strip, printable_lines(text).split("\n")[:100]))

    def text(self, text: str) -> str:
        cut = " ... " in text
        for secret in sorted((s for s in self._secrets if cut or s in text), key=len, reverse=True):
            if len(secret) >= 4:
                text = _hide_cut(text.replace(secret, MASK), secret)
            else:
                text = re.sub(rf"(?<![\w*]){re.escape(secret)}(?![\w*])", MASK, text)
        return mask_text(text)

    def value(self, value: Any) -> Any:
        self._room = MAX_NODES
        return self._show(value, 0)

    def _show(self, value: Any, depth: int) -> Any:
        self._room -= 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, StandIn) and value.kind_ == "enum":
            return self._cut(repr(value))
        if (items := _named(value)) is not None:
            return self._container(value, items, depth) if depth < MAX_DEPTH else "..."
        if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
            return MASK if len(str(value)) >= 4 and str(value) in self._secrets else value
        return self._cut(_as_text(value))

    def _container(self, value: Any, items: Iterable[tuple[Any, Any]], depth: int) -> Any:
        shown = []
        for name, item in islice(items, MAX_ITEMS):
            if self._room <= 0:
                break
            shown.append((name, MASK if _is_secret(name, item) else self._show(item, depth + 1)))
        left = len(value.fields_ if isinstance(value, StandIn) else value) - len(shown)
        if not isinstance(value, dict | StandIn):
            return [item for _, item in shown] + [f"... {left:,} more"] * bool(left)
        fields = {"$type": value.class_} if isinstance(value, StandIn) else {}
        for name, item in shown:
            key = self._cut(name) if isinstance(name, str) else str(self._show(name, depth + 1))
            fields[key] = item
        return fields | ({"...": f"{left:,} more"} if left else {})

    def _cut(self, text: str) -> str:
        # Masked before it is cut, so that the cut cannot leave half a secret.
        shown = self.text(text[: MAX_TEXT * 6]).encode(errors="backslashreplace").decode()
        if len(text) <= MAX_TEXT:
            return shown
        self._room -= 20
        return f"{shown[:MAX_TEXT]}... ({len(text):,} characters)"


def _as_text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int) and value.bit_length() > 4000:
        return f"(a number of {value.bit_length():,} bits)"
    return str(value)


def _hide_cut(text: str, secret: str) -> str:
    """A long error is stored with its middle cut out, which can split a secret."""
    pieces = text.split(" ... ")
    for index in range(len(pieces) - 1):
        before, after = pieces[index : index + 2]
        start, end = before.find(secret[:4], -len(secret)), after.rfind(secret[-4:], 0, len(secret))
        if start >= 0 and secret.startswith(before[start:]):
            pieces[index] = before[:start] + MASK
        if end >= 0 and secret.endswith(after[: end + 4]):
            pieces[index + 1] = MASK + after[end + 4 :]
    return " ... ".join(pieces)
