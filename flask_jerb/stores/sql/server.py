"""What the databases that have a server share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Generic

import sqlalchemy as sa

from .dialect import Trouble
from .drivers import address
from .server_links import L, ServerLinks, Silent
from .stepwise import StepwiseDialect


class ServerDialect(StepwiseDialect, Generic[L]):
    lock_or_skip = " FOR UPDATE SKIP LOCKED"
    links: ServerLinks[L]

    def __init__(self, engine: sa.Engine, namespace: str, make_link: Callable[..., L]) -> None:
        super().__init__(engine.url, namespace)
        self.sql_dialect = engine.dialect
        self.links = ServerLinks(engine, make_link)

    @abstractmethod
    def classify(self, error: Exception) -> Trouble:
        """What an error from the driver or its socket means."""

    def diagnose(self, error: Exception) -> Trouble | None:
        error = getattr(error, "orig", None) or error
        if isinstance(error, Silent):
            return Trouble.UNAVAILABLE
        if not isinstance(error, OSError | self.sql_dialect.loaded_dbapi.Error):
            return None
        if (trouble := self.classify(error)) is Trouble.DISCONNECTED:
            self.links.close()
        return trouble

    def is_at(self, url: sa.URL) -> bool:
        return address(url) == address(self.url)
