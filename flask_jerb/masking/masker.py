"""Masks the secrets in text and values, and only then shortens whatever is too large to show."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from datetime import date, time
from functools import lru_cache
from itertools import islice
from typing import Any, Final

from ..codec import StandIn
from .known import MAX_PIECE, MIN_LENGTH, KnownSecrets
from .names import MAX_NAME, Kind, Names, is_public_field, words
from .patterns import Span, find_secrets
from .shapes import Item, fields_of, items_of

MASK: Final = "********"
#: Limits on a shown value: characters per string, items per container, depth, and items in total.
MAX_TEXT, MAX_ITEMS, MAX_DEPTH, MAX_NODES = 2_000, 100, 10, 1_000
#: How many characters of one value's strings are searched for secrets such as a URL's password.
_MAX_SEARCHED = 10_000
#: A secret that is found in text is also masked elsewhere if it has this many characters. A shorter
#: one is too likely to be an ordinary word.
_MIN_FOUND = 6
#: A pair of values with one of these names is taken to be a user name and a password.
_LOGIN = re.compile(r"(?i)(?:auth|credentials?|creds)$")
_WORDS = re.compile(r"[a-zA-Z_ -]+")
#: A single word, such as "sent" or "Approved".
_OUTCOME = re.compile(r"[A-Z]?[a-z]{1,10}")
_FILE_PATH = re.compile(r"[\w./~-]*/[\w.-]+\.[a-z][a-z\d]{1,4}")
#: The name of a setting that holds a text for people, such as "MSG_INVALID_PASSWORD".
_MESSAGE = re.compile(r"\b(?:msg|message|subject)\b.*\bpassword\b")


class Masker:
    """Masks values that look like secrets, and every occurrence of a secret that it has learned.

    :param secret_names: Names of secrets, in addition to the built-in ones.
    :param others: Maskers whose secrets this one knows too. It never adds to them.
    """

    def __init__(self, secret_names: Iterable[str] = (), *others: Masker) -> None:
        self._names = Names(secret_names)
        self._learned = KnownSecrets()
        self._known: list[KnownSecrets] = [self._learned]
        for other in others:
            self._known += other._known
        self._nodes_left = 0

    def learn(self, value: Any, *, all_secret: bool = False) -> None:
        """Remember the secrets in a value. With ``all_secret``, every part of it is one."""
        for secret in self._secrets_in(value, all_secret):
            self._learned.add(secret if isinstance(secret, bytes) else _as_text(secret))

    def learn_result(self, name: str, value: Any) -> None:
        """Remember the secrets in a step's result or an event's value.

        A step is often named for what it does, as in "send_password_reset", and returns a word or
        an id. Masking those wherever they appear would hide ordinary text.
        """
        self.learn(value)
        if self.names_a_secret(name, value):
            for part in self._secrets_in({"secret": value}, False):
                text = part if isinstance(part, bytes) else _as_text(part)
                is_word = isinstance(text, str) and _OUTCOME.fullmatch(text)
                if not is_word and len(text) >= (_MIN_FOUND if type(part) is int else MIN_LENGTH):
                    self._learned.add(text)

    def learn_setting(self, name: str, value: Any) -> None:
        """Remember the secrets in one of the app's settings, unless they could be ordinary text.

        These are masked in every job, so a key such as "dev" would hide that word everywhere.
        """
        is_message = _MESSAGE.search(words(name)) and " " in str(value)
        if is_message or (isinstance(value, str) and _FILE_PATH.fullmatch(value)):
            return
        if isinstance(value, str) and _WORDS.fullmatch(value):
            # Such a value is often an option, as in JWT_JSON_KEY = "access_token". Only the end of
            # the name says what the value itself is.
            name = " ".join(words(name).split()[-2:])
        for secret in self._secrets_in(value if is_public_field(name) else {name: value}, False):
            if isinstance(secret, str | bytes) and len(secret) >= (12 if secret.isalpha() else 8):
                self._learned.add(secret)

    @property
    def has_learned(self) -> bool:
        return bool(self._learned)

    def learned_in(self, value: Any) -> list[str]:
        """Return the learned secrets that a value holds where no name marks them."""
        found = {
            text[start:end]
            for text in self.texts(value)
            for start, end in self._learned.find(text, cut_at_end=False)
        }
        return sorted(secret for secret in found if len(secret) >= _MIN_FOUND)

    def text(self, text: str, *, cut_at_end: bool = False) -> str:
        """Mask a text. ``cut_at_end`` says that it may stop in the middle of a secret."""
        return self._mask(text, find_secrets(text, self._names), cut_at_end)

    def recurring_text(self, text: str) -> str:
        """Like :meth:`text`, but quicker for a short text that is masked again and again."""
        return self._mask(text, _recurring_secrets(text, self._names.extra))

    def known_only(self, text: str) -> str:
        """Mask the secrets that have been learned, but nothing that merely looks like one."""
        return self._mask(text, ())

    def is_ordinary_name(self, name: str) -> bool:
        """Whether a value is never masked just for having this name, unlike one named "token"."""
        return self._names.kind(name) is Kind.ORDINARY

    def names_a_secret(self, name: str, value: Any) -> bool:
        """Whether the name of a step or an event marks its value as a secret.

        Such a name often holds an id, as in "reset_code:7", so each part is judged by itself.
        """
        return any(self._names.is_secret(part, value) for part in name.split(":"))

    def excerpt(self, text: str, limit: int) -> str:
        """Mask a text, and then take out its middle if it is longer than the limit."""
        # Only the two ends of a huge text are searched. They are much longer than what is kept.
        return shorten(self.text(shorten(text, 2 * MAX_PIECE)), limit)

    def value(self, value: Any) -> Any:
        """Return a masked copy of a value, which is limited in size and can be written as JSON."""
        self._nodes_left = MAX_NODES
        return self._show(value, 0)

    def texts(self, value: Any, name: Any = None) -> Iterator[str]:
        """Yield the keys and items of a value as text, except where a name marks a secret.

        The texts are neither cut nor masked. Each must pass through :meth:`text` before it is used.
        """
        pending = [(name, value, False)]
        while pending:
            name, value, in_list = pending.pop()
            if value is None or isinstance(value, bytes) or self._names.is_secret(name, value):
                continue
            if (items := items_of(value, in_list=in_list)) is None:
                yield _as_text(value)
                continue
            for key, item_name, item in reversed([*items]):
                pending += (item_name, item, key is None), (None, key, False)

    def _secrets_in(self, value: Any, all_secret: bool) -> Iterator[Any]:
        unsearched, seen = _MAX_SEARCHED, {}
        pending: list[tuple[Any, Any, bool, bool]] = [(None, value, all_secret, False)]
        while pending:
            name, value, secret, in_list = pending.pop()
            if (items := items_of(value, in_list=in_list)) is None:
                if secret and not isinstance(value, bool | None):
                    yield value
                if isinstance(value, str) and len(value) > _MIN_FOUND and unsearched > 0:
                    spans = find_secrets(value[:unsearched], self._names)
                    yield from (
                        value[start:end] for start, end in spans if end - start >= _MIN_FOUND
                    )
                    unsearched -= len(value)
            elif (id(value), secret) not in seen:
                # Keep a reference to the container, so that Python cannot reuse its id.
                seen[id(value), secret] = value
                if secret and not all_secret and _is_login(name, value):
                    items = islice(items, 1, None)
                for key, item_name, item in items:
                    hidden = self._names.is_secret(item_name, item) or (
                        secret and (key is None or _is_secret_field(key, item, all_secret))
                    )
                    pending.append((item_name, item, hidden, key is None))

    def _mask(self, text: str, found: Iterable[Span], cut_at_end: bool = False) -> str:
        spans = [*found]
        for known in self._known:
            spans += known.find(text, cut_at_end=cut_at_end)
        return _masked(text, spans) if spans else text

    def _show(self, value: Any, depth: int, *, in_list: bool = False) -> Any:
        self._nodes_left -= 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, StandIn) and value.kind_ == "enum":
            return self._show_text(repr(value))
        if (items := items_of(value, in_list=in_list)) is not None:
            return self._show_container(value, items, depth) if depth < MAX_DEPTH else "..."
        if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
            is_known = any(str(value) in known for known in self._known)
            return MASK if is_known and len(str(value)) >= MIN_LENGTH else value
        return self._show_text(_as_text(value))

    def _show_container(self, value: Any, items: Iterable[Item], depth: int) -> Any:
        shown = []
        for key, name, item in islice(items, MAX_ITEMS):
            if self._nodes_left <= 0:
                break
            secret = self._names.is_secret(name, item)
            shown.append(
                (key, MASK if secret else self._show(item, depth + 1, in_list=key is None))
            )
        fields = fields_of(value)
        left = len(value if fields is None else fields) - len(shown)
        if fields is None:
            return [item for _, item in shown] + [f"... {left:,} more"] * bool(left)
        result = {}
        if fields is not value:
            result["$type"] = value.class_ if isinstance(value, StandIn) else type(value).__name__
        for key, item in shown:
            result[str(self._show(key, depth + 1))] = item
        return result | ({"...": f"{left:,} more"} if left else {})

    def _show_text(self, text: str) -> str:
        masked = self.text(text[:MAX_PIECE], cut_at_end=len(text) > MAX_PIECE)
        shown = masked.encode(errors="backslashreplace").decode()
        if len(text) <= MAX_TEXT:
            return shown
        self._nodes_left -= 20
        return f"{shown[:MAX_TEXT]}... ({len(text):,} characters)"


def shorten(text: str, limit: int) -> str:
    """Take out the middle of a long text. Mask it first, or the cut could split a secret."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def _masked(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += text[position:start], MASK
        position = max(position, end)
    return "".join(parts) + text[position:]


@lru_cache(maxsize=200)
def _recurring_secrets(text: str, secret_names: tuple[str, ...]) -> list[Span]:
    return list(find_secrets(text, Names(secret_names)))


def _is_login(name: Any, value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)
    return is_pair and isinstance(name, str) and bool(_LOGIN.search(name))


def _is_secret_field(key: Any, item: Any, all_secret: bool) -> bool:
    """Whether a field of a secret, such as ``credentials``, must be masked in other places too."""
    if isinstance(item, str | int | float) and len(_as_text(item)) < MIN_LENGTH:
        return False
    return all_secret or not (isinstance(key, str) and is_public_field(key[-MAX_NAME:]))


def _as_text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int) and value.bit_length() > 4000:
        return f"(a number of {value.bit_length():,} bits)"
    return str(value)
