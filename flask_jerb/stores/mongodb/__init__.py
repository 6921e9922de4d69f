"""Jobs in MongoDB, on a standalone server or a replica set."""

from .store import MongoStore

__all__ = ["MongoStore"]
