"""Making psycopg2, mysqlclient and gRPC yield, since gevent's patch does not reach their C code.

psycopg 3 yields by itself, and only gets a quicker way to wait.

Each library is adapted as it is imported, whether by the app or by a job. That has to happen before
the app opens its first connection, so a worker process runs this file by its path right after
gevent's patch. For that reason, the file imports nothing from Flask-Jerb.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import gevent
from gevent.hub import Waiter
from gevent.socket import wait_read, wait_write

#: Each waiting call of gRPC or mysqlclient holds a native thread. Threads are started on demand.
_NATIVE_THREADS = 256
_MYSQL_CALLS = ("query", "store_result", "next_result", "commit", "rollback", "ping")


def install() -> None:
    """Adapt the libraries that have been imported, and the others when they are."""
    if any(type(finder).__name__ == _JerbImportHook.__name__ for finder in sys.meta_path):
        return
    adapters = {
        "psycopg.waiting": _adapt_psycopg,
        "psycopg2": _adapt_psycopg2,
        "MySQLdb.connections": _adapt_mysqlclient,
        "grpc": _adapt_grpc,
    }
    for name in adapters.keys() & sys.modules.keys():
        adapters.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _JerbImportHook(adapters))


class _JerbImportHook:
    """Calls a function with a module, right after the module has been executed."""

    def __init__(self, adapters: dict[str, Callable[[Any], None]]) -> None:
        self._adapters = adapters

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        # The entry is removed meanwhile, so that the search below passes over this hook.
        if (adapt := self._adapters.pop(name, None)) is None:
            return None
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._adapters[name] = adapt
        if spec is not None and spec.origin is not None:
            execute = spec.loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    adapt(module)

            spec.loader.exec_module = exec_module
        return spec


def _native_threads() -> Any:
    pool: Any = gevent.get_hub().threadpool
    if pool.maxsize < _NATIVE_THREADS:
        pool.maxsize = _NATIVE_THREADS
    return pool


def _adapt_mysqlclient(connections: Any) -> None:
    for name in _MYSQL_CALLS:
        setattr(connections.Connection, name, _in_thread(getattr(connections.Connection, name)))


def _in_thread(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a blocking method so that it runs in a native thread while its greenlet waits."""

    def outcome(*args: Any) -> tuple[Any, Exception | None]:
        # The thread pool would print an exception as well as pass it on.
        try:
            return method(*args), None
        except Exception as error:
            return None, error

    @functools.wraps(method)
    def call(*args: Any) -> Any:
        pending, interrupt = _native_threads().spawn(outcome, *args), None
        while not pending.ready():
            try:
                pending.wait()
            except BaseException as stop:
                # The caller would close the connection while the thread is still using it.
                interrupt = stop
        result, error = pending.get()
        if (failure := interrupt or error) is not None:
            raise failure
        return result

    return call


def _adapt_grpc(grpc: Any) -> None:
    importlib.import_module("grpc.experimental.gevent").init_gevent()
    pool = _native_threads()

    def thread(*args: Any, target: Any = None, **options: Any) -> threading.Thread:
        # ``init_gevent`` does not cover ``grpc.aio``, whose poller would block the process.
        if getattr(target, "__name__", "") == "_poll_wrapper":
            target = functools.partial(pool.apply, target)
        return threading.Thread(*args, target=target, **options)  # type: ignore[misc]

    core: Any = importlib.import_module("grpc._cython.cygrpc")
    core.threading = types.SimpleNamespace(**{**vars(threading), "Thread": thread})


def _adapt_psycopg(waiting: Any) -> None:
    """Wait on the event loop itself. That takes much less CPU time than gevent's ``poll``."""
    usual_wait = waiting.wait
    # The worker adds a function for each socket, which cancels the query of a stopped job.
    on_interrupt = waiting.jerb_on_interrupt = dict[int, Callable[[], None]]()

    def wait(steps: Any, fileno: int, *args: Any, **options: Any) -> Any:
        # An ordinary query has only an interval, at which psycopg wants to look for interrupts.
        interval = options.get("interval")
        if not interval or options.get("timeout") is not None:
            return usual_wait(steps, fileno, *args, **options)
        try:
            events = next(steps)
            while True:
                events = steps.send(_ready_events(fileno, int(events), interval))
        except StopIteration as done:
            return done.value
        except BaseException as error:
            if not isinstance(error, Exception) and fileno in on_interrupt:
                on_interrupt[fileno]()
            raise

    waiting.wait = wait


def _ready_events(fileno: int, events: int, seconds: float) -> int:
    """Return which events have occurred on a socket, or 0 after the time has passed.

    gevent and psycopg both use 1 for reading and 2 for writing.
    """
    hub: Any = gevent.get_hub()
    waiter: Any = Waiter(hub)
    with hub.loop.io(fileno, events) as watcher, hub.loop.timer(seconds) as timer:
        watcher.start(waiter.switch, pass_events=True)
        timer.start(waiter.switch, 0)
        if ready := int(waiter.get()) & events:
            return ready
    try:
        os.fstat(fileno)
    except OSError as error:
        # Another greenlet has closed the connection, so no event will ever come.
        raise sys.modules["psycopg"].OperationalError("connection socket closed") from error
    return 0


