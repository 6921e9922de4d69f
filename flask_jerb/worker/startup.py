"""What a worker does before its first job: check the settings, plan the pools, log a summary."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from difflib import get_close_matches

from sqlalchemy import Engine, QueuePool

from ..compat.sqlalchemy import max_overflow
from ..config.parsing import nearest, read_int, read_list, read_name
from ..config.settings import Settings
from ..core.fleet import PoolInfo
from ..core.methods import refuse_class_method
from ..core.registry import check_secret_parameters
from ..core.state import AppState
from ..errors import ConfigError, JerbError, StoreUnavailable
from ..log import logger
from ..schedules import scheduler

_BLOCKING_DRIVERS = ("mariadbconnector", "mysqlconnector")
_MAX_LISTED_JOBS = 12


def check_platform() -> None:
    """Refuse Windows. Call this first, because most of the worker cannot be imported there."""
    if not hasattr(os, "fork"):
        raise JerbError(
            "A worker cannot run on Windows, because it needs fork() and POSIX signals. Run it in"
            " WSL, in a container or on another machine. Enqueueing, jerb.drain() and the dashboard"
            " do work here."
        )


def load_jobs(state: AppState) -> None:
    """Import ``JERB_IMPORTS``, and refuse class methods and settings that fit no job."""
    state.import_jobs()
    for definition in list(state.registry.by_name.values()):
        refuse_class_method(definition.function, definition.class_body)
    for name in state.settings.jobs:
        if name not in state.registry.by_name:
            if name in state.registry.remote_names:
                continue
            hint = (
                nearest(name, known) if (known := state.registry.by_name) else "Check JERB_IMPORTS."
            )
            raise ConfigError(f"JERB_JOBS names {name!r}, but no job has that name. {hint}")
        secrets = state.settings.jobs[name].get("secrets", ())
        check_secret_parameters(
            state.registry.by_name[name].function, secrets, f"JERB_JOBS[{name!r}]"
        )


def check(state: AppState) -> None:
    """Load the jobs, and raise ``ConfigError`` if a worker cannot run with these settings."""
    load_jobs(state)
    # Importing croniter runs a subprocess, which gevent allows only in the main thread. So it must
    # not be left to a job, which may build its first `Cron` in gevent's thread pool.
    importlib.import_module("croniter")
    scheduler.check(state)
    if not state.unopened_store.shared:
        raise ConfigError(
            "The jobs are in a private store in memory, as under TESTING, where a worker would see"
            " none. In tests call jerb.drain(); otherwise turn TESTING off or set JERB_URL."
        )


def summarize(state: AppState, pools: Sequence[PoolInfo], processes: int = 1) -> None:
    """Log the store, the pools and the jobs, and warn about settings that will cause trouble."""
    names = sorted(state.registry.by_name)
    more = f" and {len(names) - _MAX_LISTED_JOBS} more" if len(names) > _MAX_LISTED_JOBS else ""
    each = f", in each of {processes} processes" if processes > 1 else ""
    logger.info("Store: %s", state.unopened_store.describe())
    logger.info("Pools: %s%s", "; ".join(describe_pool(p, state.settings) for p in pools), each)
    logger.info("Jobs:  %s%s", ", ".join(names[:_MAX_LISTED_JOBS]) or "none", more)
    if not names:
        logger.warning("No job is registered. Import the jobs' module, or add it to JERB_IMPORTS.")
    _check_queues(state, pools)
    for engine in state.engines().values():
        _check_engine(engine, sum(pool.size for pool in pools))
    try:
        warnings = state.store.warnings()
    except StoreUnavailable:
        return
    for warning in warnings:
        logger.warning("%s", warning)


def _check_queues(state: AppState, pools: Sequence[PoolInfo]) -> None:
    """Warn of a likely typo. It cannot be an error, because a call may choose any queue."""
    options = filter(None, map(state.options_named, state.registry.by_name))
    known = {"default", *state.settings.queues, *(each.queue for each in options)}
    for queue in (queue for pool in pools for queue in pool.queues or () if queue not in known):
        for close in get_close_matches(queue, sorted(known), 1, 0.8):
            logger.warning("No job declares the queue %r. Did you mean %r?", queue, close)


def _check_engine(engine: Engine, slots: int) -> None:
    if engine.dialect.driver in _BLOCKING_DRIVERS:
        logger.warning(
            "The app's database driver, %s, blocks all other jobs while it waits. Install PyMySQL"
            " and start the URL with mysql+pymysql://.",
            engine.dialect.driver,
        )
    pool = engine.pool
    if isinstance(pool, QueuePool) and 0 <= max_overflow(pool) < slots - pool.size():
        logger.warning(
            "There are %d slots, but the app's database pool has %d connections, so jobs may wait"
            " for one. Raise pool_size in SQLALCHEMY_ENGINE_OPTIONS if most jobs use the database.",
            slots,
            pool.size() + max_overflow(pool),
        )


def plan_pools(
    settings: Settings, queues: Sequence[str] | None = None, concurrency: int | None = None
) -> list[PoolInfo]:
    """Return the pools of one worker process.

    There is one general pool, and one for each queue that ``JERB_WORKERS`` names.

    :param queues: The queues to serve. The default is all queues.
    :param concurrency: The size of the general pool. The default is ``JERB_CONCURRENCY``.
    """
    size = settings.concurrency if concurrency is None else read_int(concurrency, "concurrency")
    if queues is not None:
        queues = [read_name(queue, "queues") for queue in read_list(queues, "queues")]
    dedicated = settings.workers
    chosen = concurrency is not None or not settings.concurrency_is_default
    if queues is None:
        pools = [PoolInfo(size, None, tuple(dedicated), counts_isolated=chosen)]
    else:
        shared = tuple(q for q in dict.fromkeys(queues) if q not in dedicated)
        pools = [PoolInfo(size, shared, counts_isolated=chosen)]
    pools += [PoolInfo(n, (q,)) for q, n in dedicated.items() if queues is None or q in queues]
    if not (pools := [pool for pool in pools if pool.size and pool.queues != ()]):
        raise ConfigError("This worker would have no slots. Check JERB_WORKERS and --queues.")
    return pools


def describe_pool(pool: PoolInfo, settings: Settings) -> str:
    """Describe a pool for the log, as in "10 slots for all queues"."""

    def weighted(queue: str) -> str:
        weight = settings.queues.get(queue, 1)
        return queue if weight == 1 or queue in settings.workers else f"{queue} (weight {weight:g})"

    slots = f"{pool.size} slot{'s' * (pool.size != 1)} for "
    if pool.queues is not None:
        return slots + ", ".join(map(weighted, pool.queues))
    named = [weighted(queue) for queue in settings.queues if queue not in pool.but]
    rest = "all other queues" if named or pool.but else "all queues"
    return slots + (f"{', '.join(named)} and {rest}" if named else rest)
