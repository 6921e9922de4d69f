"""Noticing that a SQLite database was deleted or replaced while it was open.

An open connection goes on using a deleted file, which no other process can see. SQLite also finds
a database's write-ahead log (``-wal``) and the log's index (``-shm``) by name alone, so it would
mix those of the old database into a new one. This module removes them before that can happen.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

try:
    import fcntl
except ImportError:
    # This is Windows, which deletes no open file, and so needs none of this module.
    CAN_LOSE_OPEN_FILES = False
else:
    CAN_LOSE_OPEN_FILES = True

#: Seconds between checks of the log and its index. The database is checked before every call.
_LOG_CHECK_INTERVAL = 0.1


class DatabaseFiles:
    """The three files that one connection has open.

    Each process locks one byte of its log, at an offset given by its database's inode. So even a
    process that has just started can tell that a log belongs to another database. SQLite itself
    locks no part of the log.
    """

    def __init__(self, path: Path) -> None:
        self._database = str(path)
        #: The inode of each file as it was opened. No other file gets the inode of an open one.
        self._inodes: dict[str, int | None] = {}
        self._locked_log: BinaryIO | None = None
        self._log_checked_at = 0.0

    def open(self, connect: Callable[[], sqlite3.Connection]) -> sqlite3.Connection:
        """Connect, after removing a log that another database has left behind."""
        # SQLite keeps the log beside the file that a symbolic link points to.
        real = Path(self._database).resolve()
        self._folder, self._log, self._index = real.parent, f"{real}-wal", f"{real}-shm"
        # The folder is locked only when it has to be, because other programs lock folders too.
        if self._leftovers():
            with _locked(self._folder):
                _remove(*self._leftovers())
        connection = connect()
        self._inodes = {name: _inode(name) for name in (self._database, self._log, self._index)}
        # A database that is only read may have no log.
        with suppress(OSError):
            self._locked_log = open(self._log, "rb", buffering=0)  # noqa: SIM115
            offset = _offset(self._inodes[self._database] or 0)
            fcntl.lockf(self._locked_log, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, offset)
        return connection

    def lost_file(self) -> str | None:
        """Return the name of an open file that has been deleted or replaced, if there is one."""
        if self._is_lost(self._database):
            return self._database
        if (now := time.monotonic()) - self._log_checked_at < _LOG_CHECK_INTERVAL:
            return None
        if (lost := next(filter(self._is_lost, (self._log, self._index)), None)) is None:
            self._log_checked_at = now
        return lost

    def remove_leftovers(self, connection: sqlite3.Connection) -> None:
        """If a file was lost, remove those that are useless without it. Call this before closing.

        Closing is then safe for a new database, because SQLite leaves the log alone if its own
        database is no longer at its path.
        """
        if not any(map(self._is_lost, self._inodes)):
            return
        # The folder may have been deleted too.
        with suppress(FileNotFoundError), _locked(self._folder):
            database_is_lost = self._is_lost(self._database)
            if database_is_lost or _inode(self._log) is None:
                # This saves the latest jobs if the database was only renamed, or the log deleted.
                with suppress(sqlite3.Error):
                    connection.rollback()
                    connection.executescript("PRAGMA wal_checkpoint")
            useless = [self._index, self._log] if database_is_lost else [self._index]
            _remove(*(name for name in useless if _inode(name) == self._inodes[name]))

    def close(self) -> None:
        if self._locked_log is not None:
            self._locked_log.close()

    def _leftovers(self) -> list[str]:
        """Return the index and the log, if they belong to a database that is no longer there."""
        # These come first, because another program may be creating all three files right now.
        found = [name for name in (self._index, self._log) if _inode(name) is not None]
        inode = _inode(self._database)
        return found if inode is None or _is_log_of_another(self._log, inode) else []

    def _is_lost(self, name: str) -> bool:
        return self._inodes[name] not in (None, _inode(name))


def _inode(name: str) -> int | None:
    try:
        return os.stat(name).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _offset(inode: int) -> int:
    # Byte 0 is kept for `_is_log_of_another`.
    return 1 + inode % 2**62


def _is_log_of_another(log: str, inode: int) -> bool:
    """Whether a process is using this log for a database with another inode.

    This tries to lock every byte but the inode's own. Two processes that did so at once would take
    each other for such a user, so they take turns by locking byte 0 first. If that byte is locked,
    this raises ``BlockingIOError``, and the store tries its call again.
    """
    has_turn = False
    try:
        with open(log, "r+b", buffering=0) as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0)
            has_turn = True
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, _offset(inode), 0)
            # A length of 0 means all the bytes that follow.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 0, _offset(inode) + 1)
    except BlockingIOError:
        if has_turn:
            return True
        raise
    except OSError:
        # There is no log, or this process may not write it.
        pass
    return False


def _remove(*names: str) -> None:
    for name in names:
        Path(name).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other processes from making a new log while this one decides to remove the old one.

    If the lock is taken, this raises ``BlockingIOError``, and the store tries its call again.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            # Some file systems lock no folders. The store could never be opened again on those.
            pass
        yield
    finally:
        os.close(descriptor)
