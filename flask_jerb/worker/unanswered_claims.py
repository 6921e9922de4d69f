"""Handing back the jobs of claims that got no reply, and that may still have taken jobs."""

from __future__ import annotations

from ..core import outcomes
from ..records import RUNNING
from ..stores import Query, Store
from ..stores.helpers import pages, write

#: Seconds after the store is back during which it may still run a claim that it did not answer.
_LATE_CLAIM_WINDOW = 600.0


class UnansweredClaims:
    """The tokens of such claims, and when to search for their jobs.

    A store cannot look jobs up by token, so a search reads the running jobs of all workers. Nearly
    every claim has run, if it ever will, by the time that the store answers again. So the first
    search comes at once, and each pause is as long as all the earlier ones together.
    """

    def __init__(self) -> None:
        #: Each token, with the time of the first search for it.
        self._tokens: dict[str, float | None] = {}
        self._next_search_at = 0.0

    def add(self, token: str) -> None:
        self._tokens[token] = None

    def hand_back(self, store: Store, now: float) -> None:
        """Search if that is due. ``now`` is the monotonic time."""
        if not self._tokens or (now < self._next_search_at and None not in self._tokens.values()):
            return
        # Tokens that are added during the search are left for the next one.
        tokens = {token: now if at is None else at for token, at in self._tokens.items()}
        self._tokens |= tokens
        # This is set first, so that searches that fail become rarer too.
        self._next_search_at = now + (now - max(tokens.values()))
        for page in pages(store, Query([RUNNING])):
            write(store, [outcomes.handed_back(r) for r in page if r.token in tokens])
        for token, first_search_at in tokens.items():
            if now - first_search_at > _LATE_CLAIM_WINDOW:
                del self._tokens[token]
