"""From a URL, or the app's engine, to a store. Nothing here connects."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ConfigError
from .base import Store

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine


def open_store(url: str | URL, namespace: str, instance_path: str) -> Store:
    """The store that a URL names. Relative SQLite paths are under ``instance_path``."""
    text = url.strip() if isinstance(url, str) else url.render_as_string(hide_password=False)
    match = re.match(r"([A-Za-z][\w+]{0,40})://", text)
    scheme = match[1].lower() if match else ""
    text = scheme + text[len(scheme) :]

    if re.fullmatch(r"rediss?(\+sentinel|\+cluster)?|unix", scheme):
        from .redis import RedisStore

        return RedisStore(text, namespace)
    if scheme in ("mongodb", "mongodb+srv"):
        if find_spec("pymongo") is None:
            raise ConfigError("Keeping jobs in MongoDB needs a driver. Run: pip install pymongo")
        from .mongodb import MongoStore

        return MongoStore(text, namespace)

    from .sql import SQLStore
    from .sql.drivers import BACKENDS, parse_url

    backend = BACKENDS.get(scheme.partition("+")[0])
    if backend is None:
        problem = f"has the unknown scheme {scheme}://" if scheme else "has no scheme"
        raise ConfigError(
            f"JERB_URL {problem}. Start it with sqlite://, postgresql://, mysql://, mariadb://,"
            " redis://, rediss:// or mongodb://."
        )
    parsed = parse_url(url)
    return SQLStore(_anchor(parsed, instance_path) if backend == "sqlite" else parsed, namespace)


def open_store_beside(engine: Engine, namespace: str) -> Store:
    """A store in the engine's database, on connections of its own."""
    from .sql import SQLStore

    return SQLStore(engine, namespace)


def _anchor(url: URL, instance_path: str) -> URL:
    from .sql.sqlite import file_of

    path = file_of(url)
    if path is None:
        return url
    return url.set(database=str(Path(instance_path, path))).difference_update_query(["uri"])
