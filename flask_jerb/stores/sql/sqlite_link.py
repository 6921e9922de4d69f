"""A process's one connection to a SQLite database."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from .links import Row, T


@lru_cache(maxsize=512)
def _qmark(sql: str) -> str:
    return sql.replace("%s", "?")


class SQLiteLink:
    """Both the link and its lender. Nothing sleeps while it is lent, so one is enough."""

    def __init__(self, connect: Callable[[], sqlite3.Connection], in_memory: bool) -> None:
        self._connect = connect
        self._in_memory = in_memory
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._connection: sqlite3.Connection | None = None
        #: Counts the connections, since each has a ``data_version`` of its own.
        self.generation = 0
        _links.add(self)

    def lend(self, work: Callable[..., T], args: tuple[Any, ...], started: float) -> T:
        if self._pid != os.getpid():
            self._adopt()
        with self._lock:
            connection = self._connection or self._open()
            try:
                if connection.in_transaction:  # An interrupt hit the rollback below.
                    connection.rollback()
                return work(self, *args)
            except BaseException:
                connection.rollback()
                raise

    def read(self, sql: str, params: Sequence[object] = ()) -> Sequence[Row]:
        return self._cursor.execute(_qmark(sql), params).fetchall()

    def write(self, sql: str, params: Sequence[object] = ()) -> int:
        return self._cursor.execute(_qmark(sql), params).rowcount

    def write_many(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        return self._cursor.executemany(_qmark(sql), rows).rowcount

    def close(self) -> None:
        with self._lock:
            if self._connection is not None and not self._in_memory:
                self._connection = None
                self._release()

    def _open(self) -> sqlite3.Connection:
        connection = self._connect()
        self._release = weakref.finalize(self, connection.close)
        self._release.atexit = False
        self._cursor = connection.cursor()
        self.generation += 1
        self._connection = connection
        return connection

    def _adopt(self) -> None:
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self.close()  # Still open only if the fork bypassed Python's hooks, as uWSGI's does.


# SQLite tracks file locks per process, and a child inherits the notes but not the locks. Even
# its new connections would then write unprotected, so none may be open across a fork.
_links: weakref.WeakSet[SQLiteLink] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = []
    for link in sorted(_links, key=id):
        if link._pid != os.getpid():
            link._adopt()
        link._lock.acquire()
        _forking.held.append(link._lock)
        link.close()


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
