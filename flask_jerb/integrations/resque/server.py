"""Resque's Redis, and the scripts that run on it."""

from __future__ import annotations

from functools import cache, cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from ...errors import StoreUnavailable
from ...stores.redis.clients import Client, make_client, read_url
from ...stores.redis.server import FAILURES

if TYPE_CHECKING:
    from ...settings import ResqueSetting


class Server:
    def __init__(self, setting: ResqueSetting) -> None:
        self._url = setting.url
        self._label = read_url(setting.url).label
        self._prefix = setting.namespace.removesuffix(":") + ":"
        self._scripts: dict[str, Any] = {}

    @cached_property
    def _client(self) -> Client:
        return make_client(self._url)

    def run(self, script: str, *arguments: Any) -> Any:
        try:
            if script not in self._scripts:
                self._scripts[script] = self._client.register_script(_source(script))
            return self._scripts[script]([self._prefix], arguments)
        except FAILURES as error:
            raise StoreUnavailable(f"Resque's Redis at {self._label} failed: {error}") from None

    def close(self) -> None:
        if self._scripts:
            self._client.close()


@cache
def _source(script: str) -> bytes:
    folder = files(__package__) / "lua"
    return b"".join((folder / f"{part}.lua").read_bytes() for part in ("prelude", script))
