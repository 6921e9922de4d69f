"""Job ids: version 7 UUIDs, made by the client so that an insert is safe to repeat."""

from __future__ import annotations

import os
import re

_TICKS_PER_SECOND = 1000 * 4096
#: Whether a string has the form of an id.
is_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_last_tick = 0


def new_id(now: float) -> str:
    """An id that cannot be guessed, and sorts after the last one that this process made."""
    global _last_tick
    tick = int(now * _TICKS_PER_SECOND)
    if 0 <= _last_tick - tick < _TICKS_PER_SECOND:
        tick = _last_tick + 1
    _last_tick = tick
    return _format(tick, os.urandom(8))


def derived_id(at: float, digest: bytes) -> str:
    """The id that every process arrives at for this time and digest."""
    return _format(int(at * _TICKS_PER_SECOND), digest[:8])


def _format(tick: int, noise: bytes) -> str:
    time, rest = f"{tick:015x}", noise.hex()
    variant = "89ab"[noise[0] >> 6]
    return f"{time[:8]}-{time[8:12]}-7{time[12:]}-{variant}{rest[1:4]}-{rest[4:]}"


def created_at(id: str) -> float:
    return int(id[:8] + id[9:13], 16) / 1000


def read_id(given: object) -> str | None:
    """The id of a job or batch, or one as people paste it; None if it cannot be one."""
    id = str(getattr(given, "id", given)).strip().lower()
    return id if is_id(id) else None


def new_token(owner: str = "") -> str:
    """A claim in ``owner``'s name. Without one, it only outdates what others have read."""
    return f"{owner}:{os.urandom(6).hex()}"


def owner_of(token: str) -> str:
    return token.partition(":")[0]
