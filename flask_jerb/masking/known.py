"""Finds values that are known to be secret in text, in any spelling, whole or cut."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote, quote_plus

from ..log import printable, printable_lines
from .patterns import Span

#: A secret with fewer characters than this is only masked where it is a whole word. A piece of a
#: secret with fewer characters is not masked.
MIN_LENGTH = 4
#: The longest piece of a secret that is searched for next to a place where text was cut.
MAX_PIECE = 20_000
#: Up to this many spellings are searched for one by one. With more, an index of their endings keeps
#: the search time linear.
_MAX_UNINDEXED = 200
_INDEXED_LENGTH = 16

_ONE_SPELLING = re.compile(r"[\w.~-]*", re.ASCII)
#: How Jerb, Sentry, pydantic and SQLAlchemy mark the place where they shortened a text.
_CUT = re.compile(r" ?\.\.\.(?: \([\d,]{1,20} characters truncated\) \.\.\.)? ?")
_WORD_CHARACTER = re.compile(r"[\w*]")


class KnownSecrets:
    """One thread may add secrets while another searches, so searches iterate over copies."""

    def __init__(self) -> None:
        # A dict keeps the order, so a job's own secrets come before those of its parents.
        self._spellings: dict[str, None] = {}
        self._by_ending: dict[str, list[str]] = {}
        self._ending_lengths: set[int] = set()

    def add(self, secret: str | bytes) -> None:
        for spelling in _spellings(secret):
            if spelling.strip() and spelling not in self._spellings:
                ending = spelling[-_INDEXED_LENGTH:]
                self._by_ending.setdefault(ending, []).append(spelling)
                self._ending_lengths.add(len(ending))
                self._spellings[spelling] = None

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __contains__(self, text: str) -> bool:
        return text in self._spellings

    def find(self, text: str, *, cut_at_end: bool) -> Iterator[Span]:
        if not self._spellings:
            return
        for secret in self._candidates(text):
            yield from _occurrences(secret, text)
        if cut_at_end or "..." in text:
            cuts = [bound for cut in _CUT.finditer(text) for bound in cut.span()]
            bounds = [0, *cuts, len(text)]
            for start, end in zip(bounds[::2], bounds[1::2], strict=True):
                piece = text[start:end]
                if len(piece) >= MIN_LENGTH:
                    for left, right in self._beside_cuts(
                        piece, start > 0, cut_at_end or end < len(text)
                    ):
                        yield start + left, start + right

    def _candidates(self, text: str) -> Iterable[str]:
        if len(self._spellings) <= _MAX_UNINDEXED:
            return list(self._spellings)
        endings = {
            ending
            for length in list(self._ending_lengths)
            for start in range(len(text) - length + 1)
            if (ending := text[start : start + length]) in self._by_ending
        }
        return [secret for ending in endings for secret in self._by_ending[ending]]

    def _beside_cuts(self, piece: str, cut_before: bool, cut_after: bool) -> Iterator[Span]:
        """Find parts of secrets at the ends of a text that was cut before it was masked."""
        # No index helps here. The first secrets are the job's own, and the last are its newest.
        first = list(islice(self._spellings, _MAX_UNINDEXED))
        for secret in {*first, *islice(reversed(self._spellings), _MAX_UNINDEXED)}:
            if cut_before and cut_after and piece in secret:
                yield 0, len(piece)
            if cut_after and (length := _overlap(piece, secret)):
                yield len(piece) - length, len(piece)
            if cut_before and (length := _overlap(secret, piece)):
                yield 0, length


def _spellings(secret: str | bytes) -> Iterator[str]:
    """Yield the secret as it is, and as a repr, JSON, a URL or a stored error would spell it."""
    text = secret.decode(errors="replace") if isinstance(secret, bytes) else secret
    yield text
    if _ONE_SPELLING.fullmatch(text):
        return
    raw = secret if isinstance(secret, bytes) else text.encode(errors="replace")
    in_json = json.dumps(text)[1:-1]
    yield from (repr(text)[1:-1], repr(raw)[2:-1], in_json, repr(in_json)[1:-1], printable(text))
    # A repr escapes single quotes only if the text around the secret has double quotes too.
    yield repr(f'"{text}')[2:-1]
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw))
    yield from map(str.strip, printable_lines(text).split("\n")[:100])


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        must_stand_alone = len(secret) < MIN_LENGTH or (len(secret) < 6 and secret.isdecimal())
        neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
        if not (must_stand_alone and _WORD_CHARACTER.search(neighbours)):
            yield start, end


def _overlap(first: str, second: str) -> int:
    """Return the length of the longest text that both ends ``first`` and starts ``second``."""
    tail, opening = first[-min(len(second), MAX_PIECE) :], second[:MIN_LENGTH]
    start = tail.find(opening) if len(opening) == MIN_LENGTH else -1
    while start >= 0 and not second.startswith(tail[start:]):
        start = tail.find(opening, start + 1)
    return len(tail) - start if start >= 0 else 0
