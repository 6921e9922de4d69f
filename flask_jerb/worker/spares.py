"""Keeping the overflow connections of the app's pool for the jobs that come next.

SQLAlchemy closes a connection that comes back to a full pool. Jobs end in waves, so it would close
several just before the next wave opens as many, at up to 20 ms each.
"""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import gevent
from gevent.monkey import get_original
from sqlalchemy import Engine, QueuePool
from sqlalchemy.util.queue import Full

#: Seconds that a spare connection stays open.
_LINGER = 1.0
_thread_id = get_original("_thread", "get_ident")


def keep(engine: Engine) -> None:
    if type(pool := engine.pool) is QueuePool:
        pool._do_return_conn = partial(_take_back, pool, _here())  # type: ignore[method-assign]


def _here() -> tuple[int, int]:
    return os.getpid(), _thread_id()


def _take_back(pool: QueuePool, home: tuple[int, int], record: Any) -> None:
    # Another thread, or a fork, may have no event loop to run the greenlet.
    if pool._pool.full() and _here() == home:
        gevent.spawn(_linger, pool, home, record)
    else:
        QueuePool._do_return_conn(pool, record)


def _linger(pool: QueuePool, home: tuple[int, int], record: Any) -> None:
    try:
        pool._pool.put(record, True, _LINGER)
    except Full:
        if _here() == home:  # In a fork, closing it would end it for the parent too.
            QueuePool._do_return_conn(pool, record)
