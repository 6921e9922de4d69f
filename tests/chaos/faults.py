"""Three workers and a store, and the things that go wrong with them."""

import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from flask_jerb import StoreUnavailable
from tests.support.waiting import wait_until

WORKERS = 3


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float
    #: The processes that it hit.
    pids: frozenset[int]


class Fleet:
    def __init__(self, project, jerb, server, lease):
        self.faults = []
        self._project = project
        self._jerb = jerb
        self._server = server
        self._lease = lease
        self._workers = [self._start() for _ in range(WORKERS)]
        for index in range(WORKERS):
            self._process_of(index)

    def round(self, random):
        """Every kind of fault once, as calls in a random order."""
        kinds = [self.kill_process, self.kill_worker, self.terminate_process]
        kinds += [self.terminate_worker, self.freeze_briefly, self.freeze_past_lease]
        if self._server is not None:
            kinds += [self.restart_store, self.crash_store]
        return [(kind, random.randrange(WORKERS)) for kind in random.sample(kinds, len(kinds))]

    def inject(self, kind, index):
        pid = self._process_of(index)
        began = time.time()
        kind(index, pid)
        pids = frozenset([] if kind in (self.restart_store, self.crash_store) else [pid])
        self.faults.append(Fault(kind.__name__.replace("_", " "), began, time.time(), pids))

    def kill_process(self, index, pid):
        os.kill(pid, signal.SIGKILL)

    def terminate_process(self, index, pid):
        os.kill(pid, signal.SIGTERM)

    def kill_worker(self, index, pid):
        self._workers[index].kill()
        self._workers[index] = self._start()

    def terminate_worker(self, index, pid):
        status = self._workers[index].stop()
        assert status == 0, f"A worker exited with status {status} on SIGTERM"
        self._workers[index] = self._start()

    def freeze_briefly(self, index, pid):
        self._freeze(index, self._lease / 4)

    def freeze_past_lease(self, index, pid):
        self._freeze(index, self._lease * 2)

    # An outage by itself excuses no repeated run, so these hit no process.

    def restart_store(self, index, pid):
        self._server.restart()

    def crash_store(self, index, pid):
        self._server.kill()
        self._server.start()

    def _freeze(self, index, seconds):
        os.killpg(self._workers[index].pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.killpg(self._workers[index].pid, signal.SIGCONT)

    def _start(self):
        return self._project.worker("--concurrency", "20", "--log-level", "warning")

    def _process_of(self, index):
        """Wait until the worker is at work, since a fault before that would prove little."""
        hit = {pid for f in self.faults if not f.kind.startswith("freeze") for pid in f.pids}

        def working():
            with suppress(StoreUnavailable):
                pids = {worker.pid for worker in self._jerb.workers()} - hit
                return pids & {child.pid for child in self._workers[index].children()}

        return min(wait_until(working, 120, "a worker to be at work"))