def _adapt_psycopg2(psycopg2: Any) -> None:
    connect = psycopg2._connect

    def green_connect(dsn: str, connection_factory: Any = None, **options: Any) -> Any:
        factory = connection_factory or psycopg2.extensions.connection
        return connect(dsn, connection_factory=_extended(factory, _Connection), **options)

    psycopg2._connect = green_connect
    _set_wait_callback(_wait_for_psycopg2)


def _set_wait_callback(callback: Callable[[Any], None] | None) -> None:
    sys.modules["psycopg2"].extensions.set_wait_callback(callback)


def _wait_for_psycopg2(connection: Any) -> None:
    extensions = sys.modules["psycopg2"].extensions
    while (state := connection.poll()) != extensions.POLL_OK:
        try:
            (wait_read if state == extensions.POLL_READ else wait_write)(connection.fileno())
        except BaseException:
            # psycopg2 closes the connection next, so this is the last chance to cancel its query.
            if on_interrupt := getattr(connection, "jerb_on_interrupt", None):
                on_interrupt()
            raise


@contextlib.contextmanager
def _without_wait_callback() -> Iterator[None]:
    """psycopg2 refuses COPY and large objects while a wait callback is set."""
    _set_wait_callback(None)
    try:
        yield
    finally:
        _set_wait_callback(_wait_for_psycopg2)


@functools.lru_cache(256)
def _extended(factory: Any, mixin: type) -> Any:
    """Return a subclass of a connection or cursor class, with the mixin just above the C class."""
    if not isinstance(factory, type) or issubclass(factory, mixin):
        return factory
    if factory.__module__ == "psycopg2.extensions":
        return type(factory.__name__, (mixin, factory), {})
    extensions = sys.modules["psycopg2"].extensions
    base = extensions.cursor if mixin is _Cursor else extensions.connection
    return type(factory.__name__, (factory, _extended(base, mixin)), {})


class _Connection:
    def cursor(
        self: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kw: Any
    ) -> Any:
        factory = cursor_factory or self.cursor_factory or sys.modules["psycopg2"].extensions.cursor
        return super().cursor(name, _extended(factory, _Cursor), *args, **kw)  # type: ignore[misc]

    def lobject(self, *args: Any, **kwargs: Any) -> Any:
        with _without_wait_callback():
            return super().lobject(*args, **kwargs)  # type: ignore[misc]


class _Cursor:
    """Runs COPY so that other greenlets run while it waits to start, and between its chunks."""

    def copy_expert(self, sql: Any, file: Any, size: int = 8192) -> None:
        with _without_wait_callback():
            super().copy_expert(_statement_class()(sql), _YieldingFile(file), size)  # type: ignore[misc]

    def copy_from(
        self,
        file: Any,
        table: str,
        sep: str = "\t",
        null: str = "\\N",
        size: int = 8192,
        columns: Any = None,
    ) -> None:
        self.copy_expert(_copy_statement(table, columns, "FROM STDIN", sep, null), file, size)

    def copy_to(
        self, file: Any, table: str, sep: str = "\t", null: str = "\\N", columns: Any = None
    ) -> None:
        self.copy_expert(_copy_statement(table, columns, "TO STDOUT", sep, null), file)


def _copy_statement(table: str, columns: Any, direction: str, sep: str, null: str) -> Any:
    sql = importlib.import_module("psycopg2.sql")
    names = [sql.Identifier(column) for column in columns or ()]
    listed = sql.SQL("({})").format(sql.SQL(",").join(names)) if names else sql.SQL("")
    return sql.SQL("COPY {}{} {} WITH DELIMITER AS {} NULL AS {}").format(
        sql.Identifier(table), listed, sql.SQL(direction), sql.Literal(sep), sql.Literal(null)
    )


@functools.cache
def _statement_class() -> Any:
    composable: Any = importlib.import_module("psycopg2.sql").Composable

    class Statement(composable):  # type: ignore[misc]
        """Sets the callback again, after psycopg2 has checked for it and before it sends COPY."""

        def as_string(self, context: Any) -> Any:
            _set_wait_callback(_wait_for_psycopg2)
            text = self._wrapped
            return text.as_string(context) if isinstance(text, composable) else text

    return Statement


class _YieldingFile:
    """Stands in for the file of a COPY, and lets other greenlets run as the data passes."""

    def __init__(self, file: Any) -> None:
        self._file = file

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """psycopg2 writes ``str`` to a text file, and ``bytes`` to any other."""
        return io.TextIOBase if isinstance(self._file, io.TextIOBase) else _YieldingFile

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._file, name)

        def call(*args: Any) -> Any:
            gevent.sleep(0)
            return method(*args)

        return call
