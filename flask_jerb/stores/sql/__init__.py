"""The store for SQLite, PostgreSQL, MySQL and MariaDB."""

from .schema import table_names
from .store import SQLStore

__all__ = ["SQLStore", "table_names"]
