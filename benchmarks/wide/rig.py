"""A server, an app on it, and its real workers."""

import io
import shutil
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from flask_jerb.stores import PAUSED, Swap
from tests.support.backends import SERVER_TYPES, Backend
from tests.support.processes import scratch_directory
from tests.support.project import Project
from tests.support.waiting import wait_until

from ..rows import PICKUP_INTERVAL
from .meter import Meter

ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2])}
PATIENCE = 300
_APP = "from benchmarks.wide.jobs import *\njobs = define_jobs(app, jerb)\n"


def judged(text, met):
    return text if met else f"**{text}**"


class Bench(ExitStack):
    """One kind of store, with its server while the block lasts."""

    def __init__(self, kind, options):
        super().__init__()
        self.kind, self.options = kind, options
        self.is_postgresql = kind in ("postgresql", "psycopg2")

    def __enter__(self):
        server_type = SERVER_TYPES[self.kind]
        self.server = server_type and self.enter_context(server_type())
        return self

    def scaled(self, count):
        return max(round(count * self.options.scale), 2)

    @contextmanager
    def rig(self, source="", *, database=False, **config):
        """An app on an empty store. With `database`, it has a model, beside its jobs if it can."""
        folder = scratch_directory()
        if self.server:
            backend = Backend.on_server(self.kind, self.server)
        else:
            backend = Backend.in_directory(folder)
        if database:
            shared = self.kind not in ("sqlite", "redis", "mongodb")
            config["SQLALCHEMY_DATABASE_URI"] = backend.url if shared else "sqlite:///app.sqlite"
            source += "\ndb, User = define_model(app)"
        project, outputs = Project(folder, backend.config | config), sys.stderr
        try:
            yield Rig(project, project.write(_APP + source), backend)
            outputs = io.StringIO()
        finally:
            with redirect_stdout(outputs):
                project.close()
            if self.server:
                self.server.drop_namespace(backend.namespace)
            shutil.rmtree(folder, ignore_errors=True)


class Rig:
    def __init__(self, project, module, backend):
        self.project, self.module, self.backend = project, module, backend
        self.app, self.jerb, self.jobs = module.app, module.jerb, module.jobs
        self.store = self.jerb.store
        self.meter = Meter(project.folder)

    def launch(self, *options, slots=100):
        usual = ("--concurrency", str(slots), "--log-level", "warning")
        return self.project.worker(*usual, *options, env=ENVIRONMENT)

    def start(self, *options, slots=100, count=1, queue="default"):
        """Return the last of the workers, once they are all up."""
        expected = len(self.jerb.workers()) + count
        workers = [self.launch(*options, slots=slots) for _ in range(count)]
        wait_until(lambda: len(self.jerb.workers()) >= expected, 60, "the workers")
        self.jobs.plain.using(queue=queue).delay().wait(60)
        return workers[-1]

    def fill(self, job, count):
        with self.jerb.batch() as batch:
            for number in range(count):
                batch.add(job, number)
        return batch

    def wait_for(self, count):
        wait_until(lambda: self.meter.read().count >= count, PATIENCE, f"{count} jobs")
        return self.meter.read()

    @contextmanager
    def paused(self, queues=("default",)):
        """Keep the workers off the jobs that the block stores, then count from 0."""
        self.store.swap_cells([Swap(PAUSED, queue, None, "1") for queue in queues])
        yield
        self.meter.reset()
        self.store.swap_cells([Swap(PAUSED, queue, "1", None) for queue in queues])

    def drain(self, count, queue="default", rounds=3):
        """The median of jobs per second, from the first start to the last."""
        rates = []
        for _ in range(rounds):
            with self.paused([queue]):
                self.fill(self.jobs.plain.using(queue=queue), count)
            rates.append(self.wait_for(count).rate)
        return statistics.median(rates)

    def pickup(self, queue="default", count=60):
        """The median of milliseconds from the call to the start."""
        job, sent = self.jobs.latency.using(queue=queue), []
        for _ in range(count):
            sent.append(job.delay(time.monotonic()))
            time.sleep(PICKUP_INTERVAL)
        return statistics.median(each.wait(60) for each in sent) * 1000
