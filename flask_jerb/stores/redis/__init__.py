"""Jobs in Redis or Valkey: one server, a Sentinel set or a Cluster."""

from .clients import make_client
from .store import RedisStore

__all__ = ["RedisStore", "make_client"]
