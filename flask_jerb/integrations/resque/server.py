"""Resque's Redis, and the scripts that run on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...errors import StoreUnavailable
from ...stores.redis import scripts, server
from ...stores.redis.link import Link

if TYPE_CHECKING:
    from ...settings import ResqueSetting


class Server:
    def __init__(self, setting: ResqueSetting) -> None:
        prefix = setting.namespace.removesuffix(":") + ":"
        self._server = server.Server(setting.url, prefix)
        self._link = Link(self._server, prefix, _source)

    def run(self, script: str, *arguments: object) -> Any:
        words = (word if isinstance(word, bytes) else str(word).encode() for word in arguments)
        try:
            return self._link.run(script, *words, repeatable=False)
        except StoreUnavailable as error:
            raise StoreUnavailable(f"Resque's {error}") from None

    def close(self) -> None:
        self._link.close()
        self._server.close()


def _source(script: str) -> bytes:
    return scripts.join(__package__, "prelude", script)
