"""How long a failed job waits before its next attempt."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from datetime import timedelta
from typing import Final

from .log import logger
from .parsing import read_number, read_seconds, show

__all__ = ["MAX_DELAY", "Backoff", "default", "delay_for", "exponential", "linear"]

#: Seconds, or a function of the attempt that just failed, counted from 1.
Backoff = float | timedelta | Callable[[int], float | timedelta]

#: No retry waits longer than this: 30 days.
MAX_DELAY: Final = 30 * 86400.0

# Apart from the global generator, which jobs may seed and forked processes share.
_random = random.SystemRandom()


def default(attempt: int) -> float:
    """n⁴ + 15 seconds, n counted from 0, and up to a tenth more."""
    n = min(max(attempt - 1, 0), 1000)
    return min((n**4 + 15) * _random.uniform(1, 1.1), MAX_DELAY)


def exponential(
    base: float | timedelta = 1,
    factor: float = 2,
    *,
    cap: float | timedelta = MAX_DELAY,
    jitter: float = 0,
) -> Callable[[int], float]:
    """Wait ``base`` seconds, then ``factor`` times as long each time, up to ``cap``.

    ``jitter`` takes up to that fraction off each delay at random.
    """
    first = read_seconds(base, "backoff.exponential: base", positive=True)
    growth = read_number(factor, "backoff.exponential: factor", least=1)
    return _bounded(lambda n: first * growth ** (n - 1), cap, jitter, "backoff.exponential")


def linear(
    step: float | timedelta = 15, *, cap: float | timedelta = MAX_DELAY, jitter: float = 0
) -> Callable[[int], float]:
    """Wait ``step`` seconds, then that much longer each time, up to ``cap``.

    ``jitter`` takes up to that fraction off each delay at random.
    """
    seconds = read_seconds(step, "backoff.linear: step")
    return _bounded(lambda n: seconds * n, cap, jitter, "backoff.linear")


def _bounded(
    curve: Callable[[int], float], cap: float | timedelta, jitter: float, where: str
) -> Callable[[int], float]:
    longest = min(read_seconds(cap, f"{where}: cap"), MAX_DELAY)
    spread = read_number(jitter, f"{where}: jitter", most=1)

    def delay(attempt: int) -> float:
        try:
            seconds = curve(attempt)
        except OverflowError:
            seconds = math.inf
        # Jitter comes last, so that jobs which have reached the cap still spread out.
        return min(seconds, longest) * _random.uniform(1 - spread, 1)

    return delay


def delay_for(backoff: Backoff, attempt: int) -> float:
    """The seconds to wait after ``attempt``: from 0 to ``MAX_DELAY``, whatever ``backoff`` does."""
    try:
        delay = backoff(attempt) if callable(backoff) else backoff
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        if isinstance(seconds, bool) or not seconds >= 0:
            raise ValueError(f"A backoff must return 0 seconds or more, not {show(delay)}.")
        return float(min(seconds, MAX_DELAY))
    except (Exception, SystemExit):
        logger.exception("A backoff failed for attempt %d, so the default one is used.", attempt)
        return default(attempt)
