import os
import signal
import sqlite3
import textwrap
from contextlib import closing

import psutil
import pytest

from tests.support.backends import SERVER_TYPES
from tests.support.processes import is_alive
from tests.support.waiting import wait_until

#: For behaviour in which the store plays little part.
any_store = pytest.mark.stores("redis", on_request="mongodb")
#: SQLite has no server to stop, to stand in front of, or to keep another time.
with_server = pytest.mark.with_server

#: `hold(name)` runs until the test opens the gate of that name.
HOLD = """
import contextlib, ctypes, sys

@jerb.job(retries=0)
def hold(name):
    try:
        log("start", name=name, attempt=current_job.attempt)
        gate(name)
    except JobInterrupted:
        log("interrupted", name=name)
        raise
    log("end", name=name)
    return os.getpid()

@jerb.job(retries=0)
def quick(value=None):
    log("quick", value=value)
    return value

def hang_in_c():
    sum(range(10**15))
"""


def write(project, source="", **config):
    return project.write(HOLD + textwrap.dedent(source), **config)


def reaches(job, status, timeout=60):
    wait_until(lambda: job.refresh().status == status, timeout, f"{job.name} to be {status}")
    return job


def all_gone(processes):
    assert processes, "No process was found, so there is none to wait for."
    wait_until(lambda: not any(map(is_alive, processes)), what="the processes to end")


def named(events, name):
    return [event for event in events if event["name"] == name]


def freeze(worker, backend):
    """Stop a worker's processes, at a moment when none holds a lock that all others need."""
    while True:
        os.killpg(worker.pid, signal.SIGSTOP)
        process_tree = [psutil.Process(worker.pid), *worker.children()]
        wait_until(lambda: all(p.status() == psutil.STATUS_STOPPED for p in process_tree))  # noqa: B023
        if SERVER_TYPES[backend.kind] or _writable(backend.url.removeprefix("sqlite:///")):
            return
        os.killpg(worker.pid, signal.SIGCONT)


def _writable(path):
    with closing(sqlite3.connect(path, timeout=0.2)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True
