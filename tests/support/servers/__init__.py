"""Throwaway servers on free loopback ports."""

from .base import MissingServer, Server
from .mongodb import Mongo
from .mysql import MariaDB, MySQL
from .postgresql import PgBouncer, Postgres
from .redis import Redis

__all__ = ["MariaDB", "MissingServer", "Mongo", "MySQL", "PgBouncer", "Postgres", "Redis", "Server"]
