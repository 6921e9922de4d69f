"""A test that asks for `backend` or `own_backend` runs once for each kind of store."""

import argparse
import functools
import importlib
import os
import sys
from contextlib import ExitStack, closing

import pytest
from flask import Flask

from flask_jerb import Jerb
from tests.support.backends import ALL_KINDS, DEFAULT_KINDS, HEAVY_KINDS, SERVER_TYPES, Backend
from tests.support.project import Project, close_app
from tests.support.servers import MissingServer
from tests.support.sites import folder, make_site, site, test_site, write_site  # noqa: F401

pytest_plugins = ["tests.support.skips"]
#: These tests need heavy libraries, and run only when they are named: `make test-libraries`.
collect_ignore = ["libraries"]
#: --quick deselects the tests that use these fixtures, which exist to run other processes.
PROCESS_FIXTURES = {"project", "own_project", "folder", "browser"}
#: The audit events that Python raises just before it starts a process.
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}


def known_kinds(names):
    names = [name.strip().lower() for name in names]
    if unknown := set(names) - {"all", *ALL_KINDS}:
        raise argparse.ArgumentTypeError(
            f"Unknown stores {sorted(unknown)}. Choose from all, {', '.join(ALL_KINDS)}."
        )
    return ALL_KINDS if "all" in names else tuple(dict.fromkeys(names))


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Run only the SQLite tests that start no process."
    )
    parser.addoption(
        "--stores",
        type=lambda text: known_kinds(text.split(",")),
        help=f"Comma-separated stores to test on: all, {', '.join(ALL_KINDS)}.",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "stores(*kinds, on_request=None): on these or 'all', and one more if asked"
    )
    config.addinivalue_line("markers", "with_server: not on SQLite, which has no server")
    config.addinivalue_line("markers", "slow: left out by --quick, whatever fixtures it uses")


def pytest_collection_finish(session):
    """Under --quick, stop and skip any remaining test just before it would start a process."""

    def skip_instead_of_starting(event, arguments):
        if event in PROCESS_EVENTS and "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("--quick leaves out the tests that start a process.")

    if session.config.getoption("quick"):
        # Importing croniter runs a subprocess, for which every test of cron would be skipped.
        importlib.import_module("croniter")
        sys.addaudithook(skip_instead_of_starting)


def pytest_generate_tests(metafunc):
    if "store_kind" in metafunc.fixturenames:
        asked = metafunc.config.getoption("stores") or ()
        if marker := metafunc.definition.get_closest_marker("stores"):
            extra = [kind for kind in asked if kind == marker.kwargs.get("on_request")]
            kinds = known_kinds([*marker.args, *extra])
        else:
            kinds = asked or DEFAULT_KINDS
        if metafunc.definition.get_closest_marker("with_server"):
            # A test needs one parameter. Redis is deselected if only SQLite was asked for.
            kinds = [kind for kind in kinds if SERVER_TYPES[kind]] or ["redis"]
        params = [
            pytest.param(kind, marks=[pytest.mark.xdist_group(kind)] if kind in HEAVY_KINDS else [])
            for kind in kinds
        ]
        metafunc.parametrize("store_kind", params)


def pytest_collection_modifyitems(config, items):
    quick = config.getoption("quick")
    wanted = {None, "sqlite"} if quick else {None, *(config.getoption("stores") or ALL_KINDS)}
    kept, dropped = [], []
    for item in items:
        kind = item.callspec.params.get("store_kind") if hasattr(item, "callspec") else None
        slow = item.get_closest_marker("slow") or not PROCESS_FIXTURES.isdisjoint(item.fixturenames)
        too_slow = quick and slow
        (kept if kind in wanted and not too_slow else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingServer as missing:
        pytest.skip(str(missing))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def shared_server():
    """`shared_server(Redis)` is the session's server of that type. Leave it running."""
    with ExitStack() as stack:
        yield functools.cache(lambda server_type: stack.enter_context(server_type()))


@pytest.fixture
def backend(store_kind, shared_server, tmp_path):
    """A namespace of the test's own, on a server that other tests share."""
    if store_kind == "sqlite":
        yield Backend.in_directory(tmp_path)
        return
    backend = Backend.on_server(store_kind, shared_server(SERVER_TYPES[store_kind]))
    yield backend
    backend.server.drop_namespace(backend.namespace)


@pytest.fixture
def own_backend(store_kind, tmp_path):
    """A backend whose server the test may kill, restart or freeze. SQLite has no server."""
    if store_kind == "sqlite":
        yield Backend.in_directory(tmp_path)
        return
    durable = ("--appendonly", "yes", "--appendfsync", "always") if store_kind == "redis" else ()
    with SERVER_TYPES[store_kind](*durable) as server:
        yield Backend.on_server(store_kind, server)


@pytest.fixture
def app(backend, tmp_path):
    """An app in the test's own process, on each store."""
    app = Flask("test", instance_path=str(tmp_path / "instance"))
    app.config.update(backend.config)
    yield app
    if "jerb" in app.extensions:
        close_app(app)


@pytest.fixture
def jerb(app):
    return Jerb(app)


@pytest.fixture
def project(backend, tmp_path):
    """An app in a folder, for real workers, on each store."""
    with closing(Project(tmp_path, backend.config)) as project:
        yield project


@pytest.fixture
def own_project(own_backend, tmp_path):
    """The same, on a server that the test may kill."""
    with closing(Project(tmp_path, own_backend.config)) as project:
        yield project
